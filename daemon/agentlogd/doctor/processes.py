"""Looking at processes and their locks, without signalling the one or taking the other."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from agentlogd import keep_moved_names
from agentlogd.doctor.findings import LOCKED, StoreReport, label

PROC_LOCKS = Path("/proc/locks")

WRITER_PATIENCE_SECONDS = 1.5
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    words: list[str]  # For matching only: a command line can hold a secret.
    executable: Path | None
    started_at: float | None  # None if the system does not let us see it.
    is_stopped: bool

    def __str__(self) -> str:
        return f"pid {self.pid} ({label(self.name)})"


def find_process(pid: object) -> Process | None:
    """The process, unless it has ended. Not through `psutil.pid_exists`, which sends signal 0."""
    if type(pid) is not int or pid <= 0 or pid not in psutil.pids():
        return None
    try:
        facts = psutil.Process(pid).as_dict(["name", "cmdline", "exe", "create_time", "status"])
    except psutil.NoSuchProcess:
        return None
    if facts["status"] in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
        return None
    return Process(
        pid,
        facts["name"] or "",
        facts["cmdline"] or [],
        Path(facts["exe"]) if facts["exe"] else None,
        facts["create_time"],
        facts["status"] in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP),
    )


class _Lock(NamedTuple):
    kind: str
    is_exclusive: bool
    pid: int
    device: int
    inode: int


def lock_holders(path: Path, kind: Literal["FLOCK", "POSIX"], *, shared: bool = False) -> list[int]:
    """The other processes with an exclusive lock on the file, or with any lock if `shared`.

    Without /proc, it is those that have the file open. That is as good for programs that lock a
    file for as long as it is open, but says nothing of SQLite's exclusive locks.
    """
    try:
        info = path.stat()
    except OSError:
        return []
    if PROC_LOCKS.exists():
        pids = _holders_in_proc(info, kind, shared)
    else:
        pids = _openers(path) if kind == "FLOCK" or shared else set()
    return sorted(pids - {os.getpid()})


def _holders_in_proc(info: os.stat_result, kind: str, shared: bool) -> set[int]:
    def wanted(listing: Path) -> list[_Lock]:
        return [
            lock
            for lock in _read_locks(listing)
            if (lock.kind, lock.inode) == (kind, info.st_ino) and (shared or lock.is_exclusive)
        ]

    locks = wanted(PROC_LOCKS)
    if all(lock.device == info.st_dev and find_process(lock.pid) for lock in locks):
        return {lock.pid for lock in locks}
    # On btrfs and overlayfs the devices differ, and a child can inherit a lock from the process
    # that is listed. Each descriptor tells the truth.
    pids = set()
    for pid, descriptor, details in open_descriptors():
        with suppress(OSError):
            if wanted(details) and os.path.samestat(descriptor.stat(), info):
                pids.add(pid)
    return pids


def open_descriptors() -> Iterator[tuple[int, Path, Path]]:
    """Of every process that we may see: its pid, the link in /proc, and the file of details."""
    for link in map(Path, glob("/proc/[0-9]*/fd/*")):
        yield int(link.parts[2]), link, link.parent.with_name("fdinfo") / link.name


def _read_locks(listing: Path) -> list[_Lock]:
    """Lines that end like `FLOCK ADVISORY WRITE 16355 fe:00:5890909 0 EOF`; `->` marks a waiter."""
    locks = []
    for line in listing.read_text(errors="replace").splitlines():
        if "->" not in line:
            with suppress(ValueError):
                kind, _, access, pid, file, _, _ = line.split()[-7:]
                major, minor, inode = file.split(":")
                device = os.makedev(int(major, 16), int(minor, 16))
                locks.append(_Lock(kind, access == "WRITE", int(pid), device, int(inode)))
    return locks


def _openers(path: Path) -> set[int]:
    real = os.path.realpath(path)
    return {
        process.pid
        for process in psutil.process_iter(["open_files"])
        if any(file.path == real for file in process.info["open_files"] or ())
    }


def describe(pids: list[int]) -> str:
    return ", ".join(str(find_process(pid) or f"pid {pid}") for pid in pids)


def check_for_stuck_writer(report: StoreReport, path: Path) -> None:
    """Reading without locks can get past a writer that keeps the file's own program out."""
    deadline = time.monotonic() + WRITER_PATIENCE_SECONDS
    writers = set(lock_holders(path, "POSIX"))
    while writers and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        writers &= set(lock_holders(path, "POSIX"))
    if writers:
        report.flag(LOCKED, path, detail=f"{describe(sorted(writers))} holds a write lock")


keep_moved_names(__name__)
