"""Held calls, `--all`, and what may happen to the log and its cache between two passes."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from agentlogd.health.stats import read_stats
from tests.exporting import export, is_step
from tests.home import PROGRAM, snapshot


@pytest.fixture
def codex(home):
    return home.agent("codex", "legacy")


@pytest.fixture
def exported(home, codex):
    """A session of which one call is in the log, and that call's day file."""
    session = codex.start()
    codex.run(session, "one")
    export()
    [day_file] = home.output.glob("codex/session_*")
    return session, day_file


def lose_cache(home):
    shutil.rmtree(home.output / ".agentlogd")


def statuses(home):
    return {record["cmd"]: record["tool_status"] for record in home.records()}


def test_a_call_is_held_until_its_result_comes(home, codex):
    call = codex.begin(codex.start(), "slow")
    assert export().facts["codex"].held_calls == 1 and home.records() == []
    codex.finish(call, exit_code=1)
    assert export().facts["codex"].held_calls == 0
    assert statuses(home) == {"slow": "error"}


def test_an_overdue_call_stays_pending_until_all_corrects_it(home, codex):
    call = codex.begin(codex.start(), "slow")
    export(settle_after=3600)
    [pending] = home.records()
    codex.finish(call)
    export()
    assert statuses(home) == {"slow": "pending"}

    assert export(revise=True).reports["codex"].corrected == 1

    [record] = home.records()
    assert (record["tool_status"], record["id"]) == ("success", pending["id"])


def test_a_held_call_outlives_its_source_and_the_cache(home, codex):
    session = codex.start()
    codex.begin(session, "killed")
    export()
    codex.delete(session)
    lose_cache(home)
    export()
    assert statuses(home) == {"killed": "pending"}


def test_a_held_call_follows_its_file_when_that_moves(home, codex):
    session = codex.start()
    call = codex.begin(session, "slow")
    export()
    (archive := home.path / ".codex/archived_sessions").mkdir()
    session.path = session.path.rename(archive / session.path.name)
    export()
    codex.finish(call)
    export()
    assert statuses(home) == {"slow": "success"}


def test_losing_the_held_calls_makes_their_sources_be_read_again(home, codex):
    call = codex.begin(codex.start(), "slow")
    export()
    (home.output / ".agentlogd-kept/held-codex.json").write_text("garbage")
    codex.finish(call)
    export()
    assert statuses(home) == {"slow": "success"}


def test_a_copy_is_written_when_its_original_is_gone(home, codex):
    session = codex.start()
    codex.run(session, "only in the copy")
    codex.fork(session)
    codex.delete(session)
    export()
    assert statuses(home) == {"only in the copy": "success"}


def test_all_keeps_records_that_it_no_longer_finds_or_finds_only_in_a_copy(home, codex, exported):
    session, _ = exported
    codex.run(gone := codex.start(), "two")
    export()
    before = home.records(), home.records("usage")
    codex.fork(session)
    codex.delete(session)
    codex.delete(gone)
    export(revise=True)
    assert (home.records(), home.records("usage")) == before


def test_all_applies_a_new_redaction_pattern(home, exported):
    home.configure("redact_patterns = ['^one$']")
    export(revise=True)
    assert home.commands() == ["[REDACTED:custom]"]


@pytest.mark.parametrize("cut", [0, 1, 40])
def test_a_torn_line_is_cut_and_its_call_written_again(home, codex, exported, cut):
    session, day_file = exported
    day_file.write_bytes(
        day_file.read_bytes()[:-cut] if cut else day_file.read_bytes() + b'{"v":1,'
    )
    codex.run(session, "two")
    export()
    assert home.commands() == ["one", "two"]


@pytest.mark.slow
def test_a_damaged_line_in_a_day_file_is_named_once_and_left(home, exported):
    _, day_file = exported
    day_file.write_bytes(edited := day_file.read_bytes() + b"\r\nnot a record\n")
    assert f"{day_file}: it has 1 line with no record" in home.run("--once").stderr
    assert home.run("--once").stderr == "" and day_file.read_bytes() == edited


