"""The command and the environment of the service, taken from those of this run."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import agentlogd
from agentlogd.core import paths
from agentlogd.core.errors import UsageError
from agentlogd.core.processes import own_module_command
from agentlogd.service.managers.base import Definition
from agentlogd.service.overrides import Overrides
from agentlogd_exporters import PROVIDERS, load_agent

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/var/folders")
CACHE_FOLDERS = ("~/.cache", "~/Library/Caches")
CACHE_VARIABLES = ("XDG_CACHE_HOME", "UV_CACHE_DIR")
# Where uvx, `pipx run`, tox and nox make environments, wherever their own folders are.
THROWAWAY_NAMES = {"archive-v0", "environments-v2", "builds-v0", ".cache", ".tox", ".nox"}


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
    """The variables that move agentlogd's files or an agent's."""
    found = {}
    for provider in PROVIDERS:
        for name in load_agent(provider).variables:
            if name not in paths.XDG_VARIABLES and (value := os.environ.get(name, "").strip()):
                found[name] = str(paths.absolute(value))
    for name in paths.XDG_VARIABLES:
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
