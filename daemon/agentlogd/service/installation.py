"""Installing and removing the service. Its command and environment are taken from this run."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import agentlogd
from agentlogd.core import paths
from agentlogd.core.config import Config, Overrides
from agentlogd.core.config_layers import variable_layers
from agentlogd.core.errors import AgentlogdError, LockedError, UsageError
from agentlogd.core.processes import own_module_command
from agentlogd.core.storage import write_file
from agentlogd.log.running_daemon import RunningDaemon, ask_daemon, running_daemon
from agentlogd.service.managers import Definition, Manager
from agentlogd_exporters import PROVIDERS, load_agent

START_SECONDS = 30.0
STOP_SECONDS = 20.0
PAUSE_SECONDS = 0.1
# launchd refuses a file that others may write, and systemd warns of one that they cannot read.
SERVICE_FILE_MODE = 0o644

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/var/folders")
CACHE_FOLDERS = ("~/.cache", "~/Library/Caches")
CACHE_VARIABLES = ("XDG_CACHE_HOME", "UV_CACHE_DIR")
# Where uvx, `pipx run`, tox and nox make environments, wherever their own folders are.
THROWAWAY_NAMES = {"archive-v0", "environments-v2", "builds-v0", ".cache", ".tox", ".nox"}


def install(manager: Manager, definition: Definition, config: Config) -> RunningDaemon:
    """Write the service's file, and return its daemon once that answers."""
    content = manager.render(definition)
    manager.require_session()
    before = running_daemon(config.output)
    if before and before.manager != manager.kind:
        raise LockedError(
            f"a daemon that is not the service is running, with pid {before.pid}",
            "Stop it, then install again.",
        )
    write_file(manager.file(), content, mode=SERVICE_FILE_MODE)
    manager.start()
    deadline = time.monotonic() + START_SECONDS
    while not manager.has_failed() and time.monotonic() < deadline:
        daemon = running_daemon(config.output)
        if daemon and daemon != before and ask_daemon(daemon) == "running":
            return daemon
        time.sleep(PAUSE_SECONDS)
    raise _start_failure(manager)


def _start_failure(manager: Manager) -> AgentlogdError:
    problem = f"the service is installed at {manager.file()}, but its daemon does not answer"
    lines = manager.last_output().splitlines()
    if said := [line for line in lines if line.startswith("agentlogd: ")]:
        next_step = f"It said: {said[-1].removeprefix('agentlogd: ')}"
    else:
        next_step = f"See `{manager.log_command}`, or run `agentlogd` here to see why."
    return AgentlogdError(problem, f"{next_step} Then install again, or uninstall.")


def check_archive(
    config: Config, daemon: RunningDaemon, check_remote: Callable[[Config], object]
) -> None:
    """Raises AgentlogdError unless the archive's remote answers in the daemon's environment."""
    try:
        environment = psutil.Process(daemon.pid).environ()
    except psutil.Error:
        raise AgentlogdError(
            "cannot read the service's environment, so the archive's remote was not checked",
            "See the result of its first sync in `agentlogd status`.",
        ) from None
    try:
        with _environment(environment):
            check_remote(config)
    except AgentlogdError as error:
        next_step = error.next_step
        with suppress(AgentlogdError):
            check_remote(config)
            next_step = (
                "This shell can, so the service lacks something of it, most often the ssh agent."
                " Give the remote a key of its own in ~/.ssh/config, or see docs/guides/service.md."
            )
        raise AgentlogdError(f"the service runs, but {error.problem}", next_step) from None


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    own = os.environ.copy()
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(own)


def uninstall(manager: Manager, config: Config) -> Path | None:
    """Stop the service and delete its file, which is returned. None if there was none."""
    path = manager.file()
    if not path.exists():
        return None
    manager.require_session()
    manager.remove()
    deadline = time.monotonic() + STOP_SECONDS
    while (daemon := running_daemon(config.output)) and daemon.manager == manager.kind:
        if time.monotonic() > deadline:
            problem = f"{path} was removed, but the daemon with pid {daemon.pid} still runs"
            raise AgentlogdError(problem, f"See `{manager.log_command}`, and end it.")
        time.sleep(PAUSE_SECONDS)
    return path


def kept_data(config: Config, config_file: Path | None) -> dict[str, Path]:
    """All that agentlogd has stored, by what it is."""
    places = {
        "log of calls": config.output,
        "search index, heartbeat": paths.data_folder(),
        "archive clone": config.archive.path,
        "daemon's log, task results": paths.state_folder(),
        "config": config_file or paths.config_file(),
    }
    return {name: path for name, path in places.items() if path.exists()}


def current_definition(overrides: Overrides) -> Definition:
    command = [*_program(), *overrides.words]
    variables = {"PATH": _search_path(), **_locations()}
    for text in (*command, *variables.values()):
        if any(character < " " or "\ud800" <= character <= "\udfff" for character in text):
            raise UsageError(
                f"a service file cannot hold {text!r}, which is not plain text",
                "Rename it, or unset the variable that names it.",
            )
    return Definition(command, variables)


def throwaway_part(definition: Definition) -> str | None:
    """The part of this installation that a clean-up or a reboot would take away, if any."""
    program = definition.command[0]
    parts = (program, os.path.realpath(program), sys.prefix, os.path.dirname(agentlogd.__file__))
    return next(filter(_is_throwaway, parts), None)


def _program() -> list[str]:
    """Links are kept: the one in ~/.local/bin outlives the environment that an upgrade replaces."""
    program = paths.absolute(sys.argv[0])
    if program.suffix != ".py" and program.is_file() and os.access(program, os.X_OK):
        return [str(program)]
    return own_module_command("agentlogd")


def _locations() -> dict[str, str]:
    """The variables that move agentlogd's files or an agent's, and those that are config."""
    found = {name: os.environ[name] for name in variable_layers(Config)}
    for provider in PROVIDERS:
        for name in load_agent(provider).variables:
            if name not in paths.XDG_VARIABLES and (value := os.environ.get(name, "").strip()):
                found[name] = str(paths.absolute(value))
    for name in (*paths.XDG_VARIABLES, paths.SYSTEM_CONFIG_VARIABLE):
        if os.path.isabs(value := os.environ.get(name, "")):
            found[name] = value
    return found


def _search_path() -> str:
    """This shell's PATH, since git's helpers and the summarizer are found on it too."""
    git_folder = os.path.dirname(shutil.which("git") or "")
    lasting = [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder) and (folder == git_folder or not _is_throwaway(folder))
    ]
    return os.pathsep.join(dict.fromkeys([*lasting, *SYSTEM_PATH]))


def _is_throwaway(name: str) -> bool:
    # The last part is not followed, as it may be a link to an interpreter.
    path = Path(os.path.realpath(os.path.dirname(name)), os.path.basename(name))
    home = Path.home().resolve()
    named = (os.environ.get(variable, "") for variable in CACHE_VARIABLES)
    folders = (*TEMPORARY_FOLDERS, tempfile.gettempdir(), *CACHE_FOLDERS, *filter(None, named))
    roots = [paths.absolute(folder).resolve() for folder in folders]
    if path.is_relative_to(home):
        # Wherever the home itself lies, what is in it lasts as long as the service's file does.
        roots = [root for root in roots if not home.is_relative_to(root)]
        parts = path.relative_to(home).parts
    else:
        parts = path.parts
    return any(map(path.is_relative_to, roots)) or not THROWAWAY_NAMES.isdisjoint(parts)