def test_a_fifo_in_place_of_a_day_file_is_named_and_blocks_nothing(home, codex, exported):
    session, day_file = exported
    away = day_file.rename(home.path / "away")
    os.mkfifo(day_file)
    codex.run(session, "two")
    assert f"cannot use {day_file}" in home.run("--once", code=1).stderr
    away.replace(day_file)
    export()
    assert home.commands() == ["one", "two"]


@pytest.mark.parametrize("cache_is_lost", [False, True])
def test_a_gzipped_day_is_still_part_of_the_log(home, codex, exported, cache_is_lost):
    session, day_file = exported
    day_file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(day_file.read_bytes()))
    day_file.unlink()
    if cache_is_lost:
        lose_cache(home)
    codex.run(session, "two")
    export()
    export(revise=True)
    assert home.commands() == ["one", "two"]
    assert read_stats(home.output)["codex"].total_calls == 2


@pytest.mark.parametrize("cache_is_lost", ["never", "before", "after"])
def test_a_deleted_day_is_not_exported_again_short_of_all(home, codex, exported, cache_is_lost):
    session, day_file = exported
    day_file.unlink()
    if cache_is_lost == "before":
        lose_cache(home)
    codex.run(session, "two")
    export()
    if cache_is_lost == "after":
        lose_cache(home)
        export()
    assert home.commands() == ["two"]
    export(revise=True)
    assert home.commands() == ["one", "two"]


def test_running_totals_add_up_the_same_after_a_rebuild(home):
    def sums(output=None):
        total = Counter()
        for record in home.records("usage", output):
            total.update({kind: record[kind] for kind in ("input", "cache_read", "output")})
        return total

    hermes = home.agent("hermes")
    session = hermes.start()
    for _ in range(3):
        with closing(sqlite3.connect(session.path)) as database, database:
            database.execute("UPDATE sessions SET input_tokens = input_tokens + 70")
        export()
        lose_cache(home)
    home.run("--once", "--output", fresh := home.path / "fresh")

    assert len(home.records("usage")) == 3
    assert sums() == sums(fresh) and sums()["input"] == 210


def test_a_newer_format_is_refused_and_left_alone(home, codex, exported):
    session, day_file = exported
    codex.run(session, "two")
    with closing(sqlite3.connect(home.output / ".agentlogd/cache.db")) as cache:
        cache.execute("PRAGMA user_version = 99")
    assert "Upgrade agentlogd" in home.run("--once", code=1).stderr

    lose_cache(home)
    day_file.write_text(json.dumps(home.records()[0] | {"v": 2}) + "\n")
    before = snapshot(day_file.parent)
    assert "Upgrade agentlogd" in home.run("--once", code=1).stderr
    assert snapshot(day_file.parent) == before


@pytest.mark.slow
def test_a_full_disk_loses_nothing(home, codex, require):
    private_mounts = ["unshare", "--mount", "--map-root-user"]
    require("unshare")
    require(met=subprocess.run([*private_mounts, "true"]).returncode == 0, reason="needs unshare")
    session = codex.start()
    expected = [f"step {number:03}" for number in range(200)]
    for cmd in expected:
        codex.run(session, cmd)
    script = """
        mkdir disk && mount -t tmpfs -o size=4k tmpfs disk
        for size in 4k 40k 80k 120k 160k 200k 260k 4m; do
            mount -o remount,size=$size disk
            "$0" --once --output disk/logs >/dev/null; echo $?
        done
        cp -r disk/logs copy
    """
    done = subprocess.run(
        [*private_mounts, "sh", "-c", script, PROGRAM],
        env=home.env,
        cwd=home.path,
        capture_output=True,
        text=True,
    )
    codes = done.stdout.split()
    assert codes[:3] == ["1"] * 3 and codes[-1] == "0"
    assert "Free some disk space" in done.stderr and "Traceback" not in done.stderr
    assert sorted(record["cmd"] for record in home.records(output=home.path / "copy")) == expected


