"""The pages on disk. A page that someone else put there is never removed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentlogd.core.storage import write_file

FOOTER = "*Written by `agentlogd wiki ingest`, which overwrites any edit.*"


def write_page(wiki: Path, page: str, blocks: Iterable[str]) -> None:
    text = "\n\n".join([*filter(None, blocks), FOOTER]) + "\n"
    write_if_different(wiki / page, text.encode())


def write_if_different(path: Path, data: bytes, *, durable: bool = False) -> None:
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return
    write_file(path, data, durable=durable)


def pages_on_disk(wiki: Path) -> set[str]:
    """An empty file is what a power cut leaves, and no page."""
    pages = set()
    for folder, subfolders, files in os.walk(wiki):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(wiki).parts)
        for name in files:
            if name.endswith(".md") and os.lstat(f"{folder}/{name}").st_size:
                pages.add(prefix + name)
    return pages


def remove_pages(wiki: Path, pages: Iterable[str]) -> None:
    for path in (wiki / page for page in pages):
        if path.read_bytes().rstrip().endswith(FOOTER.encode()):
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
