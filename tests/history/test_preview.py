"""A long import has sessions to show before its end."""

import pytest

from agentlogd.core.config import load_config
from agentlogd.history import open_history, update_index, writer


@pytest.mark.slow
def test_sessions_are_listed_while_others_are_read_and_end_up_whole(home, monkeypatch):
    agent = home.agent("claude")
    for number in range(3):
        agent.say(session := agent.start(), f"Task {number}", "Done.")
        agent.run(session, "make", 2)
    home.run("--once")
    monkeypatch.setattr(writer, "COMMIT_SECONDS", -1)
    config, early = load_config(), set()

    def look(done, total):
        if done <= 0.75 * total:  # The sources are still being read.
            with open_history(config) as history:
                early.update(session.title for session in history.sessions())

    update_index(config, progress=look)
    assert "Task 0" in early
    previewed = home.json("sessions", "--no-sync"), home.json("usage", "--no-sync")
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 1000)
    for file in home.data.glob("history.db*"):
        file.unlink()
    assert previewed == (home.json("sessions"), home.json("usage"))
