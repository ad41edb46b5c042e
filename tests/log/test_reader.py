import gzip
import json
import os
import random
import time
from collections import Counter

import psutil
import pytest

from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd.log import files, following, reader
from agentlogd.log.following import Follower
from agentlogd.log.reader import LogCursor, LogReader
from agentlogd.log.record import CallRecord, UsageRecord
from tests.marks import slow_but_first


def line(number, status="pending", **more):
    record = {"v": 1, "id": f"{number:032x}", "hook": "post", "tool_status": status} | more
    return json.dumps(record).encode() + b"\n"


def append(path, data):
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(data)


def records(output, cursor=None):
    return [record for batch in LogReader(output, cursor) for record in batch.records()]


class ChangingDay:
    """Does to a day what the export, `--all`, `forget`, gzip and the user do."""

    def __init__(self, plain, rng):
        self.plain, self.packed, self.rng = plain, plain.with_suffix(".jsonl.gz"), rng
        self.statuses = {}
        self.was_rewritten = False

    def add(self, numbers):
        for number in numbers:
            self.statuses[number] = "pending"
            append(self.plain, (text := line(number))[: (cut := self.rng.randrange(len(text)))])
            if self.rng.random() < 0.2:
                yield
            append(self.plain, text[cut:])

    def pack(self):
        if self.plain.exists() and not self.packed.exists():
            yield from self._copy(gzip.compress(self.plain.read_bytes()), self.plain, self.packed)

    def unpack(self):
        if self.packed.exists() and not self.plain.exists():
            yield from self._copy(
                gzip.decompress(self.packed.read_bytes()), self.packed, self.plain
            )

    def _copy(self, data, source, target):
        for part in (data[: (cut := self.rng.randrange(len(data) + 1))], data[cut:]):
            append(target, part)
            yield
        source.unlink()

    def correct(self):
        """The line keeps its length, and after two swaps the file may have its inode back."""
        if pending := [number for number, status in self.statuses.items() if status == "pending"]:
            self.statuses[number := self.rng.choice(pending)] = "success"
            self._rewrite(line(number), line(number, "success"))
            self._rewrite(b"", b"")
        yield

    def forget(self):
        if self.statuses:
            number = self.rng.choice([*self.statuses])
            self._rewrite(line(number, self.statuses.pop(number)), b"")
        yield

    def _rewrite(self, old, new):
        self.was_rewritten = True
        for path in filter(os.path.exists, (self.packed, self.plain)):
            files.rewrite_file(path, lambda text: new if text == old else text)

    def delete(self):
        self.statuses, self.was_rewritten = {}, True
        self.plain.unlink(missing_ok=True)
        self.packed.unlink(missing_ok=True)
        yield


def changes(days, rng, kinds):
    """Pauses wherever another process could look at the files."""
    for step in range(40):
        day, kind = rng.choice(days), rng.choice(kinds)
        numbers = range(step * 10 + 1, step * 10 + rng.randint(2, 6))
        yield from day.add(numbers) if kind == "add" else getattr(day, kind)()
        yield


