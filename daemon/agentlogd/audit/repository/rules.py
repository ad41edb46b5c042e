"""The catalogue of stale paths. `config/rules.example.toml` describes every key."""

from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Struct, field

from agentlogd.core.errors import UsageError
from agentlogd.core.toml_checking import Allowed, load_toml

FORMAT_VERSION = 1
REPOSITORY_RULES = ".agentlogd/rules.toml"


def _parse_id(name: str) -> str:
    if not name.strip():
        raise ValueError(name)
    return name


def _parse_patterns(texts: list[str]) -> list[str]:
    patterns = [text.strip().removeprefix("./") for text in texts]
    if not patterns or not all(patterns) or any(path.startswith("/") for path in patterns):
        raise ValueError(texts)
    return patterns


def _parse_aliases(texts: list[str]) -> list[str]:
    aliases = [text.replace("\\", "/").rstrip("/") for text in texts]
    if not all(aliases):
        raise ValueError(texts)
    return aliases


def _parse_version(version: int) -> int:
    if version != FORMAT_VERSION:
        raise ValueError(version)
    return version


_PATTERNS = Allowed(
    "a list of one or more paths, relative to the repository", list[str], _parse_patterns
)
_ALIASES = Allowed("a list of other paths that the repository has had", list[str], _parse_aliases)
_VERSION = Allowed(f"{FORMAT_VERSION}; a later one needs a newer agentlogd", int, _parse_version)


class PathRule(Struct, frozen=True):
    id: Annotated[str, Allowed("a name in quotes", str, _parse_id)]
    patterns: Annotated[list[str], _PATTERNS]
    canonical_targets: list[str] = []
    guidance: str = ""
    reference_doc: str = ""

    def covers(self, path: str) -> bool:
        """A pattern that ends in `/` is a folder with all in it; any other is one exact path."""
        return any(
            f"{path}/".startswith(pattern) if pattern.endswith("/") else path == pattern
            for pattern in self.patterns
        )


class Guard(Struct, frozen=True):
    allow: list[str] = []
    strict: list[str] = []

    def is_strict(self, path: str) -> bool:
        return _matches_any(path, self.strict)

    def allows(self, path: str) -> bool:
        return _matches_any(path, self.allow) and not self.is_strict(path)


class PathRules(Struct, frozen=True):
    version: Annotated[int, _VERSION] = FORMAT_VERSION
    repo_aliases: Annotated[list[str], _ALIASES] = []
    rules: list[PathRule] = field(default_factory=list, name="rule")
    guard: Guard = Guard()

    def rule_for(self, path: str) -> PathRule | None:
        return next((rule for rule in self.rules if rule.covers(path)), None)


def rules_file(repository: Path, given: Path | None) -> Path | None:
    default = repository / REPOSITORY_RULES
    return given or (default if default.exists() else None)


def load_rules(path: Path | None) -> PathRules:
    """Raises UsageError."""
    rules = load_toml(path, PathRules) if path else PathRules()
    for name, count in Counter(rule.id for rule in rules.rules).items():
        if count > 1:
            problem = f"{path}: rule[{name!r}].id is that of {count} rules"
            raise UsageError(problem, "Merge them, or give each an id of its own.")
    return rules


def _matches_any(path: str, globs: list[str]) -> bool:
    """`*` crosses folders, `**/` may stand for no folder, and a folder covers all in it."""
    return any(
        fnmatchcase(path, form)
        for glob in (glob.removeprefix("./").strip("/") for glob in globs)
        for form in (glob, glob.replace("**/", ""), f"{glob}/*")
    )
