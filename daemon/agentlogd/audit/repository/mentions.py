"""Finding where the tracked docs name a path."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentlogd.audit.repository.paths import OUTPUTS, Repository, is_missing
from agentlogd.audit.repository.rules import REPOSITORY_RULES
from agentlogd.core.git import run_git

DOC_SUFFIXES = (".md", ".markdown", ".mdx", ".mdc", ".rst", ".txt", ".adoc", ".org")
DOC_NAMES = ("README", ".cursorrules", ".clinerules", ".windsurfrules")
MAX_LEAD_CHARACTERS = 300

_LEAD = re.compile(r"[\w./~${}:@-]*\Z")
# What may stand for the root before a path: dots, a variable, or the end of a substitution.
_ROOT_LEAD = re.compile(r"(?:.*:(?!//))?[@_{]*(?:(?:\.\.?/)*|/|\$\{?\w+\}?/|\}+/)")
_REST = r"(?:[\w./-]*[\w/])?"
_END = r"(?![A-Za-z0-9-]|[./_]+[A-Za-z0-9])"
_LINK_TARGET = re.compile(r"\]\(<?([^\s()<>#?:]{1,500})[)>#? ]")


@dataclass(frozen=True, order=True)
class Mention:
    file: str
    line: int
    path: str


@dataclass(frozen=True)
class StaleMention(Mention):
    rule_id: str
    canonical_targets: list[str]
    guidance: str


def tracked_docs(repository: Repository) -> list[str]:
    """Text for people and agents to read, and any file that is `strict`. Raises GitError."""
    listed = os.fsdecode(run_git(repository.root, "ls-files", "-z").stdout).split("\0")
    return [
        name
        for name in dict.fromkeys(listed)
        if name not in ("", REPOSITORY_RULES, *OUTPUTS)
        if name.lower().endswith(DOC_SUFFIXES)
        or posixpath.basename(name) in DOC_NAMES
        or repository.rules.guard.is_strict(name)
    ]


def stale_mentions(repository: Repository) -> list[StaleMention]:
    """Every mention of a rule's path in a tracked doc that is not allowed one."""
    rules = repository.rules
    docs = [name for name in tracked_docs(repository) if not rules.guard.allows(name)]
    patterns = [pattern for rule in rules.rules for pattern in rule.patterns]
    return [
        StaleMention(
            found.file, found.line, found.path, rule.id, rule.canonical_targets, rule.guidance
        )
        for found in find_mentions(repository, docs, patterns)
        if (rule := rules.rule_for(found.path))
    ]


def find_mentions(
    repository: Repository, docs: Iterable[str], patterns: list[str]
) -> list[Mention]:
    """Patterns are those of a rule: exact paths, or folders that end in `/`."""
    if not patterns:
        return []
    by_length = sorted(patterns, key=len, reverse=True)
    regex = re.compile("|".join(map(_expression, by_length)))
    return sorted(
        {
            Mention(doc, number, path)
            for doc in docs
            for number, line in enumerate(_lines(repository.root / doc), 1)
            for path in _paths_named(line, regex, posixpath.dirname(doc), repository)
        }
    )


def _expression(pattern: str) -> str:
    """`scripts/old` names a folder without its last slash too, while `wiki` is only a word."""
    if not pattern.endswith("/"):
        return re.escape(pattern) + _END
    bare = f"|{_expression(pattern[:-1])}" if "/" in pattern.rstrip("/") else ""
    return re.escape(pattern) + _REST + bare


def _lines(path: Path) -> Iterator[str]:
    """What a link points at is either tracked itself, or not the repository's."""
    if path.is_file() and not path.is_symlink():
        with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
            yield from file


def _paths_named(
    line: str, regex: re.Pattern[str], folder: str, repository: Repository
) -> Iterator[str]:
    line = line.replace("\\_", "_")  # As Markdown formatters write it.
    position = 0
    while found := regex.search(line, position):
        lead = _LEAD.search(line, max(found.start() - MAX_LEAD_CHARACTERS, 0), found.start())
        before = lead[0] if lead else ""
        is_rooted = _starts_at_root(before, repository)
        if is_rooted and not _is_neighbour(before + found[0], found[0], folder, repository):
            yield found[0]
        position = found.end() if is_rooted else found.start() + 1
    for target in _LINK_TARGET.findall(line) if folder and "](" in line else ():
        path = posixpath.normpath(posixpath.join(folder, target)) + "/" * target.endswith("/")
        if regex.fullmatch(path):
            yield path


def _starts_at_root(before: str, repository: Repository) -> bool:
    """`docs/wiki/` and a web address do not name `wiki/`, while `./wiki/` does."""
    if _ROOT_LEAD.fullmatch(before):
        return True
    return before.endswith("/") and (
        before[:-1] in repository.checkouts
        or ("://" not in before and before.split("/")[-2] == repository.name)
    )


def _is_neighbour(written: str, path: str, folder: str, repository: Repository) -> bool:
    """Whether the text names another file, which does exist, relative to the doc."""
    relative = posixpath.normpath(posixpath.join(folder, written))
    is_other = not relative.startswith(("/", "..")) and relative != path.rstrip("/")
    return is_other and not is_missing(str(repository.root / relative))
