"""Reading a bbolt file with plain reads: no lock, no memory map, and no trust in what it says."""

import os
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.files import open_file

MAGIC = 0xED0CDAED
VERSION = 2
BRANCH_PAGE, LEAF_PAGE, META_PAGE, FREELIST_PAGE = 1, 2, 4, 0x10
BUCKET_FLAG = 1
PAGE_SIZES = [1 << power for power in range(9, 25)]
MAX_BYTES_READ = 256 << 20
ATTEMPTS = 5
NEW_PAGE_SIZE = 4096
MAX_ELEMENTS = 0xFFFE
FNV_OFFSET, FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3

PAGE_HEADER = struct.Struct("=QHHI")  # Id, flags, elements, further pages.
META = struct.Struct("=III4xQ16xQQQ")  # Magic, version, page size, root, pages, txid, checksum.
NEW_META = struct.Struct("=III4xQ8xQQQ")  # With the freelist after the root, and no checksum.
CHECKSUM_BYTES = 8
BRANCH_ELEMENT = struct.Struct("=8xQ")  # Child page.
LEAF_ELEMENT = struct.Struct("=IIII")  # Flags, position of the key, its size, the value's size.
BUCKET_HEADER = struct.Struct("=Q8x")  # Root page, or 0 if a leaf follows inline.


@dataclass(frozen=True)
class Snapshot:
    buckets: dict[str, dict[bytes, bytes]]  # A bucket that the file lacks is empty.
    has_damaged_meta: bool


class _Meta(NamedTuple):
    transaction: int
    page_size: int
    root: int
    pages: int


class _Entry(NamedTuple):
    key: bytes
    value: bytes
    is_bucket: bool


def read_buckets(path: Path, names: Collection[str]) -> Snapshot:
    """The named top-level buckets. Raises OSError, BusyError or UnreadableError."""
    with open_file(str(path)) as file:
        for _ in range(ATTEMPTS):
            metas = _valid_metas(file.fileno())
            try:
                buckets = _Tree(file.fileno(), max(metas)).buckets(names)
            except UnreadableError:
                if _valid_metas(file.fileno()) == metas:
                    raise
            else:
                # A writer reuses pages, so the walk counts only if nothing was committed meanwhile.
                if _valid_metas(file.fileno()) == metas:
                    return Snapshot(buckets, has_damaged_meta=len(metas) == 1)
    raise BusyError("it changed during every attempt to read it")


def is_bolt(path: Path) -> bool:
    try:
        with open_file(str(path)) as file:
            return bool(_valid_metas(file.fileno()))
    except (OSError, UnreadableError):
        return False


def checksum(data: bytes) -> int:
    """FNV-1a, 64 bits."""
    digest = FNV_OFFSET
    for byte in data:
        digest = (digest ^ byte) * FNV_PRIME % (1 << 64)
    return digest


def _valid_metas(descriptor: int) -> list[_Meta]:
    metas = [first] if (first := _meta_at(descriptor, 0)) else []
    for size in [first.page_size] if first else PAGE_SIZES:
        if (second := _meta_at(descriptor, size)) and second.page_size == size:
            return [*metas, second]
    if not metas:
        raise UnreadableError("it is not a bbolt database, or both its meta pages are damaged")
    return metas


def _meta_at(descriptor: int, offset: int) -> _Meta | None:
    data = os.pread(descriptor, META.size, offset + PAGE_HEADER.size)
    if len(data) < META.size:
        return None
    magic, version, page_size, root, pages, transaction, stored = META.unpack(data)
    is_valid = (magic, version, stored) == (MAGIC, VERSION, checksum(data[:-CHECKSUM_BYTES]))
    is_sane = PAGE_SIZES[0] <= page_size <= PAGE_SIZES[-1]
    return _Meta(transaction, page_size, root, pages) if is_valid and is_sane else None