@pytest.fixture
def days(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 200)
    monkeypatch.setattr(following, "THOROUGH_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    names = ("codex/session_20250301", "codex/session_20250302", "pi/session_20250301")
    return lambda rng: [ChangingDay(tmp_path / f"{name}.jsonl", rng) for name in names]


EVERY_CHANGE = ["add"] * 4 + ["pack", "unpack"] * 2 + ["correct", "forget", "delete"]


@pytest.mark.parametrize("seed", slow_but_first(range(60), 10))
def test_a_saved_cursor_skips_nothing_and_repeats_only_rewritten_days(tmp_path, days, seed):
    rng = random.Random(seed)
    log, saved, latest, times = days(rng), LogCursor().to_json(), {}, Counter()

    def read(most):
        nonlocal saved
        batches = LogReader(tmp_path, LogCursor.from_json(saved))
        for _, batch in zip(range(most), batches, strict=False):
            assert len(batch.text) < 600
            for record in batch.records():
                latest[int(record.id, 16)] = record.tool_status
                times[int(record.id, 16)] += 1
            saved = batch.cursor.to_json()

    for _ in changes(log, rng, EVERY_CHANGE if seed % 2 else EVERY_CHANGE[:8]):
        read(rng.choice([0, 0, 1, 2, 99]))
    read(999)
    for day in log:
        assert day.statuses.items() <= latest.items()
        assert day.was_rewritten or all(times[number] == 1 for number in day.statuses)
    assert records(tmp_path, cursor := LogCursor.from_json(saved)) == []
    assert len(cursor.days) <= sum(day.plain.exists() or day.packed.exists() for day in log)


@pytest.mark.parametrize("seed", slow_but_first(range(30), 10))
def test_a_follower_gives_each_new_call_once(tmp_path, days, seed):
    rng = random.Random(seed)
    log = days(rng)
    list(changes(log, rng, EVERY_CHANGE))
    old = {number for day in log for number in day.statuses}
    follower, shown = Follower(tmp_path, ["codex", "pi"]), []
    for step in range(40):
        day, kind = rng.choice(log), rng.choice(EVERY_CHANGE)
        for _ in day.add([1000 + step]) if kind == "add" else getattr(day, kind)():
            shown += [int(call["id"], 16) for call in follower.poll()]
        shown += [int(call["id"], 16) for call in follower.poll()]
        assert kind != "add" or shown[-1] == 1000 + step
    assert len(shown) == len(set(shown)) and not old & set(shown)


def test_a_day_at_rest_is_not_read_again_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CLOCK_TICK_SECONDS", 0)
    append(path := tmp_path / "pi/session_20250301.jsonl", line(1))
    cursor = [*LogReader(tmp_path)][-1].cursor
    assert [*LogReader(tmp_path, cursor)] == []
    append(path, line(2))
    assert LogReader(tmp_path, cursor).unread_bytes == len(line(2))
    path.write_bytes(line(1, "error"))
    assert [batch.starts_over for batch in LogReader(tmp_path, cursor) if batch.text] == [True]


def test_odd_and_old_lines_are_typed_and_damaged_ones_passed_over(tmp_path):
    old = b'{"hook":"pre","tool":"Bash","cmd":"ls","file":null,"tool_status":null}\n'
    odd = b"\xef\xbb\xbf" + line(1, cmd=7, exit_code=3).replace(b"\n", b"\r\n")
    append(tmp_path / "claude/session_20250301.jsonl", odd + b"\n{}\n[1]\n\xff{\n" + old)
    append(tmp_path / "claude/usage_20250301.jsonl", b'{"v":1,"id":"a","input":5}\n' + line(2))
    assert records(tmp_path) == [
        CallRecord(1, f"{1:032x}", "", "post", "", "", "pending", 3, provider="claude"),
        CallRecord(hook="pre", tool="Bash", cmd="ls", provider="claude"),
        UsageRecord(1, "a", "", 5, 0, 0, 0, 0, provider="claude"),
    ]


def test_a_damaged_day_is_reported_and_waited_for_while_the_others_are_read(tmp_path):
    packed = tmp_path / "pi/session_20250301.jsonl.gz"
    append(packed, gzip.compress(line(1)) + (rest := gzip.compress(line(2)))[:12])
    append(tmp_path / "pi/session_20250302.jsonl", line(3))
    with pytest.raises(OSError, match="damaged"):
        records(tmp_path)
    errors = []
    batches = [*LogReader(tmp_path, on_error=errors.append)]
    assert b"".join(batch.text for batch in batches) == line(1) + line(3)
    assert [error.filename for error in errors] == [str(packed)]
    append(packed, rest[12:])
    assert [record.id[-1] for record in records(tmp_path, batches[-1].cursor)] == ["2"]


def test_a_newer_record_and_a_newer_or_damaged_cursor_are_refused(tmp_path):
    append(tmp_path / "pi/session_20250301.jsonl", line(1, v=2))
    with pytest.raises(NewerFormatError):
        records(tmp_path)
    with pytest.raises(NewerFormatError):
        LogCursor.from_json('{"v": 2, "days": []}')
    for text in ("", "{}", '{"v": 1, "days": {"a": 7}}'):
        with pytest.raises(AgentlogdError, match="damaged"):
            LogCursor.from_json(text)


@pytest.mark.parametrize("change", ["none", "correct", "forget", "pack", "overwrite"])
def test_a_long_day_that_has_only_grown_is_not_read_again(tmp_path, change):
    day = ChangingDay(tmp_path / "codex/session_20250301.jsonl", random.Random(1))
    day.statuses = dict.fromkeys(range(20_000), "pending")
    append(day.plain, b"".join(map(line, day.statuses)))
    time.sleep(2 * reader.CLOCK_TICK_SECONDS)
    *_, last = LogReader(tmp_path)
    if change == "overwrite":  # In place, as `>` does.
        day.plain.write_bytes(day.plain.read_bytes().replace(line(5), b""))
    elif change != "none":
        list(getattr(day, change)())
    append(day.plain, line(20_000) + line(20_001))
    time.sleep(2 * reader.CLOCK_TICK_SECONDS)

    counters = getattr(psutil.Process(), "io_counters", None)  # macOS has none.
    before = counters and counters().read_chars
    found = records(tmp_path, LogCursor.from_json(last.cursor.to_json()))
    assert len(found) == {"none": 2, "pack": 2, "correct": 20_002}.get(change, 20_001)
    assert not counters or change != "none" or counters().read_chars - before < 50_000


def test_a_cursor_whose_end_lies_before_the_day_begins_gives_the_day_again(tmp_path):
    append(tmp_path / "codex/session_20250301.jsonl", line(1) + line(2))
    cursor = LogCursor({"codex/session_20250301": reader.DayPosition(10, 1, None, (4096, 1))})
    assert len(records(tmp_path, cursor)) == 2
