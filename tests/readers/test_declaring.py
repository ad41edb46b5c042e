"""What an agent declares about itself, and what it costs before it has a source."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from agentlogd_exporters.discovery import Layout, discover, discover_path, still_holds
from agentlogd_exporters.tables import RowCursor, Table

FILES = Layout(folders="none", sources=r"store\.\w+", session_folders="none")


@pytest.mark.parametrize(
    ("layout", "name", "is_database"),
    [
        (replace(FILES, databases=r"store\.sqlite"), "store.sqlite", True),
        (replace(FILES, databases=r"store\.sqlite"), "store.db", False),
        pytest.param(FILES, "store.db", True, id="a layout of the first release"),
    ],
)
def test_a_commit_to_the_wal_changes_a_declared_database(tmp_path, layout, name, is_database):
    with closing(sqlite3.connect(tmp_path / name, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE calls (id)")
        listing = discover(layout, str(tmp_path))
        assert still_holds(listing)
        database.execute("INSERT INTO calls VALUES (1)")

        noticed = discover_path(layout, str(tmp_path), f"{tmp_path}/{name}-wal", {}).sources

        assert [source.is_database for source in listing.sources] == [is_database]
        assert still_holds(listing) != is_database
        assert noticed == (discover(layout, str(tmp_path)).sources if is_database else [])


def test_a_row_cursor_goes_back_to_before_row_ids_that_were_used_again():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE calls (id TEXT PRIMARY KEY)")
        database.executemany("INSERT INTO calls VALUES (?)", [(f"old {n}",) for n in range(1000)])
        table, cursor = Table(database, "calls"), RowCursor()
        cursor.advance(1000, table.rows_after(0, "id"))
        assert cursor.verified(table) is cursor and len(cursor.landmarks) < 12

        database.execute("DELETE FROM calls WHERE rowid > 990")
        database.executemany("INSERT INTO calls VALUES (?)", [(f"new {n}",) for n in range(10)])

        assert 960 < cursor.verified(table).row_id <= 990


def test_no_reader_is_imported_for_an_agent_that_is_not_installed(home):
    program = """
import sys
from agentlogd.cli.main import main
from agentlogd_exporters import PROVIDERS
sys.argv[1:] = ["--once"]
try:
    main()
except SystemExit:
    pass
inside = tuple(f"agentlogd_exporters.{name}." for name in PROVIDERS)
print("imported:", *sorted({name.split(".")[1] for name in sys.modules if name.startswith(inside)}))
"""
    agent = home.agent("claude")
    agent.run(agent.start(), "ls")

    done = subprocess.run([sys.executable, "-c", program], env=home.env, capture_output=True)

    assert done.stdout.splitlines()[-1] == b"imported: claude"