def test_a_day_file_that_an_editor_saved_in_place_keeps_its_last_record(home, exported):
    _, day_file = exported
    day_file.write_text(json.dumps(json.loads(day_file.read_bytes())))  # Longer, and no newline.
    export()
    assert home.commands() == ["one"]


def test_a_last_line_with_several_records_is_not_cut_as_torn(home, codex, exported):
    session, day_file = exported
    codex.run(session, "two")
    export()
    codex.delete(session)
    day_file.write_bytes(edited := day_file.read_bytes().replace(b"\n", b"\r"))
    lose_cache(home)
    export()
    assert day_file.read_bytes() == edited + b"\n"


@pytest.mark.slow
def test_the_cache_may_be_deleted_at_any_moment_of_an_export(home, codex, exported):
    def count_down(frame, event, function):
        nonlocal steps
        if is_step(event, function) and (steps := steps - 1) == 0:
            shutil.rmtree(home.output / ".agentlogd", ignore_errors=True)

    made, steps = ["one"], 0
    while steps <= 0:
        made.append(f"call {(steps := len(made))}")
        codex.run(exported[0], made[-1])
        sys.setprofile(count_down)
        try:
            export("codex")
        finally:
            sys.setprofile(None)
        assert home.commands() == sorted(made)
        export("codex")
    assert len(made) > 10


def test_a_dry_run_does_without_a_garbled_cache(home, codex, exported):
    codex.run(exported[0], "two")
    with (home.output / ".agentlogd/cache.db").open("r+b") as cache:
        cache.seek(4096)
        cache.write(b"garbage!" * 4096)
    assert home.json("--once", "--dry-run")["providers"]["codex"]["calls"] == 1


def test_an_output_that_is_a_symlink_loop_is_named(home):
    (home.path / "loop").symlink_to("loop")
    for words in (["--once"], ["forget", "--host", "other", "--yes"]):
        assert "loop" in home.run(*words, "--output", "loop", code=1).stderr


@pytest.mark.parametrize("entry", ["/work/private/*", "*/private/", "*/private/*"])
def test_an_excluded_folder_is_left_out_however_its_end_is_written(home, codex, entry):
    for folder in ("/work/private", "/work/private/app", "/work/private-eye"):
        codex.run(codex.start(folder), folder)
    home.configure(f"exclude_projects = ['{entry}']")
    home.run("--once")
    assert home.commands() == ["/work/private-eye"]


def test_a_gzipped_day_that_is_cut_short_is_named_and_its_calls_come_back(home, exported):
    _, day_file = exported
    packed = day_file.with_suffix(".jsonl.gz")
    packed.write_bytes(gzip.compress(day_file.read_bytes())[:40])
    day_file.unlink()
    assert f"{packed}: its compressed data is damaged" in home.run("--once").stderr
    assert json.loads(day_file.read_bytes())["cmd"] == "one"


def test_all_goes_on_past_a_damaged_day_and_says_that_it_is_left(home, exported):
    _, day_file = exported
    packed = day_file.with_name("session_20200101.jsonl.gz")
    packed.write_bytes(damaged := gzip.compress(day_file.read_bytes())[:40])
    day_file.write_text(day_file.read_text().replace('"one"', '"wrong"'))

    assert "neither corrected nor redacted" in home.run("--once", "--all", code=1).stderr
    assert json.loads(day_file.read_bytes())["cmd"] == "one" and packed.read_bytes() == damaged


def test_a_query_that_is_the_first_to_meet_a_damaged_day_names_it(home, exported):
    _, day_file = exported
    day_file.with_name("session_20200101.jsonl").write_text("[1, 2]\n")
    assert "1 line with no record" in home.run("sessions").stderr
