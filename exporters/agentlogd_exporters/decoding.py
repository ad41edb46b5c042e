"""Decoding JSON that may be damaged.

A typed decoder does the work, skipping the fields that nobody names. Only what it refuses takes
the slow road through the standard library, which accepts lone surrogates, NaN and raw tabs.
"""

import json
import re
from typing import Any, TypeVar

import msgspec
from msgspec.json import Decoder

T = TypeVar("T")

# What a record of an unexpected shape can raise in the code that takes it apart.
SHAPE_ERRORS = (
    msgspec.MsgspecError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)
# Each failed attempt may scan the whole line, so their number is what bounds the work.
MAX_SALVAGE_ATTEMPTS = 64

_JSON_TEXT = (str, bytes, msgspec.Raw)
_ANY: Decoder[Any] = Decoder()
_TOLERANT = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_SURROGATE = re.compile("[\ud800-\udfff]")
_OBJECT_START = re.compile(r'\{\s*"')
_RECORD_END = re.compile(r"\s*(?:\{|\Z)")
_BETWEEN_NULS = re.compile(r"[^\0]+")


def decode(decoder: Decoder[T], data: bytes | str | msgspec.Raw) -> T:
    """Decode one value, mending its encoding if need be. Raises one of SHAPE_ERRORS.

    Use this for every `Raw` field too: their content was not checked when they were skipped.
    """
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeError):
        text = data if isinstance(data, str) else _text(data)
        return decoder.decode(_encode(_TOLERANT.decode(text)))


def loads(data: bytes | str | msgspec.Raw) -> Any:
    """Decode any JSON value. Raises one of SHAPE_ERRORS."""
    return decode(_ANY, data)


def load_object(value: object) -> dict[str, Any]:
    """The object that `value` is or holds as JSON text, or else an empty one."""
    if isinstance(value, _JSON_TEXT):
        try:
            value = decode(_ANY, value)
        except SHAPE_ERRORS:
            return {}
    return value if isinstance(value, dict) else {}


def salvage(line: bytes) -> list[bytes]:
    """The whole objects in a line that also holds NULs, a cut-off record or other objects."""
    found = []
    attempts = 0
    for piece in _BETWEEN_NULS.findall(_text(line)):
        position = 0
        while attempts < MAX_SALVAGE_ATTEMPTS and (start := _OBJECT_START.search(piece, position)):
            try:
                value, position = _TOLERANT.raw_decode(piece, start.start())
                # An object inside a cut-off record is followed by a comma or a bracket.
                if _RECORD_END.match(piece, position):
                    found.append(_encode(value))
            except (ValueError, RecursionError):
                attempts += 1
                position = start.start() + 1
    return found


def _text(data: bytes | msgspec.Raw) -> str:
    return str(memoryview(data), "utf-8-sig", "replace")


def _encode(value: object) -> bytes:
    return _SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)).encode()
