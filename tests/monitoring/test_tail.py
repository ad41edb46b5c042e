import gzip
import json
import os
import signal
import subprocess
from contextlib import contextmanager
from hashlib import md5

import pytest

from agentlogd.log import following
from agentlogd.log.following import Follower
from agentlogd_exporters import PROVIDERS
from tests.agents.base import append
from tests.daemon import running
from tests.home import PROGRAM, wait_for
from tests.in_process import InProcessHome


def line(cmd, ts="2025-03-01T12:00:00.000Z", **more):
    identity = md5(cmd.encode(errors="replace")).hexdigest()
    record = {"v": 1, "id": identity, "ts": ts, "tool": "Bash", "tool_status": "success"}
    return json.dumps(record | {"cmd": cmd} | more).encode() + b"\n"


def day(home, date="20250301", provider="codex"):
    return home.output / provider / f"session_{date}.jsonl"


def replace(path, data):
    (temporary := path.with_name(".new")).write_bytes(data)
    temporary.replace(path)


def shown(home, *words):
    lines = InProcessHome(home).run("tail", "--no-follow", "--json", *words).stdout.splitlines()
    return [json.loads(text)["cmd"] for text in lines]


@pytest.fixture
def follow(home, monkeypatch):
    """Starts following, and gives a function that returns the commands that are new."""
    monkeypatch.setattr(following, "THOROUGH_SECONDS", 0)

    def start():
        follower = Follower(home.output, PROVIDERS)
        return lambda: [call["cmd"] for call in follower.poll()]

    return start


@contextmanager
def tailing(home, *words):
    with subprocess.Popen(
        [PROGRAM, "tail", *words],
        env=home.env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell starts a background job, such as these tests, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_it_follows_the_daemon_across_midnight_and_ends_cleanly_on_ctrl_c(home):
    home.configure("index.enabled = false\ndoctor.enabled = false")
    codex, claude = home.agent("codex"), home.agent("claude")
    codex.run(session := codex.start(), "before")
    with running(home), tailing(home) as tail:
        assert tail.stdout.readline().split()[2:] == [
            session.id[:13],
            "codex",
            "demo",
            "ok",
            "Bash",
            "before",
        ]
        codex.now = codex.now.replace(day=2)
        codex.run(session, "next day", exit_code=3)
        text = tail.stdout.readline()
        assert text.startswith("2025-03-02") and text.endswith("exit 3   Bash  next day\n")
        claude.run(claude.start(), "another agent")
        assert "another agent" in tail.stdout.readline()
        tail.send_signal(signal.SIGINT)
        assert tail.communicate(timeout=30) == ("", "") and tail.returncode == 0


@pytest.mark.parametrize("calls", [1, 5000], ids=["idle", "writing"])
def test_it_ends_when_its_reader_does_and_says_that_no_daemon_runs(home, calls):
    append(day(home), b"".join(line(f"call {number}") for number in range(calls)))
    with tailing(home, "-n", "5000") as tail:
        tail.stdout.readline()
        tail.stdout.close()
        assert tail.wait(30) == 0
        (warning,) = tail.stderr.read().splitlines()
    assert "no daemon" in warning


def test_the_last_calls_are_merged_by_time_and_filtered(home):
    (home.path / "app/.git/HEAD").mkdir(parents=True)
    in_app = {"repo": "app", "cwd": f"{home.path}/app/src"}
    append(day(home, "20250228").with_suffix(".jsonl.gz"), gzip.compress(line("a", **in_app)))
    append(day(home), line("d", "2025-03-01T15:00:00Z") + b"\r\n{damaged\n[1]\n")
    append(day(home), line("b", "2025-03-01T13:00:00Z", tool_status="error") + b'{"cmd": "half')
    append(day(home, provider="pi"), line("c", "2025-03-01T14:00:00Z", repo="app", cwd="/other"))
    append(home.output / "pi/usage_20250301.jsonl", line("no call"))
    assert shown(home) == ["a", "b", "c", "d"]
    assert shown(home, "-n", "2") == ["c", "d"]
    assert shown(home, "-n", "0") == []
    assert shown(home, "--failed", "-n", "1") == ["b"]
    assert shown(home, "--provider", "pi") == ["c"]
    assert shown(home, "--repo", "app") == ["a", "c"]
    assert shown(home, "--repo", "./app") == ["a"]
    assert "no call in ap so far" in home.run("tail", "--no-follow", "--repo", "ap").stderr


@pytest.mark.parametrize("words", [(), ("--json",)])
def test_no_value_can_steer_the_terminal_or_break_the_line(home, words):
    evil = "a\x1b]0;x\x07\r\n\x9b2J\x7f\u202e\ud83d"
    keys = ("ts", "repo", "tool", "provider", "exit_code")
    append(day(home), line(evil, **dict.fromkeys(keys, evil), tool_status="error"))
    append(day(home), line("odd types", ts=7, tool=["x"], tool_status={"a": 1}, repo=None))
    lines = home.run("tail", "--no-follow", *words).stdout.split("\n")
    assert len(lines) == 3 and all(map(str.isprintable, lines))


def test_half_a_line_waits_even_if_it_is_then_cut(home, follow):
    append(day(home), line("old") + line("slow")[:30])
    news = follow()
    assert news() == []
    append(day(home), line("slow")[30:] + line("torn")[:30])
    assert news() == ["slow"]
    os.truncate(day(home), day(home).stat().st_size - 30)
    append(day(home), line("whole"))
    assert news() == ["whole"]


def test_a_late_record_in_a_file_long_at_rest_is_seen(home, monkeypatch):
    monkeypatch.setattr(following, "THOROUGH_SECONDS", 0.2)
    append(day(home), line("x" * 20_000))
    os.utime(day(home), (0, 0))
    follower = Follower(home.output, PROVIDERS)
    assert not [*follower.poll()]
    append(day(home), line("late"))
    assert [call["cmd"] for call in wait_for(lambda: [*follower.poll()])] == ["late"]


def test_a_rewritten_file_gives_only_what_is_new(home, follow):
    append(day(home), line("a", tool_status="pending") + line("b"))
    news = follow()
    replace(day(home), line("a", exit_code=0) + line("b", exit_code=0) + line("c"))
    assert news() == ["c"]
    replace(day(home), line("a") + line("b"))  # The last call is forgotten.
    assert news() == []
    append(day(home), line("d"))
    assert news() == ["d"]


def test_packing_and_unpacking_a_day_repeats_nothing(home, follow):
    plain, packed = day(home), day(home).with_suffix(".jsonl.gz")
    append(plain, calls := line("a") + line("b"))
    news = follow()
    steps = [
        lambda: packed.write_bytes(gzip.compress(calls)),
        plain.unlink,
        plain.touch,
        lambda: append(plain, calls[:-9]),
        lambda: append(plain, calls[-9:]),
        packed.unlink,
        lambda: (packed.write_bytes(gzip.compress(calls)), plain.unlink()),
    ]
    for step in steps:
        step()
        assert news() == []
    append(plain, line("late"))
    assert news() == ["late"]


def test_exporting_everything_again_repeats_nothing(home, follow):
    codex = home.agent("codex")
    call = codex.begin(session := codex.start(), "slow")
    home.run("--once", "--settle-after", "0")
    news = follow()
    codex.finish(call)
    codex.run(session, "new")
    home.run("--once", "--all")
    assert news() == ["new"]
