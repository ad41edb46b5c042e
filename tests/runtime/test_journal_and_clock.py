import logging
import os
import time

from agentlogd.core.config import Config
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once
from agentlogd.runtime import journal
from agentlogd.runtime.scheduler import Clock


def test_the_log_is_rotated_and_one_event_is_one_line(home, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BYTES", 1000)
    monkeypatch.setattr(logging.getLogger("agentlogd"), "handlers", [])
    journal.start(to_stderr=False)
    for number in range(200):
        journal.info("test", number=number, path='two\nlines "\x1b[31m')

    assert len(list(home.state.iterdir())) == 1 + journal.OLD_FILES
    last_line = (home.state / "agentlogd.log").read_text().splitlines()[-1]
    assert last_line.endswith(r'level=info event=test number=199 path="two\nlines \"\u001b[31m"')


def test_time_asleep_does_not_count_towards_settling(home, monkeypatch):
    codex = home.agent("codex")
    call = codex.begin(codex.start(), "runs across the night")
    real_time, start = time.time, codex.now.timestamp()
    os.utime(call.session.path, (start - 1, start - 1))
    monkeypatch.setattr(time, "time", lambda: real_time() - began + start)
    began = real_time()
    clock = Clock()
    start += 8 * 3600  # The wall clock leaps, and the monotonic one does not.
    config = Config(settle_after=3600)

    export_once(config, ExportOptions(asleep_since=clock.asleep_since))
    assert home.records() == []

    export_once(config, ExportOptions())
    assert [record["tool_status"] for record in home.records()] == ["pending"]
