"""`agentlogd tail`: tool calls as they happen."""

import json
import os
import select
import shutil
import stat
import sys
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import click
from rich.cells import cell_len

from agentlogd.cli import options
from agentlogd.cli.call_line import SUBJECT_KEYS, call_subject, outcome_in_brief
from agentlogd.cli.options import overrides_in_force
from agentlogd.cli.output import say, warn
from agentlogd.cli.styled import is_narrow, local_time, on_terminal
from agentlogd.core import paths, projects
from agentlogd.core.errors import explain
from agentlogd.core.text import one_line
from agentlogd.log.folder import LogFolder
from agentlogd.log.following import Follower
from agentlogd.log.record import RawRecord
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.privacy.verdict import Privacy, Selection
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.events import Origin
from agentlogd_exporters.session_ids import short_id

POLL_MILLISECONDS = 200
NAME_WIDTH = 14
NARROW_NAME_WIDTH = 10
LONGEST_SUBJECT = 2000
SHORTEST_SUBJECT = 10
LONGEST_ID = 80
REMEMBERED_SCRIPTS = 256
COLOURS = {"success": "green", "error": "red"}
# The tool is not among them: one long name would take the room of every later command.
LEAST_WIDTHS = {"time": 0, "session": 0, "agent": 6, "repo": 0, "outcome": 8}

Cell = tuple[str, str | None]  # Text, and its colour.


@click.command("tail")
@options.provider_option
@click.option("--repo", metavar="NAME|PATH", help="Only this repository, by name or by path.")
@click.option("--failed", is_flag=True, help="Only calls that ended in an error.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(min=0),
    default=10,
    metavar="N",
    help="Begin with the last N calls (10).",
)
@click.option("--no-follow", is_flag=True, help="Print those, and exit.")
@click.option("--json", "as_json", is_flag=True, help="Print each record as a line of JSON.")
@options.config_option
@options.output_option
def command(
    providers: tuple[str, ...],
    repo: str | None,
    failed: bool,
    lines: int,
    no_follow: bool,
    as_json: bool,
) -> None:
    """Follow the tool calls of all agents, one line each, until Ctrl-C."""
    output = overrides_in_force().load().output
    wanted, show = _call_filter(repo, failed), _as_json if as_json else _Lines()
    try:
        follower = Follower(
            output,
            [*dict.fromkeys(providers or PROVIDERS)],
            lambda error: warn(str(explain(error))),
        )
        if not no_follow:
            _warn_if_no_daemon(output)
        recent = follower.last(lines, wanted)
        if repo and lines and not (recent or failed):
            warn(f"no call in {repo} so far. `agentlogd sessions` shows the projects by name.")
        elif no_follow and lines and not recent:
            say("No calls found. `agentlogd --once` exports what is new.")
        for line in show(recent):
            click.echo(line)
        if not no_follow:
            _follow(follower, wanted, show)
    except (KeyboardInterrupt, BrokenPipeError):
        pass


def _warn_if_no_daemon(output: Path) -> None:
    if not LogFolder(output).daemon_is_running():
        warn(
            f"no daemon is writing to {paths.abbreviated(output)}, so new calls appear only after"
            " `agentlogd --once`. Start one with `agentlogd service install`."
        )


def _follow(
    follower: Follower,
    wanted: Callable[[RawRecord], bool],
    show: Callable[[list[RawRecord]], list[str]],
) -> None:
    """Ends when the reader of a pipe has gone, even if there is nothing to write."""
    hang_up = select.poll()
    if stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        hang_up.register(sys.stdout, select.POLLERR | select.POLLHUP)
    while not hang_up.poll(POLL_MILLISECONDS):
        for line in show([*filter(wanted, follower.poll())]):
            click.echo(line)


def _as_json(calls: list[RawRecord]) -> list[str]:
    return [json.dumps(call, separators=(",", ":")).replace("\x7f", r"\u007f") for call in calls]


class _Lines:
    """Calls as people read them. A record may come from an edited file, so no type is trusted."""

    def __init__(self) -> None:
        self._session_ids: set[str] = set()
        self._widths = LEAST_WIDTHS
        self._scripts: deque[tuple[object, ...]] = deque(maxlen=REMEMBERED_SCRIPTS)

    def __call__(self, calls: list[RawRecord]) -> list[str]:
        self._session_ids.update(str(call.get("session_id", "")) for call in calls)
        ids = {str(call.get("session_id", "")) for call in calls}
        short = {name: one_line(short_id(name, self._session_ids), LONGEST_ID) for name in ids}
        scripts = {_place(call, "parent_call_id") for call in calls if "parent_call_id" in call}
        known = {*scripts, *self._scripts}
        self._scripts.extend(scripts)
        calls = [c for c in calls if not (_place(c, "tool_call_id") in known and _says_nothing(c))]
        rows = [_cells(call, short[str(call.get("session_id", ""))]) for call in calls]
        # A column grows with its widest cell so far, so that later lines stay in step.
        self._widths = {
            name: max([width, *(cell_len(row[name][0]) for row in rows if name in row)])
            for name, width in self._widths.items()
        }
        return [_as_line(call, row, self._widths) for call, row in zip(calls, rows, strict=True)]


