import gzip
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest

from agentlogd.core.config import Config
from agentlogd.core.tasks import TaskResult, record_task
from agentlogd.doctor import examination, run_doctor
from agentlogd.doctor.stores.own import checks as own
from agentlogd.service.managers import MANAGERS, Definition
from tests.doctor.staging import PRIVATE, examine, finding, problems, write


@pytest.fixture
def day(home):
    """A day file with three records."""
    claude = home.agent("claude")
    session = claude.start()
    for number in range(3):
        claude.run(session, f"echo {PRIVATE} {number}")
    home.run("--once")
    (path,) = home.output.glob("claude/session_*")
    return path


def codes(result):
    return [warning.removeprefix("agentlogd: ") for warning in result.warnings]


def test_an_empty_home_is_healthy_and_stays_empty(home):
    assert "Found no problems" in home.real.run("doctor").stdout
    assert not any(home.path.iterdir())


def test_a_bad_config_is_a_finding_that_does_not_quote_the_value(home, gormes):
    home.configure(f'redact_patterns = ["({PRIVATE}"]')
    report = examine(home)
    assert "redact_patterns" in finding(report, "config_invalid")["message"]
    assert "gormes" in [store["store"] for store in report["stores"]]


def test_a_log_is_healthy_with_a_day_gzipped_or_deleted_or_its_cache_gone(home, day):
    assert problems(home) == {}
    packed = write(day.with_suffix(".jsonl.gz"), gzip.compress(day.read_bytes()))
    day.unlink()
    assert problems(home) == {}
    packed.unlink()
    assert problems(home) == {}
    (home.output / ".agentlogd/cache.db").unlink()
    assert problems(home) == {}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda lines: [*lines, b'{"torn'], {"log_lines_damaged": 1, "log_length_differs": 1}),
        (lambda lines: lines[1:], {"log_records_missing": 1, "log_length_differs": 1}),
        (lambda lines: lines * 2, {"log_records_repeated": 3, "log_length_differs": 1}),
    ],
)
def test_damage_to_the_log_is_found_and_the_plan_repairs_it(home, day, change, expected):
    day.write_bytes(b"".join(change(day.read_bytes().splitlines(keepends=True))))
    assert problems(home) == expected
    for step in examine(home)["repair_plan"]["approval"]:
        words = step["commands"][0].partition(" && agentlogd ")[2].split()
        home.run(*words)
    assert problems(home) == {}
    assert len(home.commands()) == 3


def test_damage_that_keeps_the_length_is_found_too(home, day):
    day.write_bytes(b"x" + day.read_bytes()[1:])
    assert problems(home) == {"log_lines_damaged": 1, "log_records_missing": 1}


def test_a_pass_in_progress_is_no_finding(home, day, hold_lock):
    hold_lock(home.output / ".agentlogd-kept/pass.lock")
    day.write_bytes(day.read_bytes() + b'{"half')
    assert problems(home) == {}


@pytest.mark.parametrize(
    ("statement", "code"),
    [("DELETE FROM ids", "cache_damaged"), ("PRAGMA user_version = 99", "newer_format")],
)
def test_a_cache_that_does_not_fit_is_reported(home, day, statement, code):
    with closing(sqlite3.connect(home.output / ".agentlogd/cache.db")) as database, database:
        database.execute(statement)
    assert set(problems(home)) == {code}


def test_the_daemon_is_found_by_its_lock(home, hold_lock):
    assert finding(examine(home), "service_missing")["severity"] == "info"
    write(next(iter(MANAGERS.values())).file(), "")
    assert problems(home) == {"service_stopped": 1}
    daemon = hold_lock(write(home.output / ".agentlogd-kept/daemon.lock", ""))
    assert f"daemon, pid {daemon.pid}" in home.run("doctor").stdout
    other = write(home.path / "other.toml", 'output = "~/other"')
    for words in (("--output", home.path / "other"), ("--config", other)):
        assert problems(home, *words) == {}


@pytest.mark.parametrize("kind", MANAGERS)
@pytest.mark.parametrize("option", ["--output", "--config"])
def test_a_service_with_options_of_its_own_is_audited_where_it_works(home, hold_lock, kind, option):
    output = home.path / 'the 50%h "of" $$HOME'
    config = write(output.with_suffix(".toml"), f"output = '{output}'")
    words = [option, str(output if option == "--output" else config)]
    manager = MANAGERS[kind]
    write(manager.file(), manager.render(Definition(["/bin/agentlogd", *words], {})))
    (step,) = examine(home)["repair_plan"]["approval"]
    assert shlex.split(step["commands"][0]) == ["agentlogd", "service", "install", *words]

    hold_lock(write(output / ".agentlogd-kept/daemon.lock", ""))
    assert problems(home) == problems(home, "--output", home.path / "other") == {}
    assert str(output) in examine(home)["stores"][0]["counts"]


@pytest.mark.parametrize("option", ["--output", "--config", "--repo"])
def test_the_plan_repairs_the_log_that_was_audited(home, option):
    claude, shop = home.agent("claude"), home.path / "shop"
    output = shop / ("logs/orchestrator" if option == "--repo" else "log")
    config = write(shop / "config.toml", f'output = "{output}"')
    for folder in (shop, "/elsewhere"):
        claude.run(claude.start(str(folder)), "ls")
    home.run("--once", option, {"--output": output, "--config": config, "--repo": shop}[option])
    (day,) = output.glob("claude/session_*")
    whole = day.read_bytes()
    day.write_bytes(whole * 2)
    words = ("--config", config) if option == "--config" else ("--output", output)
    for step in examine(home, *words)["repair_plan"]["approval"]:
        home.run(*step["commands"][0].partition(" && agentlogd ")[2].split())
    assert len(day.read_bytes()) == len(whole) and not home.output.exists()


def test_limits_of_the_machine_and_failing_tasks_are_reported(home, monkeypatch):
    home.agent("codex").start()
    monkeypatch.setattr(own, "WATCH_LIMIT_FILE", write(home.path / "limit", "1\n"))
    monkeypatch.setattr(own, "MIN_FREE_BYTES", 1 << 62)
    record_task("export", TaskResult(failed=True))
    assert sorted(codes(run_doctor(Config()))) == ["disk_space_low", "task_failing", "watch_limit"]


def test_the_daily_task_counts_findings_without_failing(gormes):
    healthy = run_doctor(Config())
    assert (healthy.exit_code, healthy.figures["leashd/error"]) == (0, 0)
    gormes.add_turns({})
    result = run_doctor(Config())
    assert (result.exit_code, result.failed, result.figures["gormes/warning"]) == (1, False, 1)
    assert result.figures.keys() == healthy.figures.keys()


def test_an_audit_that_breaks_costs_only_its_own_store(gormes, monkeypatch):
    def broken(scope):
        raise subprocess.SubprocessError(PRIVATE)

    monkeypatch.setitem(examination.STORES, "leashd", broken)
    gormes.add_turns({})
    assert run_doctor(Config()).warnings == ["leashd: audit_failed", "gormes: duplicate_turns"]
