"""What doctor never does, and how it takes a broken database."""

import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from agentlogd import doctor
from agentlogd.core.config import Config
from agentlogd.doctor import databases, run_doctor
from agentlogd.doctor.findings import FindingRule
from agentlogd_exporters.agent import BusyError, UnreadableError
from tests.doctor.staging import (
    PAGE,
    PRIVATE,
    WRITE_TO_WAL,
    append_lines,
    examine,
    finding,
    insert,
    write,
)
from tests.home import PROGRAM, snapshot

TRACED = "flock,fcntl,kill,tkill,tgkill,pidfd_send_signal,execve,openat"


@pytest.fixture
def busy_home(home, gormes, leashd, spawn, hold_lock):
    """Every store, with live owners, faults, and private text wherever it can be."""
    hermes = home.agent("hermes")
    hermes.run(hermes.start(), f"echo {PRIVATE}")
    home.run("--once")
    hold_lock(write(home.output / ".agentlogd-kept/daemon.lock", ""))
    gormes.add_turns({}, {"extracted": 2, "extraction_error": PRIVATE})
    spawn(WRITE_TO_WAL, gormes.memory)
    gormes.gateway("running", spawn("pass", PRIVATE).pid, exit_reason=PRIVATE)
    hold_lock(gormes.sessions)
    write(home.path / ".local/bin/gormes", "#!/bin/sh\ntouch ~/ran").chmod(0o700)
    append_lines(gormes.path / "tools/audit.jsonl", {"status": f"said {PRIVATE}"}, PRIVATE)
    write(leashd.folder / "leashd.pid", str(spawn().pid))
    write(leashd.folder / "config.yaml", f"token: {PRIVATE}")
    leashd.say("user")
    leashd.audit("security_violation", f"\x1b[2J {PRIVATE}", reason=PRIVATE)
    leashd.log("request_failed", "r", error=PRIVATE)
    return home


def test_no_byte_changes_no_file_is_left_and_nothing_private_is_printed(busy_home):
    home = busy_home.real
    before = snapshot(home.path), sorted(home.path.rglob("*"))
    for words in ([], ["--json"], ["--session", "aaaa-1"], ["--session", "aaaa-1", "--json"]):
        done = home.run("doctor", home.path, *words, code=0 if "--session" in words else 1)
        assert not re.search(f"{PRIVATE}|\x1b", done.stdout + done.stderr)
    assert (snapshot(home.path), sorted(home.path.rglob("*"))) == before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs strace")
def test_no_signal_no_program_no_secret_file_and_no_lock_but_a_readers(
    busy_home, tmp_path, require
):
    require("strace")
    trace = tmp_path / "trace"
    command = ["strace", "-fy", "-o", trace, "-e", f"trace={TRACED}", PROGRAM, "doctor"]
    done = subprocess.run(command, env=busy_home.env, capture_output=True, text=True)
    assert "lock_holder_mismatch" in done.stdout, done.stderr
    calls = trace.read_text()
    assert "F_RDLCK" in calls
    assert not re.search(r"flock\(|kill\(|send_signal\(", calls)
    # On closing, SQLite asks for a write lock, which a read-only descriptor can never get.
    assert all("EBADF" in call for call in re.findall("SETLKW?, {l_type=F_WRLCK.*", calls))
    assert calls.count("execve(") == 1
    assert '/.env"' not in calls


def cut(path):
    os.truncate(path, PAGE + 100)


def garble(path):
    path.write_bytes(path.read_bytes()[:100] + PRIVATE.encode() * 2000)


def replace_by_fifo(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("damage", [cut, garble, replace_by_fifo])
@pytest.mark.slow
def test_each_broken_database_is_a_finding_and_the_rest_is_audited(home, gormes, leashd, damage):
    leashd.say("user")
    leashd.audit("tool_attempt", decision="deny")
    broken = [gormes.sessions, gormes.memory, leashd.messages, home.agent("hermes").start().path]
    for path in broken:
        damage(path)
    report = examine(home)
    unreadable = [found["path"] for found in report["findings"] if found["code"] == "unreadable"]
    assert sorted(unreadable) == sorted(map(str, broken))
    assert finding(report, "policy_denied")


def test_a_cycle_among_sqlite_pages_is_a_finding(home, gormes):
    gormes.add_turns(*({"content": "x" * 1000, "ts_unix": n} for n in range(2, 30)))
    data = bytearray(gormes.memory.read_bytes())
    assert data[PAGE] == 5  # The table's root is an interior page; make it its own last child.
    data[PAGE + 8 : PAGE + 12] = (2).to_bytes(4)
    gormes.memory.write_bytes(data)
    assert finding(examine(home), "unreadable")["path"] == str(gormes.memory)


def test_a_query_that_would_never_end_is_cut_short(gormes, monkeypatch):
    monkeypatch.setattr(databases, "BASE_SECONDS", 0.2)
    gormes.memory.unlink()
    endless = """CREATE VIEW turns AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)
        SELECT i AS session_id, i AS role, i AS ts_unix, i AS content FROM n"""
    insert(gormes.memory, endless, "turns")
    assert run_doctor(Config()).warnings == ["gormes: unreadable"]


@pytest.mark.parametrize(
    "work",
    [
        pytest.param("", marks=pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")),
        "DELETE FROM sessions",
    ],
)
@pytest.mark.slow
def test_a_locked_database_is_a_finding(home, leashd, spawn, work):
    lock = f"db = sqlite3.connect(sys.argv[1]); db.executescript('BEGIN EXCLUSIVE; {work}')"
    spawn(lock, leashd.sessions)
    assert finding(examine(home), "locked")["path"] == str(leashd.sessions)


def test_a_database_that_changed_under_the_check_is_not_called_damaged(gormes):
    def see_a_torn_view(connection):
        gormes.add_turns({})
        raise UnreadableError("it fails SQLite's integrity check")

    with pytest.raises(BusyError):
        databases.query_once(gormes.memory, see_a_torn_view, seconds=60)


def test_the_manual_explains_every_code():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join(page.read_text() for page in docs.rglob("*.md"))
    modules = pkgutil.walk_packages(doctor.__path__, f"{doctor.__name__}.")
    values = [value for module in modules for value in vars(import_module(module.name)).values()]
    codes = {value.code for value in values if isinstance(value, FindingRule)}
    assert codes
    assert {code for code in codes if f"`{code}`" not in manual} == set()
