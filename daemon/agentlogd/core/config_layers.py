"""One config from several places: the system's file, the user's, then `AGENTLOGD_*` variables."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from agentlogd.core.errors import UsageError
from agentlogd.core.toml_checking import (
    Allowed,
    S,
    TableOf,
    check_table,
    is_struct,
    read_toml,
    split_annotation,
)

PREFIX = "AGENTLOGD_"
# A later layer cannot take back what an earlier one keeps private.
ADDED_UP = ("exclude_projects", "redact_patterns")
# Other programs may have variables with our prefix, so only a near miss of a key is refused.
NEAR_MISS = 0.9

Table = dict[str, Any]


def load_layers(files: Sequence[Path], struct_type: type[S]) -> S:
    """Each layer is checked alone first, so that an error names its place. Raises UsageError."""
    layers = {str(file): read_toml(file) for file in files} | variable_layers(struct_type)
    merged: Table = {}
    for source, table in layers.items():
        check_table(table, struct_type, source, is_whole=False)
        added = {key: merged[key] + table[key] for key in ADDED_UP if key in merged.keys() & table}
        merged = _merged(merged, table) | added
    return check_table(merged, struct_type, " with ".join(layers))


def _merged(below: Table, above: Table) -> Table:
    tables = [key for key in below.keys() & above if isinstance(above[key], dict)]
    return below | above | {key: _merged(below[key], above[key]) for key in tables}


def variable_layers(struct_type: type) -> dict[str, Table]:
    """What each variable sets, by its name. One that is empty sets nothing."""
    layers = {}
    for name, text in sorted(os.environ.items()):
        if not (name.startswith(PREFIX) and text.strip()):
            continue
        words = name.removeprefix(PREFIX).lower().replace("__", "_")
        keys = {"_".join(path): (path, kind) for path, kind in _keys(struct_type, words)}
        if words in keys:
            path, kind = keys[words]
            value = _value(text, kind, may_split=words != "redact_patterns")
            for key in reversed(path):
                value = {key: value}
            layers[name] = value
        elif near := difflib.get_close_matches(words, keys, 1, NEAR_MISS):
            raise UsageError(f"{name} names no setting", f"Did you mean {PREFIX}{near[0].upper()}?")
    return layers


def _keys(annotation: Any, words: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path and type of each key below this one. `words` supply the names that users choose."""
    kind, marker = split_annotation(annotation)
    if is_struct(kind):
        below = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    elif isinstance(marker, TableOf):
        parts = words.split("_") if words else []
        starts = ["_".join(parts[: count + 1]) for count in range(len(parts))]
        below = dict.fromkeys(marker.names or starts, get_args(kind)[1])
    else:
        yield (), marker.written_as if isinstance(marker, Allowed) else kind
        return
    for name, inner in below.items():
        rest = words.removeprefix(f"{name}_") if words.startswith(f"{name}_") else ""
        yield from (((name, *path), found) for path, found in _keys(inner, rest))


def _value(text: str, kind: Any, may_split: bool) -> Any:
    """Text stays text. A list is a TOML array, or else its items with commas between them."""
    if kind is str or get_origin(kind) is not list:
        with suppress(ValueError):
            return msgspec.convert(text, kind, strict=False)
        return text
    with suppress(ValueError, RecursionError):
        if isinstance(items := tomllib.loads(f"items = {text}")["items"], list):
            return items
    return [item.strip() for item in text.split(",") if item.strip()] if may_split else [text]
