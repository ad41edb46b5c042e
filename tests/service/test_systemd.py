import os
import shutil
import subprocess

import pytest

from agentlogd.core.paths import shipped_file
from tests.home import wait_for
from tests.service import user_manager as sandbox
from tests.service.installed import QUIET, Installed, write_script

UNIT = ".config/systemd/user/agentlogd.service"
# The real waits would make the test take minutes.
HASTE = "[Service]\nRestartSec=100ms\nWatchdogSec=5\n"
# What a summarizer needs of the unit: memory that is writable and executable, as for a JIT.
JIT = "import mmap; mmap.mmap(-1, 4096, prot=7)"


@pytest.fixture
def installed(home):
    return Installed(home.path / "my 100% $tools", sandbox.PRIVATE_DEPENDENCIES)


@pytest.fixture
def systemd(home, require):
    """A function that starts the manager, once the home is ready."""
    for program in sandbox.PROGRAMS:
        require(program)
    require(met=shutil.which("ip", path="/usr/sbin:/usr/bin:/sbin:/bin"), reason="needs ip")
    is_allowed = os.geteuid() == 0 and subprocess.run(["unshare", "-Cmpnf", "true"]).returncode == 0
    require(met=is_allowed, reason="needs root, to make namespaces for a private systemd")
    require(met=sandbox.cgroup_root(), reason="needs a writable cgroup2 file system")
    umask = os.umask(0o022)  # The service's user must read what the simulated agents write.
    write_script(home.path / f"{UNIT}.d/haste.conf", HASTE).chmod(0o644)
    yield lambda: sandbox.user_manager(home.path)
    os.umask(umask)


def next_pid(manager, old):
    def restarted():
        return manager.show("SubState") == "running" and manager.show("MainPID") not in (old, "0")

    wait_for(restarted, 60)
    return manager.show("MainPID")


@pytest.mark.slow
def test_the_service_exports_survives_a_kill_a_freeze_and_an_upgrade_and_goes(
    home, systemd, installed
):
    (config := home.path / '50%h "of" ${HOME}.toml').write_text(QUIET)
    (elsewhere := home.path / "client %u").mkdir()
    codex = home.agent("codex")
    codex.home = elsewhere
    session = codex.start()
    python = installed.program.with_name("python")
    (home.path / "python").symlink_to(python)
    (home.path / f"{UNIT}.d/jit.conf").write_text(f'[Service]\nExecStartPre=%h/python -c "{JIT}"\n')
    with systemd() as manager:

        def agentlogd(*words):
            root = str(elsewhere / ".codex")
            return manager.run(installed.program, *words, CODEX_HOME=root)

        def exports(command):
            codex.run(session, command)
            wait_for(lambda: command in agentlogd("tail", "--no-follow").stdout)

        done = agentlogd("service", "install", "--config", config)
        pid = manager.show("MainPID")
        assert f"pid {pid}," in done.stdout and "enable-linger" in done.stderr
        assert manager.systemctl("is-enabled", "agentlogd") == "enabled"
        exports("after the install")

        manager.run("sh", "-c", f"kill -KILL {pid}")
        pid = next_pid(manager, pid)
        exports("after the kill")

        manager.run("sh", "-c", f"kill -STOP {pid}")
        pid = next_pid(manager, pid)
        exports("after the freeze")

        installed.upgrade("99.0")
        pid = next_pid(manager, pid)
        assert "version 99.0" in agentlogd("status").stdout

        unit = (home.path / UNIT).read_bytes()
        agentlogd("service", "install", "--config", config)
        assert manager.show("MainPID") != pid and (home.path / UNIT).read_bytes() == unit

        kept = agentlogd("service", "uninstall").stdout
        assert "~/.local/share/agentlogd/logs" in kept and config.name in kept
        assert manager.show("LoadState") == "not-found" and manager.show("MainPID") == "0"
        assert not list((home.path / ".config/systemd").rglob("agentlogd.service"))
        assert "No service is installed" in agentlogd("service", "uninstall").stdout
    assert home.commands() == ["after the freeze", "after the install", "after the kill"]


@pytest.mark.slow
def test_the_unit_works_by_hand_a_stuck_worker_is_restarted_and_a_bad_config_is_not(
    home, systemd, installed
):
    home.configure(QUIET + "stuck_after = '2s'\nsweep_interval = '200ms'")
    home.agent("codex").start()
    shutil.copy(shipped_file("systemd/agentlogd.service"), home.path / UNIT)
    write_script(home.path / ".local/bin/agentlogd", f"#!/bin/sh\nexec '{installed.program}'\n")
    with systemd() as manager:
        manager.systemctl("enable", "--now", "agentlogd")
        pid = manager.show("MainPID")
        obstacle = home.output / ".agentlogd-kept/held-codex.json"
        manager.run("mkfifo", obstacle)  # Reading it blocks for ever.
        next_pid(manager, pid)
        assert "event=stuck" in (home.state / "agentlogd.log").read_text()

        obstacle.unlink()
        home.configure("no_such_key = 1")
        manager.systemctl("restart", "agentlogd", code=1)
        assert (manager.show("ActiveState"), manager.show("ExecMainStatus")) == ("failed", "2")


@pytest.mark.slow
def test_the_shell_may_have_xdg_folders_that_the_manager_does_not_know(home, systemd, installed):
    moved = {f"XDG_{name}_HOME": str(home.path / name) for name in ("CONFIG", "DATA", "STATE")}
    config = write_script(home.path / "CONFIG/agentlogd/config.toml", "output = '/dev/null/x'")
    with systemd() as manager:
        failed = manager.run(installed.program, "service", "install", code=1, **moved)
        assert "does not answer" in failed.stderr and not failed.stdout

        config.write_text(QUIET)
        manager.run(installed.program, "service", "install", **moved)
        assert (home.path / "DATA/agentlogd/logs").is_dir() and not home.data.exists()
        manager.run(installed.program, "service", "uninstall", **moved)
        assert manager.show("MainPID") == "0" and not list(home.path.glob("*/systemd/**/*.service"))


@pytest.mark.parametrize("how", ["by hand", "printed"])
def test_systemd_finds_nothing_wrong_with_the_unit(home, require, how):
    require("systemd-analyze")
    write_script(home.path / ".local/bin/agentlogd", "#!/bin/sh\n")
    unit = home.path / "agentlogd.service"
    home.env["HERMES_HOME"] = '/srv/a "b" 100%'
    printed = home.run("service", "print", "--kind", "systemd", "--config", "a b%.toml").stdout
    template = shipped_file("systemd/agentlogd.service").read_text()
    unit.write_text(printed if how == "printed" else template)
    done = subprocess.run(
        ["systemd-analyze", "--user", "verify", "--recursive-errors=no", unit],
        env=home.env | {"XDG_RUNTIME_DIR": str(home.path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_without_a_user_manager_nothing_is_written(home):
    home.env["PATH"] = str(home.path)
    done = home.run("service", "install", "--kind", "systemd", "--force", code=1)
    assert "systemctl was not found" in done.stderr and "cron" in done.stderr
    assert not (home.path / ".config").exists()
