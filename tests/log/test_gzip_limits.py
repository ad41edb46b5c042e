import gzip

import pytest

from agentlogd.log import files
from agentlogd.log.files import OversizedGzipError, read_lines
from tests.agents.base import append
from tests.history.asking import chat
from tests.in_process import InProcessHome

MIB = 1 << 20
NAME = "session_20200101.jsonl.gz"


def expanding_to_gigabytes(unit):
    return gzip.compress(unit * (MIB // len(unit))) * 2048


@pytest.mark.parametrize("unit", [b"x", b"\n", b'{"hook":"post","cmd":"%s"}\n' % (b"x" * 900)])
def test_a_long_line_many_lines_and_much_text_are_refused_early(tmp_path, unit):
    (path := tmp_path / NAME).write_bytes(expanding_to_gigabytes(unit))
    size = 0
    with pytest.raises(OversizedGzipError):
        for line in read_lines(path, strict=True):
            size += len(line)
    assert size <= 32 * MIB


def test_a_real_day_of_any_size_is_within_the_limits(home, monkeypatch):
    chat(home.agent("claude"), "go", commands=["ls"] * 300)
    InProcessHome(home).run("--once")
    text = b"".join(day.read_bytes() for day in home.output.glob("claude/session_*"))
    (path := home.path / NAME).write_bytes(gzip.compress(text))
    monkeypatch.setattr(files, "GZIP_BYTES_AT_ANY_RATIO", 0)
    monkeypatch.setattr(files, "GZIP_LINES_AT_ANY_RATIO", 0)
    assert len([*read_lines(path, strict=True)]) == 300


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    ["--once", "--once --all", "index", "tail --no-follow", "doctor", "audit --repo .", "forget"],
)
def test_every_command_that_reads_the_log_names_such_a_day(home, words):
    home = InProcessHome(home)
    (home.path / ".git/HEAD").mkdir(parents=True)
    session = chat(home.agent("claude"), "go", commands=["ls"], cwd=str(home.path))
    home.run("--once")
    append(home.output / "claude" / NAME, expanding_to_gigabytes(b"x"))
    more = ["--session", session.id, "--yes"] if words == "forget" else []
    done = home.run(*words.split(), *more, code=None)
    said = " ".join((done.stdout + done.stderr).split())
    assert NAME in said and "expands to a line" in said
