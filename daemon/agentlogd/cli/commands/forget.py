"""`agentlogd forget`: remove a session, a project, a host or a secret for good."""

import shutil
import sys
from collections.abc import Sequence
from getpass import getpass
from pathlib import Path

import click

from agentlogd import forget
from agentlogd.cli import options
from agentlogd.cli.output import confirm, format_table, print_json, print_text, say
from agentlogd.cli.querying import named_session, sync_first
from agentlogd.cli.styled import local_time
from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.host_identity import host_name
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count
from agentlogd.history import index_file

MAX_LISTED = 12
WIDTH_BESIDE_TITLE = 61


# Stray words are taken in here, since click's complaint would repeat what may be the secret.
@click.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.option(
    "--session", metavar="ID", help="A session, or `last`, with its sub-agents and forks."
)
@click.option("--project", type=options.PATH, help="Every session in this folder, now and later.")
@click.option("--host", metavar="HOST", help="Everything from this machine up to now.")
@click.option("--secret", is_flag=True, help="Read a value from stdin, and redact it everywhere.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@options.json_option
@options.config_option
@options.output_option
@click.pass_context
def command(
    context: click.Context,
    session: str | None,
    project: Path | None,
    host: str | None,
    secret: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove something from the log and the index, and keep it from coming back."""
    if context.args:
        raise click.UsageError("Unexpected argument or option. A secret is read from stdin only.")
    if sum(map(bool, (session, project, host, secret))) != 1:
        raise click.UsageError("Give exactly one of --session, --project, --host and --secret.")
    config = options.current_config()
    named = session
    session = session and named_session(session, no_sync=dry_run or not config.index.enabled)
    target = forget.Target(session, project, host, _read_secret() if secret else None)
    # Another log may be one repository's, and must not be given every session.
    may_export = not dry_run and options.output_override() is None
    is_local = session or project or host == host_name(config)
    if is_local and may_export and (yes or sys.stdin.isatty()):
        # A session may be too new for the log, and so may a fork that holds a copy of it.
        sync_first(index=config.index.enabled or index_file().exists())
    plan = forget.make_plan(config, target)
    say(_describe(plan, target))
    if not dry_run:
        confirm("This cannot be undone. Go on?", yes=yes)
        plan = forget.carry_out(config, target)
    if may_export:
        sync_first(index=False)  # The cache is gone, and with it the figures that `status` shows.
    hide = target.secret.redact if target.secret else str
    failures = [hide(str(failure)) for failure in plan.failures.values()]
    if as_json:
        counts = {"calls": plan.calls, "usage_records": plan.usage_records, "logs": plan.logs}
        sessions = [{"provider": s.provider, "session_id": s.session_id} for s in plan.sessions]
        result = {"left": plan.leftovers, "matched": plan.matched, "failures": failures}
        print_json({"dry_run": dry_run, "sessions": sessions, **counts, **result})
    else:
        print_text(
            "\n  ".join([_outcome(plan, target, dry_run), *_some([*map(one_line, failures)])])
        )
        for leftover in plan.leftovers:
            places = _some([one_line(paths.abbreviated(path)) for path in leftover.paths])
            lines = [f"\nNot cleaned: {leftover.what}", *places, *leftover.steps]
            print_text("\n  ".join(lines))
    if failures and not dry_run:
        # By then, `last` would be another session.
        again = "the same command again" if session == named else f"it with --session {session}"
        raise AgentlogdError(
            f"forget has not finished: {format_count(len(failures), 'place')} could not be cleaned",
            f"Deal with each, then run {again}; `agentlogd status` reminds you.",
        )


def _outcome(plan: forget.Plan, target: forget.Target, dry_run: bool) -> str:
    if dry_run:
        return "Nothing was changed." + " These could not be searched:" * bool(plan.failures)
    if plan.failures:
        return "Not finished. The rest is clean, but it may still be in these places:"
    if plan.matched:
        return "Done. It will not come back."
    return (
        f"Nothing matched in the log or the index. Check the {target.option} for a typing error;"
        " as it was given, it is kept out from now on."
    )


def _read_secret() -> forget.Secret:
    if sys.stdin.isatty():
        try:
            return forget.Secret(getpass("Secret (it is not shown): "))
        except EOFError:
            raise click.Abort from None
    try:
        return forget.Secret(sys.stdin.buffer.read(forget.MAX_SECRET_BYTES + 1).decode("utf-8-sig"))
    except UnicodeError:
        raise UsageError("the secret on stdin is not UTF-8 text", "Convert it first.") from None


def _describe(plan: forget.Plan, target: forget.Target) -> str:
    records = format_count(plan.calls, "call")
    if plan.usage_records:
        records += f" and {format_count(plan.usage_records, 'usage record')}"
    sessions = format_count(len(plan.sessions), "session")
    if target.secret:
        lines = [f"The secret will be redacted in {sessions}, and wherever it turns up later."]
    else:
        lines = [f"This will remove {sessions}, with {records}."]
    if plan.sessions:
        room = max(shutil.get_terminal_size().columns - WIDTH_BESIDE_TITLE, 16)
        rows = [
            [s.provider, s.session_id, local_time(s.ts, "%Y-%m-%d"), one_line(s.title, room)]
            for s in plan.sessions
        ]
        header = ["AGENT", "SESSION", "STARTED", "" if target.secret else "TITLE"]
        lines += ["", *(f"  {row}" for row in _some(format_table(header, rows).split("\n"))), ""]
    if target.project:
        lines.append(f"Later sessions in {paths.abbreviated(target.project)} will be left out too.")
    lines.append(f"It cleans the search index and {', '.join(map(paths.abbreviated, plan.logs))}.")
    return "\n".join(lines)


def _some(lines: Sequence[str]) -> list[str]:
    more = len(lines) - MAX_LISTED
    return [*lines[:MAX_LISTED], f"and {more:,} more"] if more > 1 else list(lines)
