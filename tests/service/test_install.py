"""Installing under a stand-in launchctl, and what is the same for both managers."""

import os
import plistlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agentlogd.core.paths import shipped_file
from agentlogd.log.running_daemon import running_daemon
from agentlogd.service import Overrides, ServiceState, service_state
from agentlogd.service.managers import MANAGERS
from tests.daemon import running
from tests.home import PROGRAM, wait_for
from tests.service.installed import QUIET, Installed, write_script

PLIST = "Library/LaunchAgents/local.agentlogd.plist"
DOMAIN = f"gui/{os.getuid()}"
INSTALL = ("service", "install", "--kind", "launchd", "--force")
UNINSTALL = ("service", "uninstall", "--kind", "launchd")


@pytest.fixture
def launchctl(home):
    stand_in = Path(__file__).with_name("launchctl.py")
    script = f"#!/bin/sh\nexec '{sys.executable}' '{stand_in}' \"$@\"\n"
    program = write_script(home.path / "bin/launchctl", script)
    home.env["PATH"] = f"{program.parent}:{home.env['PATH']}"
    home.configure(QUIET)

    def run(*words):
        return subprocess.run([program, *words], env=home.env).returncode

    yield run
    run("bootout", f"{DOMAIN}/local.agentlogd")


def printed_job(home, *words):
    return plistlib.loads(home.run("service", "print", "--kind", "launchd", *words).stdout.encode())


def test_install_is_repeatable_and_uninstall_keeps_the_data(home, launchctl):
    codex = home.agent("codex")
    codex.run(codex.start(), "exported by the service")
    assert service_state() is None

    first = home.json(*INSTALL)["daemon"]["pid"]
    assert running_daemon(home.output).pid == first
    assert (home.path / "launchctl.calls").read_text().splitlines()[-2:] == [
        f"enable {DOMAIN}/local.agentlogd",
        f"bootstrap {DOMAIN} {home.path / PLIST}",
    ]
    assert service_state() == ServiceState("launchd", home.path / PLIST, Overrides())
    wait_for(lambda: home.json("status")["providers"]["codex"]["calls"])
    assert home.json(*INSTALL)["daemon"]["pid"] == running_daemon(home.output).pid != first
    assert (home.state / "launchd.log").read_bytes() == b""

    home.configure("a config that is broken by now")
    assert str(home.output) in home.json(*UNINSTALL)["kept"].values()
    assert service_state() is None and running_daemon(home.output) is None
    assert home.commands() == ["exported by the service"]


@pytest.mark.slow
def test_commands_with_no_options_look_where_the_service_works(home, launchctl):
    codex, output = home.agent("codex"), home.path / "my log"
    codex.run(codex.start(), "exported elsewhere")
    home.run(*INSTALL, "--output", output)
    wait_for(lambda: "exported elsewhere" in home.run("tail", "--no-follow").stdout)
    assert home.json("status")["service"]["overrides"]["output"] == str(output)

    launchctl("bootout", f"{DOMAIN}/local.agentlogd")
    wait_for(lambda: not running_daemon(output))
    again = f"agentlogd service install --output '{output}'"
    assert again in home.run("status", code=1).stdout
    assert again in home.run(*INSTALL, "--output", other := home.path / "other").stderr
    assert home.json(*UNINSTALL)["kept"]["log of calls"] == str(other)


@pytest.mark.parametrize(
    ("kind", "content", "config"),
    [
        ("systemd", "ExecStart=%h/bin/agentlogd \\\n  --config=%h/my.toml\n", "my.toml"),
        ("systemd", "ExecStart=/bin/agentlogd --config my.toml\r\n", "my.toml"),
        ("systemd", 'ExecStart=/bin/agentlogd --config "cut off', None),
        ("launchd", "<plist><dict><key>cut off", None),
        ("launchd", "<plist><array/></plist>", None),
    ],
)
def test_a_file_that_was_edited_by_hand_is_read_as_far_as_it_can_be(home, kind, content, config):
    write_script(MANAGERS[kind].file(), content)
    assert service_state().overrides == Overrides(config and home.path / config)