def _place(call: RawRecord, id_key: str) -> tuple[object, ...]:
    return str(call.get("session_id")), bool(call.get("subagent")), str(call.get(id_key))


def _says_nothing(script: RawRecord) -> bool:
    """Of a call that made others, as a cell of Codex does. Those then stand for it."""
    return script.get("tool_status") == "success" and not any(map(script.get, SUBJECT_KEYS))


def _first(call: RawRecord, *keys: str, width: int = NAME_WIDTH) -> str:
    value = next((str(call[key]) for key in keys if call.get(key)), "")
    return one_line(value[: 2 * LONGEST_SUBJECT], width)


def _outcome(call: RawRecord) -> Cell:
    status = _first(call, "tool_status")
    reason, exit_code = _first(call, "reason"), _first(call, "exit_code")
    outcome = outcome_in_brief(status, reason, bool(call.get("background")), exit_code)
    return outcome, COLOURS.get(status, "yellow")


def _cells(call: RawRecord, session: str) -> dict[str, Cell]:
    narrow = is_narrow()
    repo_width = NARROW_NAME_WIDTH if narrow else NAME_WIDTH
    repo = _first(call, "repo", "project", width=repo_width) or "-"
    tool = _first(call, "tool", width=2 * NARROW_NAME_WIDTH if narrow else 40)
    return {
        "time": (_when(_first(call, "ts", width=40), narrow), "bright_black"),
        "session": (session, "yellow"),
        **({} if narrow else {"agent": (_first(call, "provider"), "cyan")}),
        "repo": (repo.ljust(repo_width), None),
        "outcome": _outcome(call),
        "tool": (f"{tool:<5}", "blue"),
    }


def _as_line(call: RawRecord, row: dict[str, Cell], widths: dict[str, int]) -> str:
    cells = [
        (text + " " * (widths.get(name, 0) - cell_len(text)), colour)
        for name, (text, colour) in row.items()
    ]
    room = LONGEST_SUBJECT
    if on_terminal():
        used = sum(cell_len(text) + 1 for text, _ in cells)
        room = max(shutil.get_terminal_size().columns - used, SHORTEST_SUBJECT)
    lines = ""
    if "lines_added" in call:
        lines = f" +{_first(call, 'lines_added') or 0} -{_first(call, 'lines_removed') or 0}"
    subject = call_subject(call, room - len(lines)) + lines
    is_coloured = on_terminal() and not os.environ.get("NO_COLOR")
    head = (click.style(text, colour) if is_coloured else text for text, colour in cells)
    return " ".join([*head, subject]).rstrip()


def _when(ts: str, narrow: bool) -> str:
    """Local time, with the date unless it is today."""
    today = datetime.now(UTC).astimezone().strftime("%Y-%m-%d ")
    whole = local_time(ts, "%Y-%m-%d %H:%M:%S")
    if narrow and not whole.startswith(today):
        return local_time(ts, "%b %d %H:%M")
    return whole.removeprefix(today)


def _call_filter(repository: str | None, failed: bool) -> Callable[[RawRecord], bool]:
    in_repository = _repository_filter(repository) if repository else None

    def wanted(call: RawRecord) -> bool:
        if failed and call.get("tool_status") != "error":
            return False
        return in_repository is None or in_repository(call)

    return wanted


def _repository_filter(name: str) -> Callable[[RawRecord], bool]:
    """A path takes in what `--once --repo` would: its subfolders and its worktrees."""
    if not paths.is_path(name):
        return lambda call: name in (call.get("repo"), call.get("project"))
    folder = str(paths.absolute(name))
    selection = Selection(Privacy([], [], Forgotten()), folder)
    folder_hash = projects.project_hash(folder)

    @lru_cache
    def holds(cwd: str) -> bool:
        return selection.includes(Origin("", cwd=cwd))

    return lambda call: call.get("project_hash") == folder_hash or holds(str(call.get("cwd", "")))
