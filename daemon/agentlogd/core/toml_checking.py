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
    may_be_secret: bool = False  # A value that is refused is then not repeated.


class TableOf(msgspec.Struct, eq=False):
    """Marks a `dict` field whose keys must be among `names`, if there are any."""

    names: tuple[str, ...] = ()


def load_toml(path: Path, struct_type: type[S]) -> S:
    """Read and check a file. Raises UsageError."""
    return check_table(read_toml(path), struct_type, str(path))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than 1 MiB", "Check that it is the right file.")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from None


def check_table(table: object, struct_type: type[S], source: str, *, is_whole: bool = True) -> S:
    """Raises UsageError. Unless it `is_whole`, a required key may be missing, and is then None."""
    top_keys = struct_type.__struct_encode_fields__
    return _Checker(source, is_whole, top_keys).struct(table, struct_type, "")


class _Checker(msgspec.Struct):
    source: str
    is_whole: bool
    top_keys: tuple[str, ...]

    def struct(self, table: object, struct_type: type[S], prefix: str) -> S:
        fields = {field.encode_name: field for field in msgspec.structs.fields(struct_type)}
        values = {}
        for name, value in self.keys(table, tuple(fields), prefix).items():
            values[fields[name].name] = self.value(value, fields[name].type, prefix + name)
        for name, field in fields.items():
            if field.required and field.name not in values:
                if self.is_whole:
                    raise UsageError(f"{self.source}: {prefix}{name} is missing", "Add that key.")
                values[field.name] = None
        return struct_type(**values)

    def keys(self, table: object, names: tuple[str, ...], prefix: str) -> dict[str, Any]:
        allowed = ", ".join(names)
        if not isinstance(table, dict):
            next_step = f"Its keys are: {allowed}." if names else f"Write [{prefix[:-1]}]."
            raise UsageError(f"{self.source}: {prefix[:-1]} is not a table", next_step)
        for name in table:
            if names and name not in names:
                problem = f"{self.source}: unknown key {prefix}{name}"
                next_step = f"Allowed here: {allowed}."
                if name in self.top_keys:  # What is added at a file's end joins its last table.
                    next_step = f"{name} belongs above the first [table]. {next_step}"
                raise UsageError(problem, next_step)
        return table

    def value(self, value: object, annotation: Any, key: str) -> object:
        kind, marker = split_annotation(annotation)
        if isinstance(marker, TableOf):
            return {
                name: self.value(item, get_args(kind)[1], f"{key}.{name}")
                for name, item in self.keys(value, marker.names, f"{key}.").items()
            }
        if is_struct(kind):
            return self.struct(value, kind, f"{key}.")
        if get_origin(kind) is list and is_struct(item_type := get_args(kind)[0]):
            if not isinstance(value, list):
                problem = f"{self.source}: {key} is not a list of tables"
                raise UsageError(problem, f"Write [[{key}]].")
            return [
                self.struct(item, item_type, f"{key}[{_label(item, number)}].")
                for number, item in enumerate(value, 1)
            ]
        marker = marker or Allowed(PLAIN_TYPES[kind], kind, lambda value: value)
        try:
            return marker.parse(msgspec.convert(value, marker.written_as))
        except (msgspec.ValidationError, ValueError):
            shown = "used" if marker.may_be_secret else f"{value!r:.200}"
            problem = f"{self.source}: {key} cannot be {shown}"
            raise UsageError(problem, f"It must be {marker.words}.") from None


def split_annotation(annotation: Any) -> tuple[Any, Any]:
    """A field's type, and its marker if it has one."""
    return get_args(annotation) if get_origin(annotation) is Annotated else (annotation, None)


def _label(table: object, number: int) -> str:
    """A table in a list goes by its `id`, if it has one."""
    name = table.get("id") if isinstance(table, dict) else None
    return f"{name!r:.100}" if name and isinstance(name, str) else str(number)


def is_struct(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)