class _Tree:
    """One walk. No page is read twice and no byte is used twice, so the file's size bounds it."""

    def __init__(self, descriptor: int, meta: _Meta) -> None:
        self._descriptor = descriptor
        self._meta = meta
        self._seen: set[int] = set()

    def buckets(self, names: Collection[str]) -> dict[str, dict[bytes, bytes]]:
        if os.fstat(self._descriptor).st_size < self._meta.pages * self._meta.page_size:
            raise UnreadableError("it is cut off")
        found: dict[str, dict[bytes, bytes]] = {name: {} for name in names}
        try:
            for bucket in self._walk(self._meta.root):
                if bucket.is_bucket and (name := bucket.key.decode(errors="replace")) in found:
                    entries = self._bucket(bucket.value)
                    found[name] = {key: value for key, value, nested in entries if not nested}
        except struct.error:
            raise UnreadableError("an element lies outside its page") from None
        return found

    def _bucket(self, value: bytes) -> Iterator[_Entry]:
        (root,) = BUCKET_HEADER.unpack_from(value)
        return self._walk(root) if root else _leaf_entries(value[BUCKET_HEADER.size :])

    def _walk(self, root: int) -> Iterator[_Entry]:
        waiting = [root]
        while waiting:
            page = self._page(waiting.pop())
            _, flags, count, _ = PAGE_HEADER.unpack_from(page)
            if flags == BRANCH_PAGE:
                offsets = (PAGE_HEADER.size + n * BRANCH_ELEMENT.size for n in range(count))
                waiting += [BRANCH_ELEMENT.unpack_from(page, offset)[0] for offset in offsets]
            else:
                yield from _leaf_entries(page)

    def _page(self, number: int) -> bytes:
        """A page with its overflow."""
        size = self._meta.page_size
        if not 2 <= number < self._meta.pages:
            raise UnreadableError("it refers to a page that it does not have")
        header = os.pread(self._descriptor, PAGE_HEADER.size, number * size)
        stored_number, _, _, overflow = PAGE_HEADER.unpack(header)
        if stored_number != number or number + overflow >= self._meta.pages:
            raise UnreadableError(f"page {number} is garbled")
        span = range(number, number + overflow + 1)
        if (len(self._seen) + len(span)) * size > MAX_BYTES_READ:
            raise UnreadableError(f"its sessions take more than {MAX_BYTES_READ >> 20} MiB")
        if not self._seen.isdisjoint(span):
            raise UnreadableError(f"its pages form a cycle at page {number}")
        self._seen.update(span)
        return os.pread(self._descriptor, len(span) * size, number * size)


def _leaf_entries(page: bytes) -> Iterator[_Entry]:
    _, flags, count, _ = PAGE_HEADER.unpack_from(page)
    if flags != LEAF_PAGE:
        raise UnreadableError("a page is neither a branch nor a leaf")
    end = PAGE_HEADER.size + count * LEAF_ELEMENT.size
    for offset in range(PAGE_HEADER.size, end, LEAF_ELEMENT.size):
        flags, position, key_size, value_size = LEAF_ELEMENT.unpack_from(page, offset)
        key, free_from = offset + position, end
        value = key + key_size
        end = value + value_size
        if key < free_from or end > len(page):
            raise UnreadableError("an element overlaps another or lies outside its page")
        yield _Entry(page[key:value], page[value:end], bool(flags & BUCKET_FLAG))


def file_of_bucket(name: str, entries: dict[bytes, bytes]) -> bytes:
    """A new database with one bucket: two meta pages, an empty freelist, the root and a leaf."""
    freelist, root, leaf = 2, 3, 4
    content = _leaf(leaf, sorted(entries.items())[-MAX_ELEMENTS:], 0)
    size, end = NEW_PAGE_SIZE, leaf + len(content) // NEW_PAGE_SIZE
    pages = []
    for number in (0, 1):
        meta = NEW_META.pack(MAGIC, VERSION, size, root, freelist, end, number)
        header = PAGE_HEADER.pack(number, META_PAGE, 0, 0)
        pages.append(header + meta + struct.pack("=Q", checksum(meta)))
    pages.append(PAGE_HEADER.pack(freelist, FREELIST_PAGE, 0, 0))
    pages.append(_leaf(root, [(name.encode(), BUCKET_HEADER.pack(leaf))], BUCKET_FLAG))
    return b"".join(page.ljust(size, b"\0") for page in pages) + content


def _leaf(number: int, entries: list[tuple[bytes, bytes]], flags: int) -> bytes:
    elements, data = bytearray(), bytearray()
    for index, (key, value) in enumerate(entries):
        position = LEAF_ELEMENT.size * (len(entries) - index) + len(data)
        elements += LEAF_ELEMENT.pack(flags, position, len(key), len(value))
        data += key + value
    overflow = (PAGE_HEADER.size + len(elements) + len(data) - 1) // NEW_PAGE_SIZE
    page = PAGE_HEADER.pack(number, LEAF_PAGE, len(entries), overflow) + elements + data
    return page.ljust((overflow + 1) * NEW_PAGE_SIZE, b"\0")
