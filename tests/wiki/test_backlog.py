"""The warning and the figures on sessions that wait for the wiki."""

import time

import pytest

from agentlogd import wiki
from agentlogd.core.config import HOUR, load_config

NO_BACKLOG = {"wiki_backlog_sessions": 0, "wiki_backlog_oldest_timestamp_seconds": 0}


def backlog(figures):
    return {name: figures[name] for name in NO_BACKLOG}


def test_sync_warns_once_a_session_has_waited_48_hours(server, monkeypatch):
    def sync_after(hours):
        monkeypatch.setattr(time, "time", lambda: started + hours * HOUR)
        return wiki.sync_archive(load_config())

    session = server.chat("An old session, archived only now")
    started = time.time()
    assert not sync_after(0).warnings
    assert not sync_after(47).warnings
    result = sync_after(49)
    assert result.exit_code == 0
    assert [warning[:25] for warning in result.warnings] == ["1 session has waited 48 h"]
    assert [*backlog(result.figures).values()] == [1, started]

    assert backlog(wiki.scheduled_ingest(load_config()).figures) == NO_BACKLOG
    server.claude.say(session, "More", "Done.")
    result = sync_after(50)
    assert not result.warnings
    assert [*backlog(result.figures).values()] == [1, started + 50 * HOUR]


@pytest.mark.slow
def test_full_clones_keep_watch_and_sparse_ones_do_not(server, join):
    laptop, work = join("laptop"), join("work", "--sparse")
    work.chat("Hello")
    assert backlog(work.sync()["figures"]) == NO_BACKLOG
    assert laptop.sync()["figures"]["wiki_backlog_sessions"] == 1
    server.ingest()
    assert backlog(laptop.sync()["figures"]) == NO_BACKLOG
    assert backlog(work.sync()["figures"]) == NO_BACKLOG
    assert not work.wiki.exists()


@pytest.mark.slow
def test_nothing_waits_without_an_ingest_host(join):
    laptop = join("laptop")
    laptop.chat("Hello")
    assert backlog(laptop.sync()["figures"]) == NO_BACKLOG


@pytest.mark.slow
def test_other_privacy_settings_make_no_backlog(join):
    server = join("server", "--ingest", config='exclude_projects = ["/work/client"]')
    laptop = join("laptop")
    desk = join("desk", config='redact_patterns = ["Hello"]')
    laptop.chat("Hello")
    laptop.chat("For the client", cwd="/work/client")
    laptop.sync()
    assert server.ingest()["added"] == 1
    assert backlog(desk.sync()["figures"]) == NO_BACKLOG


@pytest.mark.slow
def test_new_sessions_are_counted_with_the_index_off(server, join):
    laptop = join("laptop", config="[index]\nenabled = false")
    laptop.chat("Hello")
    assert laptop.sync()["figures"]["wiki_backlog_sessions"] == 1
    server.ingest()
    assert backlog(laptop.sync()["figures"]) == NO_BACKLOG
