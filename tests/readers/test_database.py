"""Reading a database that another process is writing."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.database import columns, read_database

# Each transaction adds a row and counts it, so a torn read shows as a difference.
WRITER = """
import sqlite3, sys, time
path, rows, reconnects = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
database = None
for number in range(rows):
    database = database or sqlite3.connect(path, timeout=5)
    database.execute("PRAGMA synchronous=OFF")
    with database:
        database.execute("INSERT INTO rows VALUES (randomblob(3000))")
        database.execute("UPDATE total SET n = n + 1")
    if reconnects:
        database = database.close()
    time.sleep(0.04 if number % 10 == 0 else 0.001)
"""
CRASHER = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size=1")
for _ in range(50):
    database.execute("INSERT INTO rows VALUES (randomblob(3000))")
database.execute("UPDATE total SET n = 50")
if sys.argv[2] == "commit":
    database.commit()
os._exit(0)
"""


def create(folder, mode="wal"):
    folder.mkdir(exist_ok=True)
    path = str(folder / "state.db")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            f"PRAGMA journal_mode={mode}; CREATE TABLE rows (data);"
            "CREATE TABLE total (n); INSERT INTO total VALUES (0)"
        )
    return path


def crash(path, ending="commit"):
    subprocess.run([sys.executable, "-c", CRASHER, path, ending], check=True)


def counts(path, **options):
    with read_database(path, **options) as connection:
        (rows,) = connection.execute("SELECT count(*) FROM rows").fetchone()
        time.sleep(0.001)
        (total,) = connection.execute("SELECT n FROM total").fetchone()
    return rows, total


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("state.db*")}


@pytest.mark.slow
@pytest.mark.parametrize("reconnects", [False, True])
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_live_writer_loses_no_write_and_no_read_is_torn(tmp_path, mode, reconnects):
    path = create(tmp_path, mode)
    seen = set()
    command = [sys.executable, "-c", WRITER, path, "100", str(reconnects)]
    with subprocess.Popen(command) as writer:
        while writer.poll() is None:
            with suppress(BusyError):
                seen.add(counts(path))
    assert writer.returncode == 0
    assert all(rows == total for rows, total in seen)
    assert any(0 < rows < 100 for rows, _ in seen)
    assert counts(path) == (100, 100)


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_closed_database_is_read_without_a_trace(tmp_path, mode):
    folder = tmp_path / "odd ?#% name"
    path = create(folder, mode)
    before = contents(folder)
    assert counts(path) == (0, 0)
    assert contents(folder) == before


@pytest.mark.parametrize("keeps_shm", [True, False])
def test_the_wal_of_a_killed_writer_is_read_and_left_as_it_is(tmp_path, keeps_shm):
    path = create(tmp_path)
    crash(path)
    if not keeps_shm:
        os.unlink(path + "-shm")
        with pytest.raises(BusyError):
            counts(path, may_copy=False)
    before = contents(tmp_path)
    assert counts(path) == (50, 50)
    assert contents(tmp_path) == before


def test_an_empty_wal_is_no_reason_to_copy_the_database(tmp_path):
    path = create(tmp_path)
    (tmp_path / "state.db-wal").touch()
    assert counts(path, may_copy=False) == (0, 0)
    assert set(contents(tmp_path)) == {"state.db", "state.db-wal"}


def test_a_half_done_transaction_is_neither_read_nor_rolled_back(tmp_path):
    path = create(tmp_path, "delete")
    crash(path, "abandon")
    before = contents(tmp_path)
    with pytest.raises(BusyError):
        counts(path)
    assert contents(tmp_path) == before


def test_a_link_is_followed_to_the_wal_beside_its_target(tmp_path):
    path = create(tmp_path / "elsewhere")
    crash(path)
    os.symlink(path, tmp_path / "state.db")
    assert counts(str(tmp_path / "state.db")) == (50, 50)


def test_a_read_without_locks_is_discarded_if_the_file_changes(tmp_path):
    path = create(tmp_path)
    other = create(tmp_path / "other")
    with pytest.raises(BusyError), read_database(path) as connection:
        assert columns(connection, "total") == {"n"}
        shutil.copyfile(other, path)


def test_garbage_and_a_fifo_are_unreadable_and_not_merely_busy(tmp_path):
    (tmp_path / "garbage.db").write_bytes(b"not a database" * 100)
    os.mkfifo(tmp_path / "fifo.db")
    for name in ("garbage.db", "fifo.db"):
        with pytest.raises(UnreadableError) as caught:
            counts(str(tmp_path / name))
        assert not isinstance(caught.value, BusyError)
