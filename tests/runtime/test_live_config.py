import pickle
import socket
import subprocess
import sys
import time

import pytest

from agentlogd.core.config import load_config
from agentlogd.runtime.live_config import LiveConfig
from tests.daemon import running
from tests.home import snapshot, wait_for
from tests.runtime.test_daemon import BUSY, sees, wait_for_sweeps

EXCLUSION = "exclude_projects = ['/work/private']\n"


def test_a_new_exclusion_holds_for_the_very_next_session(home):
    home.configure(BUSY)
    codex = home.agent("codex")
    codex.start()
    with running(home) as daemon:
        wait_for_sweeps(home, 0)
        home.configure(BUSY + EXCLUSION)
        codex.run(codex.start("/work/private"), "quokka")
        codex.run(codex.start("/work/open"), "harmless")
        sees(home, "harmless")
        wait_for_sweeps(home, 1)
        assert home.commands() == ["harmless"] and "event=config_changed" in daemon.log()


@pytest.mark.slow
def test_the_output_and_the_port_move_unless_they_are_taken(home):
    home.configure(BUSY + "listen = '127.0.0.1:0'\n")
    codex = home.agent("codex")
    codex.run(codex.start(), "one")
    with running(home, listen=None) as daemon, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        home.configure(BUSY + f"listen = '127.0.0.1:{port}'\noutput = '~/moved'\n")
        wait_for(lambda: "event=config_refused" in daemon.log())
        assert daemon.metric("config_refused") == 1
        assert "cannot listen" in home.run("status", code=1).stdout

        taken.close()
        home.config_file.touch()
        old_output, home.output = home.output, home.path / "moved"
        daemon.wait_until_up()
        sees(home, "one")
        assert daemon.address == f"127.0.0.1:{port}" and daemon.metric("config_refused") == 0
        assert not (old_output / ".agentlogd-kept/daemon.json").exists()
        home.run("--listen", "off", code=75)


@pytest.mark.slow
def test_with_a_broken_config_it_exports_as_before_sends_nothing_and_says_so(home, tmp_path):
    def pushed(word):
        command = ["git", "-C", remote, "log", "--all", "--oneline", f"-S{word}"]
        return subprocess.run(command, capture_output=True, check=True).stdout

    subprocess.run(["git", "init", "-q", "--bare", remote := tmp_path / "remote.git"], check=True)
    home.configure(BUSY + "[archive]\ninterval = '200ms'\nmin_free_disk = '1MB'\n")
    home.run("archive", "init", remote, "--host", "laptop", "--yes")
    good = home.config_file.read_text()
    codex = home.agent("codex")
    codex.run(codex.start(), "earlier")
    with running(home) as daemon:
        wait_for(lambda: pushed("earlier"))
        home.configure("redact_patterns = ['wombat(']\n" + good)
        codex.run(codex.start(), "meanwhile")
        sees(home, "meanwhile")
        wait_for(lambda: daemon.metric("config_refused") == 1)
        wait_for_sweeps(home, 10)
        assert not pushed("meanwhile") and "event=config_refused" in daemon.log()
        said = home.run("status", code=2).stderr
        assert "redact_patterns" in said and "sends nothing off this machine" in said
        assert "sends nothing off this machine" in daemon.get("/")[1]
        assert not any(b"wombat" in data for data in snapshot(home.state).values())

        home.configure(good)
        wait_for(lambda: pushed("meanwhile"))
        assert daemon.metric("config_refused") == 0


def test_a_sync_that_is_under_way_starts_no_git_once_its_config_has_changed(home, tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", remote := tmp_path / "remote.git"], check=True)
    home.configure("[archive]\nmin_free_disk = '1MB'\n")
    home.run("archive", "init", remote, "--host", "laptop", "--yes")
    loaded, before = LiveConfig(home.config_file, load_config).loaded, snapshot(remote)
    home.configure(EXCLUSION + home.config_file.read_text())
    codex = home.agent("codex")
    codex.run(codex.start("/work/private"), "quokka")

    command = [sys.executable, "-m", "agentlogd.runtime.task_process"]
    done = subprocess.run(command, input=pickle.dumps(("archive", loaded)), env=home.env)
    assert done.returncode == 75 and snapshot(remote) == before


@pytest.mark.parametrize("lose", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_a_config_that_is_gone_or_empty_lifts_no_exclusion(home, lose):
    home.configure(EXCLUSION)
    live = LiveConfig(home.config_file, load_config)
    lose(home.config_file)
    assert live.refresh(pytest.fail) and not live.has_news()
    assert live.config.exclude_projects and "gone or empty" in live.refusal.problem


def test_a_config_caught_in_mid_save_is_not_taken_up(home, monkeypatch):
    live = LiveConfig(home.config_file, load_config)
    home.configure(BUSY)
    monkeypatch.setattr(time, "sleep", lambda _: home.configure(BUSY + EXCLUSION))
    assert not live.refresh(pytest.fail) and live.has_news()