@pytest.mark.slow
def test_the_plist_works_by_hand_and_a_stuck_daemon_makes_way(home, launchctl):
    home.configure(QUIET + "stuck_after = '1s'\nsweep_interval = '200ms'")
    home.agent("codex").start()
    write_script(home.path / ".local/bin/agentlogd", f"#!/bin/sh\nexec '{PROGRAM}'\n")
    assert launchctl("bootstrap", DOMAIN, shipped_file("launchd/local.agentlogd.plist")) == 0
    assert wait_for(lambda: running_daemon(home.output)).manager == "launchd"
    os.mkfifo(home.output / ".agentlogd-kept/held-codex.json")  # Reading it blocks for ever.
    wait_for(lambda: "reason=stuck" in (home.state / "agentlogd.log").read_text())


@pytest.mark.slow
def test_a_daemon_that_cannot_start_is_no_success_and_its_reason_is_given(home, launchctl):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        home.configure(f"listen = '127.0.0.1:{taken.getsockname()[1]}'")
        done = home.run(*INSTALL, code=1)
    assert "cannot listen on" in done.stderr and not done.stdout
    assert "installed, but no daemon is running" in home.run("status", code=1).stdout


def test_a_bad_config_and_a_daemon_started_by_hand_are_refused_first(home, launchctl):
    with running(home) as daemon:
        assert f"pid {daemon.process.pid}" in home.run(*INSTALL, code=75).stderr
    home.configure("no_such_key = 1")
    assert "no_such_key" in home.run(*INSTALL, code=2).stderr
    assert service_state() is None


@pytest.mark.slow
def test_the_remote_is_checked_without_the_ssh_agent_of_the_shell(home, launchctl, require):
    require("git")
    subprocess.run(["git", "init", "-q", "--bare", home.path / "remote.git"], check=True)
    ssh = write_script(
        home.path / "bin/stand-in-ssh",
        '#!/bin/sh\n[ -n "$SSH_AUTH_SOCK" ] || [ -e ~/key ] ||'
        ' { echo "Permission denied (publickey)." >&2; exit 255; }\nexec sh -c "$2"\n',
    )
    (home.path / ".gitconfig").write_text(f"[core]\nsshCommand={ssh.name}\n[ssh]\nvariant=simple\n")
    home.configure(f"{QUIET}host = 'mac'\narchive.remote = 'vault:{home.path}/remote.git'")
    home.env["SSH_AUTH_SOCK"] = str(home.path / "agent")

    refusal = home.run(*INSTALL, code=1).stderr
    assert "Permission denied" in refusal and "ssh agent" in refusal
    (home.path / "key").touch()
    assert "can reach the archive's remote" in home.run(*INSTALL).stderr


@pytest.mark.parametrize("folder", ["home/.cache/uv/archive-v0/x1", "home/app/.tox/py", "scratch"])
def test_a_throwaway_environment_is_refused(home, launchctl, folder):
    program = Installed(home.path.parent / folder).program
    environment = home.env | {"TMPDIR": str(home.path.parent)}
    done = subprocess.run([program, *INSTALL[:-1]], env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "pipx install" in done.stderr
    assert service_state() is None


def test_locations_are_carried_over_and_secrets_are_not(home):
    home.env |= {
        "PATH": f"relative::/tmp/gone/bin:/opt/node/bin:/opt/node/bin:{home.path}/.cache/x/bin",
        "XDG_DATA_HOME": "/data/<a> & b",
        "XDG_STATE_HOME": "ignored/if/relative",
        "CODEX_HOME": "clients/codex",
        "HERMES_HOME": "~/hermes",
        "CLAUDE_CONFIG_DIR": "",
        "ANTHROPIC_API_KEY": "a secret",
    }
    job = printed_job(home, "--config", "my.toml")
    assert job["ProgramArguments"] == [PROGRAM, "--config", f"{home.path}/my.toml"]
    assert job["EnvironmentVariables"] == {
        "AGENTLOGD_SERVICE": "launchd",
        "AGENTLOGD_SYSTEM_CONFIG": str(home.system_config_file),
        "PATH": "/opt/node/bin:/usr/local/bin:/usr/bin:/bin",
        "XDG_DATA_HOME": "/data/<a> & b",
        "CODEX_HOME": f"{home.path}/clients/codex",
        "HERMES_HOME": f"{home.path}/hermes",
    }
    assert job["KeepAlive"] is True and job["Umask"] == 0o077


@pytest.mark.parametrize("kind", ["systemd", "launchd"])
def test_a_path_cannot_add_a_line_to_the_file(home, kind):
    home.env["CODEX_HOME"] = "/a\nNice=0"
    done = home.run("service", "print", "--kind", kind, code=2)
    assert "not plain text" in done.stderr and not done.stdout
