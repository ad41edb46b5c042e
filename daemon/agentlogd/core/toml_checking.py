"""Checking a TOML file against a Struct, with errors that name the key and what is allowed."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec

from agentlogd.core.errors import UsageError

S = TypeVar("S", bound=msgspec.Struct)

MAX_FILE_BYTES = 1 << 20
PLAIN_TYPES = {bool: "true or false", str: "text in quotes", list[str]: "a list of quoted texts"}


class Allowed(msgspec.Struct, eq=False):
    """Marks a field, in `Annotated`: what it takes in words, and the function that parses it.

    `parse` gets a value of type `written_as`, and raises ValueError to refuse it.
    """

    words: str
    written_as: Any
    parse: Callable[[Any], object]


class TableOf(msgspec.Struct, eq=False):
    """Marks a `dict` field whose keys must be among `names`."""

    names: tuple[str, ...]


def load_toml(path: Path, struct_type: type[S]) -> S:
    """Read and check a file. Raises UsageError."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than 1 MiB", "Check that it is the right file.")
        table = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from None
    return _check_struct(table, struct_type, path, "")


def _check_struct(table: object, struct_type: type[S], path: Path, prefix: str) -> S:
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct_type)}
    values = {}
    for name, value in _check_keys(table, tuple(fields), path, prefix).items():
        values[fields[name].name] = _check_value(value, fields[name].type, path, prefix + name)
    for name, field in fields.items():
        if field.required and field.name not in values:
            raise UsageError(f"{path}: {prefix}{name} is missing", "Add that key.")
    return struct_type(**values)


def _check_keys(table: object, names: tuple[str, ...], path: Path, prefix: str) -> dict[str, Any]:
    allowed = ", ".join(names)
    if not isinstance(table, dict):
        raise UsageError(f"{path}: {prefix[:-1]} is not a table", f"Its keys are: {allowed}.")
    for name in table:
        if name not in names:
            raise UsageError(f"{path}: unknown key {prefix}{name}", f"Allowed here: {allowed}.")
    return table


def _check_value(value: object, annotation: Any, path: Path, key: str) -> object:
    kind, marker = (
        get_args(annotation) if get_origin(annotation) is Annotated else (annotation, None)
    )
    if isinstance(marker, TableOf):
        table = _check_keys(value, marker.names, path, f"{key}.")
        return {
            name: _check_struct(item, get_args(kind)[1], path, f"{key}.{name}.")
            for name, item in table.items()
        }
    if _is_struct(kind):
        return _check_struct(value, kind, path, f"{key}.")
    if get_origin(kind) is list and _is_struct(item_type := get_args(kind)[0]):
        if not isinstance(value, list):
            raise UsageError(f"{path}: {key} is not a list of tables", f"Write [[{key}]].")
        return [
            _check_struct(item, item_type, path, f"{key}[{_label(item, number)}].")
            for number, item in enumerate(value, 1)
        ]
    marker = marker or Allowed(PLAIN_TYPES[kind], kind, lambda value: value)
    try:
        return marker.parse(msgspec.convert(value, marker.written_as))
    except (msgspec.ValidationError, ValueError):
        problem = f"{path}: {key} cannot be {value!r:.200}"
        raise UsageError(problem, f"It must be {marker.words}.") from None


def _label(table: object, number: int) -> str:
    """A table in a list goes by its `id`, if it has one."""
    name = table.get("id") if isinstance(table, dict) else None
    return f"{name!r:.100}" if name and isinstance(name, str) else str(number)


def _is_struct(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)
