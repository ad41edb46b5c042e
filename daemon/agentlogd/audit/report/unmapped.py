"""Missing paths that no rule covers: what git says became of them, and rules to paste."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from agentlogd.audit.report.figures import Json
from agentlogd.audit.repository.mentions import find_mentions, tracked_docs
from agentlogd.audit.repository.paths import Repository, is_missing
from agentlogd.audit.repository.rules import PathRules
from agentlogd.core.git import GitError, run_git
from agentlogd.core.projects import is_within, repository_of
from agentlogd.core.text import one_line

MAX_RENAMES = 10
MAX_TRACED_CHARACTERS = 1024
# Paths from a log are never patterns, and a partial clone must not go online for its history.
GIT_VARIABLES = {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1"}
LIST_CHANGES = ("-z", "--relative", "--name-status")

MAX_PATHS = 50
MAX_PATH_CHARACTERS = 4096
MAX_MENTIONS = 10


def trace_moves(repository: Path, paths: Iterable[str]) -> dict[str, Json]:
    """The last that happened to each path, through any renames. Raises GitError."""
    moves: dict[str, Json] = {}
    names = {
        path: path for path in paths if path.isprintable() and len(path) < MAX_TRACED_CHARACTERS
    }
    for _ in range(MAX_RENAMES):
        found = _last_moves(repository, set(names.values())) if names else {}
        latest = {path: found[name] for path, name in names.items() if name in found}
        moves |= latest
        names = {
            path: move["renamed_to"]
            for path, move in latest.items()
            if "renamed_to" in move and is_missing(str(repository / move["renamed_to"]))
        }
    return moves


def _last_moves(repository: Path, paths: set[str]) -> dict[str, Json]:
    # Looking for renames in all of history is slow. So find the commits that removed these paths,
    # and look for renames only in those.
    @cache
    def renames_in(commit: str) -> dict[str, str]:
        words = _git(repository, "diff-tree", "-r", "-M", "--diff-filter=R", *LIST_CHANGES, commit)
        return dict(zip(words[2::3], words[3::3], strict=False))

    only_removals = ("--no-renames", "--no-follow", "--no-show-signature", "--diff-filter=D")
    log = ("log", *only_removals, *LIST_CHANGES, "--format=%H %cs", "--", *sorted(paths))
    words = iter(_git(repository, *log))
    moves: dict[str, Json] = {}
    commit = date = ""
    for word in words:
        if word.strip() != "D":
            commit, _, date = word.strip().partition(" ")
            continue
        removed = next(words, "")
        for path in [path for path in paths - moves.keys() if is_within(removed, path)]:
            new_name = _new_name(path, renames_in(commit))
            fate = {"history": "renamed", "renamed_to": new_name} if new_name else {}
            when = {"date": date, "commit": commit[:12], "is_folder": removed != path}
            moves[path] = (fate or {"history": "deleted"}) | when
    return moves


def _new_name(path: str, renames: dict[str, str]) -> str | None:
    """A folder went where its files went."""
    for old, new in renames.items():
        if is_within(old, path) and new.endswith(rest := old[len(path) :]):
            return new.removesuffix(rest)
    return None


def _git(repository: Path, *words: str) -> list[str]:
    """No output for a folder without a history."""
    done = run_git(repository, *words, check=False, variables=GIT_VARIABLES)
    return os.fsdecode(done.stdout).split("\0")


def unmapped_paths(
    repository: Repository, reads: dict[str, Counter[str]], warnings: list[str]
) -> list[Json]:
    """The most used ones. `reads` has each provider's missing paths. Adds to `warnings`."""
    total: Counter[str] = sum(reads.values(), Counter())
    for path in [*total]:
        if len(path) > MAX_PATH_CHARACTERS or repository.rules.rule_for(path):
            del total[path]
    most_read = dict(total.most_common(MAX_PATHS))
    moves, mentions = {}, []
    try:
        if most_read and repository_of(str(repository.root)):
            mentions = find_mentions(repository, tracked_docs(repository), list(most_read))
            moves = trace_moves(repository.root, most_read)
    except (GitError, OSError) as error:
        warnings.append(f"Missing paths could not be traced in git and the docs: {error}")
    return [
        {
            "path": path,
            "count": count,
            "providers": [name for name in reads if path in reads[name]],
            **moves.get(path, {"history": "unknown"}),
            "named_in": [f"{x.file}:{x.line}" for x in mentions if x.path == path][:MAX_MENTIONS],
        }
        for path, count in most_read.items()
    ]


def describe_fate(row: Json) -> str:
    if row["history"] == "unknown":
        return "Not in git's history."
    what = f"Renamed to {row['renamed_to']}" if "renamed_to" in row else "Deleted"
    return f"{what} on {row['date']} ({row['commit']})."


def suggest_rules(unmapped: list[Json], rules: PathRules) -> list[Json]:
    taken = {rule.id for rule in rules.rules}
    suggested = []
    for row in unmapped:
        name = next(name for name in _ids_for(row["path"]) if name not in taken)
        taken.add(name)
        suggested.append(
            {
                "id": name,
                "patterns": [row["path"] + "/" * row.get("is_folder", False)],
                "canonical_targets": [row["renamed_to"]] if "renamed_to" in row else [],
                "guidance": describe_fate(row),
                "reference_doc": "",
            }
        )
    return suggested


def rules_as_toml(suggested: list[Json], unmapped: list[Json]) -> str:
    blocks = []
    for rule, row in zip(suggested, unmapped, strict=True):
        note = f"Reads and runs: {row['count']}, by {', '.join(row['providers'])}."
        if row["named_in"]:
            note += f" Named in {', '.join(row['named_in'])}."
        table = "".join(f"{key} = {_toml_value(value)}\n" for key, value in rule.items())
        blocks.append(f"# {one_line(note)}\n[[rule]]\n{table}")
    return "\n".join(blocks)


def _toml_value(value: object) -> str:
    """JSON's strings and lists are TOML's too. Whatever could steer a terminal is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _ids_for(path: str) -> Iterator[str]:
    stem = "legacy_" + re.sub(r"[^a-z0-9]+", "_", path.lower()).strip("_")[:60]
    yield stem
    yield from (f"{stem}_{number}" for number in range(2, 1 << 30))
