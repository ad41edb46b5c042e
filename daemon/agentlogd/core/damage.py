"""Damage to what cannot be rebuilt. It is kept and reported, never replaced in silence."""

import os
import time
from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.errors import Notice
from agentlogd.core.storage import JsonFormat, T
from agentlogd.core.units import format_time

INDEX_NAME = "history.db"
EXCLUDED_NAME = "excluded-v1.db"
DAMAGED = ".damaged-"


def name_for_damaged(path: Path) -> Path:
    return Path(f"{path}{DAMAGED}{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}")


def keep_if_damaged(path: Path, kind: JsonFormat[T]) -> Path | None:
    """Call before a file that did not load is replaced. `status` names it until it is deleted."""
    return path.rename(name_for_damaged(path)) if path.is_file() and not kind.load(path) else None


def kept_damaged_files(*folders: Path, with_index: bool = False) -> list[Path]:
    """In these folders and the data folder. An index is there only because the user repaired it."""
    found = (p for folder in (paths.data_folder(), *folders) for p in folder.glob(f"*{DAMAGED}*"))
    return sorted(path for path in found if with_index or not path.name.startswith(INDEX_NAME))


class _IndexNote(Struct):
    """That there is an index with sessions. It is in another folder, so that it outlasts one."""

    path: str
    lost_at: str = ""


_INDEX_NOTE = JsonFormat(_IndexNote, version=1)


def index_file() -> Path:
    return paths.data_folder() / INDEX_NAME


def _note_file() -> Path:
    return paths.state_folder() / "index.json"


def _load_note() -> _IndexNote | None:
    note = _INDEX_NOTE.load(_note_file())
    return note if note and note.path == str(index_file()) else None


def note_index_is_filled() -> None:
    if not _load_note():
        _INDEX_NOTE.save(_note_file(), _IndexNote(str(index_file())))


def note_index_is_new() -> None:
    """Call before an index is begun, which would hide that there was another."""
    if (note := _load_note()) and not note.lost_at:
        _INDEX_NOTE.save(_note_file(), _IndexNote(note.path, format_time(time.time())))


def note_index_is_repaired() -> None:
    if (note := _load_note()) and note.lost_at:
        _INDEX_NOTE.save(_note_file(), _IndexNote(note.path))


def lost_index() -> Notice | None:
    """From when an index with sessions is emptied or vanishes, until `index --repair`."""
    path, note = index_file(), _load_note()
    if note is None or (not note.lost_at and path.exists() and path.stat().st_size):
        return None
    state = f"was found missing or empty on {note.lost_at[:10]}, and begun anew"
    return Notice(
        "index_lost",
        str(path),
        f"it {state if note.lost_at else 'is missing or empty'},"
        " so it lacks the sessions that agents have deleted",
        "Put back a backup if you have one. Either way, run `agentlogd index --repair`.",
    )
