"""The rows in a SQLite file, found without its header, its schema or the trees of its tables.

The layout is that of https://www.sqlite.org/fileformat2.html. SQLite's own recovery is not offered
to Python. Free pages are read too, so a row that was changed may come in its earlier form as well.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

MAGIC = b"SQLite format 3\0"
USUAL_PAGE_BYTES = 4096
TABLE_LEAF = b"\x0d"
# By the code of a value's type. 7 is a float, 8 and 9 are 0 and 1, and from 12 it tells a length.
NUMBER_BYTES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)


def rows_in_file(path: Path) -> Iterator[tuple[Any, ...]]:
    """Of all tables that begin with an INTEGER PRIMARY KEY, without saying of which."""
    with path.open("rb") as file:
        header = file.read(18)
        size = int.from_bytes(header[16:]) if header.startswith(MAGIC) else 0
        size = size if size >= 512 and size.bit_count() == 1 else USUAL_PAGE_BYTES
        pages = os.fstat(file.fileno()).st_size // size

        def read_page(number: int) -> bytes:
            if not 1 < number <= pages:
                raise ValueError(number)
            return os.pread(file.fileno(), size, (number - 1) * size)

        for page in map(read_page, range(2, pages + 1)):
            cells = int.from_bytes(page[3:5]) if page.startswith(TABLE_LEAF) else 0
            for at in range(8, min(8 + 2 * cells, size), 2):
                with suppress(ValueError, IndexError, struct.error):
                    yield _row(page, int.from_bytes(page[at : at + 2]), read_page)


def _row(page: bytes, at: int, read_page: Callable[[int], bytes]) -> tuple[Any, ...]:
    length, at = _varint(page, at)
    rowid, at = _varint(page, at)
    size = len(page)
    here = length
    if length > size - 35:  # The rest is in a chain of other pages.
        least = (size - 12) * 32 // 255 - 23
        here = least + (length - least) % (size - 4)
        here = here if here <= size - 35 else least
    record, following = bytearray(page[at : at + here]), page[at + here : at + here + 4]
    seen = set()
    while len(record) < length:
        if following in seen:
            raise ValueError("a loop")
        seen.add(following)
        more = read_page(int.from_bytes(following))
        following = more[:4]
        record += more[4:]
    first, *values = _values(bytes(record[:length]))
    if first is not None or rowid >> 63:
        raise ValueError("of another kind of table")
    return rowid, *values


def _values(record: bytes) -> Iterator[Any]:
    header_end, at = _varint(record, 0)
    end = header_end
    while at < header_end:
        code, at = _varint(record, at)
        start, end = end, end + (NUMBER_BYTES[code] if code < 12 else (code - 12) // 2)
        data = record[start:end]
        if code >= 12:
            yield data.decode(errors="replace") if code % 2 else data
        elif code == 7:
            yield struct.unpack(">d", data)[0]
        elif code >= 8:
            yield code - 8
        else:
            yield int.from_bytes(data, signed=True) if code else None
    if end != len(record):
        raise ValueError("not a record")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for position in range(at, at + 8):
        number = number << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return number, position + 1
    return number << 8 | data[at + 8], at + 9
