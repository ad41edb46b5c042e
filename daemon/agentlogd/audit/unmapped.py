"""Missing paths that no rule covers: what became of them, and rules to paste."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from agentlogd.audit.mentions import find_mentions, tracked_docs
from agentlogd.audit.moves import Move, trace_moves
from agentlogd.audit.places import Repository
from agentlogd.audit.rules import Rules
from agentlogd.audit.values import Json, top
from agentlogd.core.projects import repository_of
from agentlogd.core.text import one_line

MAX_PATHS = 50
MAX_PATH_CHARACTERS = 4096
MAX_MENTIONS = 10


def unmapped_paths(
    repository: Repository, reads: dict[str, Counter[str]], *, ask_git: bool
) -> list[Json]:
    """The most read ones. `reads` has each provider's missing paths. Raises GitError."""
    total: Counter[str] = Counter()
    for counts in reads.values():
        total.update(counts)
    unmapped = (
        (path, count)
        for path, count in total.items()
        if len(path) <= MAX_PATH_CHARACTERS and not repository.rules.rule_for(path)
    )
    most_read = dict(top(unmapped, MAX_PATHS))
    moves, mentions = {}, []
    if ask_git and most_read and repository_of(str(repository.root)):
        moves = trace_moves(repository.root, most_read)
        mentions = find_mentions(repository, tracked_docs(repository), list(most_read))
    return [
        {
            "path": path,
            "count": count,
            "providers": [name for name in reads if path in reads[name]],
            **_fate(moves.get(path)),
            "named_in": [f"{x.file}:{x.line}" for x in mentions if x.path == path][:MAX_MENTIONS],
        }
        for path, count in most_read.items()
    ]


def _fate(move: Move | None) -> Json:
    if move is None:
        return {"history": "unknown"}
    fate = {"history": "renamed", "renamed_to": move.renamed_to} if move.renamed_to else {}
    when = {"date": move.date, "commit": move.commit, "is_folder": move.is_folder}
    return (fate or {"history": "deleted"}) | when


def describe_fate(row: Json) -> str:
    if row["history"] == "unknown":
        return "Not in git's history."
    what = f"Renamed to {row['renamed_to']}" if "renamed_to" in row else "Deleted"
    return f"{what} on {row['date']} ({row['commit']})."


def suggest_rules(unmapped: list[Json], rules: Rules) -> list[Json]:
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
        note = f"Reads: {row['count']}, by {', '.join(row['providers'])}."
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
