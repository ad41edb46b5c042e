"""What the release stored opens whole. Only the command line is used here.

`make_home.py` says what happened in this home. Never make `home.tar.xz` again with a later
program: a later release gets a file of its own.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.home import PROGRAM, snapshot
from tests.marks import slow_but_first
from tests.released.make_home import AGENTS, BLOCKED, FORGOTTEN_WORD, GONE_WORD, HELD, SECRET
from tests.released.packed_home import PLACE, PRIVATE_NAMESPACES, moved_home, private_place, unpack

ARCHIVED_LOG = "sessions/laptop/orchestrator"
SESSION_FACTS = ("provider", "host", "title", "cwd", "started_at", "messages", "calls", "tokens")


@pytest.fixture(params=slow_but_first(["moved", "in place"]))
def old(request, tmp_path, require):
    if request.param == "moved":
        (top := tmp_path / "moved").mkdir()
        yield moved_home(top)
        return
    if sys.platform != "linux":
        pytest.skip("needs Linux's namespaces")
    require("unshare")
    require("nsenter")
    require(
        met=subprocess.run([*PRIVATE_NAMESPACES, "true"]).returncode == 0, reason="needs unshare"
    )
    hidden = any(Path(path).is_relative_to(PLACE) for path in (__file__, PROGRAM))
    require(met=PLACE.is_dir() and not hidden, reason=f"needs {PLACE}, and a checkout outside it")
    with private_place() as home:
        require(met=unpack(home.top, keep_inodes=True), reason="needs the tmpfs of Linux 5.9")
        yield home


def all_records(home):
    return home.records() + home.records("usage")


def ids(records):
    """A list, so that a repeated record shows."""
    return sorted(record["id"] for record in records)


def archived_records(home):
    paths = home.in_remote("ls-tree", "-r", "--name-only", "HEAD", ARCHIVED_LOG).split()
    lines = home.in_remote("show", *(f"HEAD:{path}" for path in paths)).splitlines()
    return [json.loads(line) for line in lines]


def cut_down(value, model):
    """`value` without the keys that `model` lacks, since a later version may add some."""
    if isinstance(value, dict) and isinstance(model, dict):
        return {key: cut_down(value[key], model[key]) for key in model if key in value}
    if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
        return list(map(cut_down, value, model))
    return value


def assert_same_sessions(sessions, released):
    def facts(listed):
        return {one["session_id"]: {key: one[key] for key in SESSION_FACTS} for one in listed}

    assert len(sessions) == len(released)
    assert cut_down(facts(sessions), facts(released)) == facts(released)


def assert_still_forgotten(home):
    stored = snapshot(home.data) | snapshot(home.state)
    stored["remote"] = home.in_remote("cat-file", "--batch-all-objects", "--batch").encode()
    for path, data in stored.items():
        text = gzip.decompress(data) if str(path).endswith(".gz") else data
        assert FORGOTTEN_WORD.encode() not in text and SECRET.encode() not in text, path


def assert_no_fault(home):
    findings = home.json("doctor", "--store", "agentlogd")["findings"]
    assert [finding["code"] for finding in findings] == ["service_missing"]


def test_an_export_finds_nothing_to_add_and_the_doctor_no_fault(old):
    days = {path: data for path, data in snapshot(old.output).items() if ".jsonl" in path.name}
    assert_no_fault(old)

    providers = old.json("--once")["providers"]

    assert all_records(old) == old.answers["before"]["records"]
    assert days.items() <= snapshot(old.output).items()
    assert providers["codex"]["held_calls"] == 1
    assert_no_fault(old)


def test_every_session_is_listed_found_and_shown(old):
    released, words = old.answers["before"], old.answers["words"]

    # As the index was left, and then once it has caught up.
    assert_same_sessions(old.json("sessions", "--no-sync"), released["sessions"])
    assert_same_sessions(old.json("sessions"), released["sessions"])

    assert cut_down(old.json("usage", "--by", "provider"), released["usage"]) == released["usage"]
    # Only a message has the word "each", and the log has no messages.
    hits = old.json("search", "each", "--no-sync")
    assert sorted(hit["session_id"] for hit in hits) == sorted(words.values())
    hits = old.json("search", f'"each {GONE_WORD}"', "--no-sync")
    assert [hit["session_id"] for hit in hits] == [words[GONE_WORD]]
    for session, shown in released["shown"].items():
        steps = old.json("show", session, "--no-sync")["steps"]
        steps = [step for step in steps if step.get("tool_status") != "pending"]  # The open call.
        assert cut_down(steps, shown["steps"]) == shown["steps"]


def test_the_log_the_index_the_archive_and_the_wiki_go_on(old):
    before, later = old.answers["before"], old.answers["later"]
    head = old.in_remote("rev-parse", "HEAD").strip()
    files = old.in_remote("ls-tree", "-r", "--name-only", "HEAD").splitlines()
    old.go_on()

    old.run("archive", "sync")
    old.run("wiki", "ingest")

    records = all_records(old)
    assert ids(records) == ids(later["records"])
    assert all(record in records for record in before["records"])
    (held,) = (record for record in records if record.get("cmd") == HELD)
    assert (held["tool_status"], held["exit_code"]) == ("error", 2)
    assert "unlock again [REDACTED:forgotten]" in old.commands()

    assert_same_sessions(old.json("sessions"), later["sessions"])
    assert cut_down(old.json("usage", "--by", "provider"), later["usage"]) == later["usage"]

    assert head in old.in_remote("rev-list", "HEAD").split()
    assert set(files) <= set(old.in_remote("ls-tree", "-r", "--name-only", "HEAD").splitlines())
    assert ids(archived_records(old)) == ids(records)
    pages = old.in_remote("grep", "-h", "", "HEAD", "--", "wiki/sessions")
    assert pages.count("Go on") == len(AGENTS) and f"each {GONE_WORD}" in pages

    assert_still_forgotten(old)
    assert_no_fault(old)


def test_reading_everything_again_loses_repeats_and_brings_back_nothing(old):
    later = old.answers["later"]
    old.go_on()

    old.run("--once", "--all")

    assert ids(all_records(old)) == ids(later["records"])
    assert_same_sessions(old.json("sessions"), later["sessions"])
    assert cut_down(old.json("usage", "--by", "provider"), later["usage"]) == later["usage"]
    assert_still_forgotten(old)


def test_a_held_call_whose_source_is_gone_is_still_written(old):
    for path in (old.path / ".codex").rglob("rollout-*"):
        path.unlink()

    old.run("--once", "--settle-after", "0")

    held = [record["tool_status"] for record in old.records() if record["cmd"] == HELD]
    assert held == ["pending"]


def advises_correction(home):
    status = " ".join(home.run("status", code=1).stdout.split())  # 1, since no daemon runs.
    return "--once --all` will correct older records" in status


def outcomes_of_blocked(calls):
    blocked = (call for call in calls if call.get("cmd") in BLOCKED)
    return [(call["tool_status"], call.get("reason")) for call in blocked]


@pytest.mark.slow
def test_status_advises_a_run_that_corrects_the_log_the_index_and_the_archive(old):
    before, session = old.answers["before"], old.answers["words"][AGENTS["codex"][1]]
    head = old.in_remote("rev-parse", "HEAD").strip()
    wrong, right = [("success", None)] * 2, [("error", "blocked")] * 2
    assert advises_correction(old)
    old.run("archive", "sync")
    assert outcomes_of_blocked(old.records()) == outcomes_of_blocked(archived_records(old)) == wrong
    assert advises_correction(old)

    old.run("--once", "--all")

    assert not advises_correction(old)
    records = all_records(old)
    assert outcomes_of_blocked(records) == right
    assert ids(records) == ids(before["records"])
    assert (old.output / "codex/session_20250301.jsonl.gz").exists()
    shown = old.json("show", session)
    assert outcomes_of_blocked(shown["steps"]) == right
    assert shown["failures"] == before["shown"][session]["failures"] + len(BLOCKED)
    assert cut_down(old.json("usage", "--by", "provider"), before["usage"]) == before["usage"]

    old.run("archive", "sync")

    archived = archived_records(old)
    assert outcomes_of_blocked(archived) == right
    assert ids(archived) == ids(records)
    assert head in old.in_remote("rev-list", "HEAD").split()
    assert not advises_correction(old)
    assert_no_fault(old)
