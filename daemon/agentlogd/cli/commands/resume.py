"""`agentlogd resume`: hand the terminal to the agent, on one of its sessions."""

import os
import shlex
import shutil
import signal
from typing import Any, NoReturn

import click

from agentlogd.cli.output import print_json, say, warn
from agentlogd.cli.querying import query_options, querying
from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.text import one_line
from agentlogd.history import Session


@click.command()
@click.argument("prefix", metavar="SESSION")
@query_options
@click.pass_obj
def command(users_umask: int | None, /, prefix: str, as_json: bool, **given: Any) -> None:
    """Start a session's agent on it, in the folder where it began.

    SESSION is its id, enough of the beginning to tell it from the others, or `last`.
    With --json, the command is printed and not run.
    """
    with querying(**given) as (history, wanted):
        session = history.find(prefix, wanted)
    words = _command_of(session)
    folder = session.resume_folder()
    if as_json:
        about = {"provider": session.provider, "session_id": session.session_id}
        print_json(about | {"cwd": folder, "command": words})
        return
    # Before the move, so that a relative entry of PATH cannot find one in the session's folder.
    if (program := shutil.which(words[0])) is None:
        raise AgentlogdError(f"{words[0]} is not on the PATH", "Install it, or add its folder.")
    program = os.path.abspath(program)
    if session.cwd and folder != session.cwd:
        instead = paths.abbreviated(folder) if folder else "the current folder"
        warn(f"{paths.abbreviated(session.cwd)} is gone, so {words[0]} starts in {instead}.")
    say(f"{shlex.join(words)}  # {one_line(session.title, 60)}".removesuffix("  # "))
    _become(program, words, folder, users_umask)


def _command_of(session: Session) -> list[str]:
    name = one_line(session.session_id, 80)
    if (words := session.resume_command()) is None:
        parent = one_line(session.parent_session_id or "", 80)
        next_step = f"Resume its parent, {parent}." if parent else "Read it with `agentlogd show`."
        raise AgentlogdError(f"{session.provider} cannot resume {name}", next_step)
    if session.elsewhere:
        problem = f"{name} is a session of {session.host}, and only the archive has it"
        raise AgentlogdError(problem, f"Run: {session.resume_line()}")
    return words


def _become(program: str, words: list[str], folder: str | None, umask: int | None) -> NoReturn:
    """The agent starts as it would from a shell, without what this process has set for itself."""
    if folder:
        os.chdir(folder)
        os.environ["PWD"] = folder
    if umask is not None:
        os.umask(umask)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, words)
