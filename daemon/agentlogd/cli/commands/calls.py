"""`agentlogd calls`: list or count tool calls across sessions."""

import shutil
from typing import TYPE_CHECKING, Any

import click

from agentlogd.cli.call_line import outcome_in_brief
from agentlogd.cli.fleet_options import Grouping, fleet_options, take_fleet
from agentlogd.cli.output import print_json, say
from agentlogd.cli.querying import query_options, querying
from agentlogd.cli.styled import (
    brief_path,
    brief_time,
    is_narrow,
    local_time,
    on_terminal,
    print_table,
    shortened,
)
from agentlogd.core.tables import Figure, terminal_cells
from agentlogd.history import (
    CALL_GROUPINGS,
    CallFilter,
    CallGroup,
    Filter,
    FoundCall,
    count_calls,
    find_calls,
)
from agentlogd_exporters.events import STATUS_OF_REASON

if TYPE_CHECKING:
    from agentlogd.fleet import Fleet

SCREENFUL = 25
MOST_OF_FLEET = 1000
NARROW_TOOL_CELLS = 12
BY = Grouping(CALL_GROUPINGS, ("host", "provider", "model"))
STYLES = {"WHEN": "dim", "LAST": "dim", "SESSION": "yellow", "PROJECT": "cyan", "FAILED": "red"}

Cells = dict[str, str | int]


@click.command()
@click.option("--file", metavar="PATH", help="Only calls on this file or folder, in any worktree.")
@click.option("--tool", "tools", metavar="T", multiple=True, help="Such as Edit. May be repeated.")
@click.option("--failed", is_flag=True, help="Only calls that ended in an error.")
@click.option("--reason", type=click.Choice(list(STATUS_OF_REASON)), help="Only calls so stopped.")
@click.option("--session", metavar="S", help="Only this session, and its sub-agents.")
@click.option("--command", metavar="KEY", help="Only the calls of this row of --by command.")
@click.option("--error", metavar="KEY", help="Only the calls of this row of --by error.")
@click.option("--skill", metavar="NAME", help="Only calls that loaded this skill.")
@click.option("--server", metavar="NAME", help="Only calls to this MCP server.")
@click.option(
    "--by",
    type=BY,
    metavar="KEY",
    help=f"Count them, the most calls first, by {BY.in_words}.",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"At most N rows. The default is {SCREENFUL} on a terminal, and otherwise all,"
    f" or {MOST_OF_FLEET:,} with --fleet.",
)
@click.option("--subagents", is_flag=True, hidden=True)  # They are always included.
@fleet_options
@query_options
def command(by: str | None, limit: int | None, as_json: bool, **given: Any) -> None:
    """List tool calls of every session, newest first, or count them.

    \b
      agentlogd calls --file src/cart.py --by session
      agentlogd calls --failed --by command --since week
      agentlogd calls --by error
    """
    own = {name: given.pop(name) for name in CallFilter.__annotations__ if name in given}
    which = CallFilter(**own).resolved()
    most = limit or (SCREENFUL if on_terminal() and not as_json else None)
    if asked := take_fleet(given):
        return _ask_fleet(*asked, by, which, most or MOST_OF_FLEET, bool(limit), as_json)
    # Titles, the parent of a fork, and the folder of a call that names none are in transcripts.
    needs_text = by in ("session", "repo", "file") if by else as_json
    needs_text = needs_text or bool(which.session) or "file" in which.names
    with querying(need="text" if needs_text else "calls", **given) as (history, wanted):
        if by:
            groups = count_calls(history, by, wanted, which, most)
            if as_json:
                return print_json(groups)
            rows = [_group_cells(group, by) for group in groups]
        else:
            calls = find_calls(history, wanted, which, most)
            if as_json:
                return print_json(calls)
            rows = [*map(_call_cells, calls)]
        ids = {name: history.short_id(name) for name in {str(r.get("SESSION", "")) for r in rows}}
    for row in rows:
        if "SESSION" in row:
            row["SESSION"] = ids[str(row["SESSION"])]
    if not rows:
        return say("No calls found.")
    _print_rows(rows)
    if len(rows) == most and not limit:
        say(f"These are the first {most}; -n lists more.")
    return None


def _ask_fleet(
    fleet: "Fleet",
    wanted: Filter,
    by: str | None,
    which: CallFilter,
    most: int,
    is_limited: bool,
    as_json: bool,
) -> None:
    found: list[CallGroup] | list[FoundCall]
    if by:
        found = groups = fleet.count_calls(by, wanted, which, most)
        rows = [_group_cells(group, by) for group in groups]
    else:
        found = calls = fleet.find_calls(wanted, which, most)
        rows = [{"HOST": call.host, **_call_cells(call)} for call in calls]
        for row in rows:
            del row["SESSION"]  # Only a whole id is sure to be one session's.
    if as_json:
        print_json(found)
    elif rows:
        _print_rows(rows)
    else:
        say("No calls found.")
    if len(rows) == most and not is_limited:
        say(f"These are the first {most:,}; -n lists more.")


class _Path(str):
    """A cell that loses its start, if it must be cut."""


def _call_cells(call: FoundCall) -> Cells:
    files = [*map(brief_path, call.files or filter(None, [call.file or call.search_root]))]
    about = " ".join(filter(None, [call.cmd, call.query, call.skill_name, *files, call.subject]))
    cells: Cells = {"WHEN": _when(call.ts), "SESSION": call.session_id}
    if not is_narrow():
        cells |= {"AGENT": call.provider, "PROJECT": call.repo or call.project or ""}
    outcome = outcome_in_brief(call.tool_status, call.reason, call.background, call.exit_code)
    if outcome == "ok":
        outcome = _lines(call.lines_added, call.lines_removed) or outcome
    tool = call.tool.rpartition("__")[2] if call.mcp_server else call.tool
    return cells | {
        "TOOL": shortened(tool, NARROW_TOOL_CELLS) if is_narrow() else call.tool,
        "RESULT": outcome,
        "CALL": _Path(about) if files == [about] else about or call.mcp_server or "",
    }


def _group_cells(group: CallGroup, by: str) -> Cells:
    cells: Cells = {"SESSION": group.key} if by == "session" else {}
    cells["CALLS"] = group.calls
    if by != "error":
        cells["FAILED"] = group.failures or Figure()
    if by != "session":
        cells["SESSIONS"] = group.sessions
    cells["LINES"] = _lines(group.lines_added, group.lines_removed)
    cells["LAST"] = _when(group.last_at)
    if by == "session":
        return cells | {"TITLE": group.title or ""}
    return cells | {by.upper(): _Path(brief_path(group.key)) if by == "file" else group.key}


def _when(ts: str) -> str:
    return brief_time(ts) if is_narrow() else local_time(ts)


def _lines(added: int | None, removed: int | None) -> str:
    return f"+{added or 0} -{removed or 0}" if added or removed else ""


def _print_rows(rows: list[Cells]) -> None:
    *fixed, last = [name for name in rows[0] if name != "LINES" or any(r[name] for r in rows)]
    if on_terminal():
        header, *_ = terminal_cells(fixed, [[row[name] for name in fixed] for row in rows])
        room = shutil.get_terminal_size().columns - sum(len(cell) + 2 for cell in header)
        for row in rows:
            keep_end = isinstance(row[last], _Path)
            row[last] = shortened(str(row[last]), max(room, 20), keep_end=keep_end)
    columns = {name: STYLES.get(name, "") for name in (*fixed, last)}
    print_table(columns, [[row[name] for name in columns] for row in rows])
