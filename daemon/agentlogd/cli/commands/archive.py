"""`agentlogd archive`: every host's sessions in one git repository."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentlogd.cli import options
from agentlogd.cli.output import (
    confirm,
    format_table,
    print_json,
    print_text,
    progress_bar,
    say,
    warn,
)
from agentlogd.core import paths
from agentlogd.core.config import Config, parse_host
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.tasks import run_task
from agentlogd.core.units import format_count, format_duration, format_size, parse_duration
from agentlogd.health.hosts import host_health

if TYPE_CHECKING:
    from agentlogd.archive.mirroring.mirror import Preview
    from agentlogd.health.hosts import HostSummary

ALIAS = options.Parsed("alias", parse_host)
MAX_FILES_NAMED = 10


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text.strip()


@click.group()
def command() -> None:
    """Keep every host's sessions in one git repository."""


@command.command()
@click.argument("remote")
@click.option("--host", required=True, type=ALIAS, help="This machine's name in the archive.")
@click.option("--sparse", is_flag=True, help="Never download other hosts' sessions or the wiki.")
@click.option("--ingest", is_flag=True, help="Be the one host that writes the wiki.")
@click.option("--take-over", is_flag=True, help="Take the alias from an earlier installation.")
@click.option("--move-ingest", is_flag=True, help="Take the ingest role from another host.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@options.config_option
@options.json_option
def init(remote: str, host: str, ingest: bool, yes: bool, as_json: bool, **flags: bool) -> None:
    """Join the archive at REMOTE, which may be an empty repository."""
    from agentlogd.archive import joining
    from agentlogd.archive.git.clone import without_password
    from agentlogd.archive.mirroring.mirror import make_preview

    file = _config_file()
    config = options.current_config() if file.exists() else Config()
    address = joining.remote_address(remote)
    member = joining.Membership(address, host, ingest=ingest or flags["move_ingest"], **flags)
    shown = without_password(address)
    with progress_bar("Looking at your sessions") as progress:
        preview = make_preview(config, progress)
    is_asked = sys.stdin.isatty() and not yes
    if is_asked or not as_json:
        (say if is_asked else print_text)(_describe(preview, shown, config))
    confirm("Archive these, and every later session?", yes=not is_asked)
    joined = joining.join(config, file, member)
    for warning in joined.warnings:
        warn(warning)
    if joined.retired_alias:
        stays = "stays under it, where exclusions and `forget` do not reach"
        fate = f"is now under {host}" if joined.has_moved else stays
        say(f"The alias {joined.retired_alias} is retired. What it has archived {fate}.")
    if as_json:
        settings = {"host": host, "remote": shown, "sparse": member.sparse, "ingest": member.ingest}
        projects = dict(preview.bytes_by_project.most_common())
        print_json(settings | {"path": config.archive.path, "bytes_by_project": projects})
    else:
        print_text(
            f"This host is now {host}. Its clone is {paths.abbreviated(config.archive.path)}.\n"
            "Run `agentlogd archive sync` to send the sessions.\n"
            "A daemon that is running syncs by itself from now on."
        )


@command.command()
@options.config_option
@options.json_option
def sync(as_json: bool) -> None:
    """Mirror this host's sessions, push them, and fetch the others'."""
    from agentlogd.wiki import sync_archive

    config = options.current_config()
    with progress_bar("Syncing") as progress:
        result = run_task("archive", lambda: sync_archive(config, progress))
    for warning in result.warnings:
        warn(warning)
    if as_json:
        print_json(result)
    elif result.figures.get("pushed") and not result.failed:
        files = int(result.figures["mirrored_files"])
        print_text(f"Mirrored {format_count(files, 'file')} and pushed." if files else "Pushed.")
    elif not result.failed:
        print_text("Nothing new to push.")
    if result.exit_code:
        raise AgentlogdError(result.problem, result.next_step, result.exit_code)


@command.command()
@click.option("--expect", multiple=True, type=ALIAS, help="Raise the alarm if this host is silent.")
@click.option(
    "--silence",
    type=options.Parsed("duration", _checked_duration),
    help="With --expect: its longest silence, in place of 26h.",
)
@click.option("--retire", multiple=True, type=ALIAS, help="Stop expecting it. Its sessions stay.")
@options.config_option
@options.json_option
def hosts(
    expect: tuple[str, ...], silence: str | None, retire: tuple[str, ...], as_json: bool
) -> None:
    """List the hosts as of the last sync. Exits 1 if an expected one is missing or silent."""
    from agentlogd.archive import layout
    from agentlogd.archive.git.clone import existing_clone
    from agentlogd.health import hosts as health

    if silence and not expect:
        raise click.UsageError("--silence needs --expect.")
    if both := sorted({*expect} & {*retire}):
        raise click.UsageError(f"{both[0]} is given to both --expect and --retire.")
    config = options.current_config()
    clone = existing_clone(config)
    if expect or retire:
        from agentlogd.archive.joining import change_expected

        change_expected(config, expect, retire, silence)
    for problem in health.parse_expected(health.read_expected(clone.path))[1]:
        warn(problem)
    found = host_health(config)
    ingest_host = layout.read_manifest(clone.path).ingest_host
    rows = [health.summary(host, ingest_host) for host in found]
    if as_json:
        print_json(rows)
    else:
        header = ("HOST", "STATE", "HEARTBEAT", "LIMIT", "VERSION", "BACKLOG", "NOTES")
        print_text(format_table(header, [*map(_host_cells, rows)]))
    overdue = [host.host for host in found if host.is_overdue]
    # A change to the list has succeeded, even if it names a host that is yet to report.
    if overdue and not (expect or retire):
        raise AgentlogdError(
            f"no recent heartbeat from {', '.join(overdue)}",
            "Run `agentlogd archive sync` here and on that host, or add --retire ALIAS.",
        )


@command.command()
@click.option("--repair", is_flag=True, help="Mend the clone, and give it the config's shape.")
@click.option("--full", is_flag=True, help="Make it a full clone.")
@click.option("--sparse", is_flag=True, help="Narrow it to this host, and drop the others.")
@options.config_option
@options.json_option
def check(repair: bool, full: bool, sparse: bool, as_json: bool) -> None:
    """Report damage to the clone, and drift from its shape. Exits 1 if there is any."""
    from agentlogd.archive import checking
    from agentlogd.archive.git.clone import configured_clone
    from agentlogd.archive.git.damage import damaged_clones

    if full and sparse:
        raise click.UsageError("--full and --sparse exclude each other.")
    config = options.current_config()
    if repair or full or sparse:
        wants_sparse = sparse or (config.archive.sparse and not full)
        config = checking.reshape(config, _config_file(), wants_sparse)
        for folder in damaged_clones(configured_clone(config)):
            say(f"The damaged clone is kept in {folder}. Sync, and delete it if you miss nothing.")
    drift = checking.check(config)
    kind = "sparse" if config.archive.sparse else "full"
    if as_json:
        print_json({"path": config.archive.path, "shape": kind, "drift": drift})
    else:
        print_text("\n".join(drift) or f"The {kind} clone is in order.")
    if drift:
        raise AgentlogdError("the clone is not in order", "Run `agentlogd archive check --repair`.")


@command.command()
@click.option("--host", required=True, type=ALIAS, help="Whose files.")
@click.option("--to", "home", required=True, type=options.PATH, metavar="DIR", help="As a home.")
@click.option("--session", metavar="ID", help="Only this session. A unique prefix, or `last`.")
@options.config_option
@options.json_option
def restore(host: str, home: Path, session: str | None, as_json: bool) -> None:
    """Put a host's files back under DIR. Nothing is overwritten."""
    from agentlogd.archive.reading import restoring
    from agentlogd.cli.querying import named_session

    if session == "":
        raise click.UsageError("--session needs an id.")
    session = session and named_session(session, host=host)
    with progress_bar("Restoring") as progress:
        done = restoring.restore(options.current_config(), host, home, session, progress)
    for path in done.different[:MAX_FILES_NAMED]:
        warn(f"{path} exists and differs, so it was left as it is")
    if as_json:
        print_json(done)
    else:
        same = f"; {len(done.identical):,} were there already" if done.identical else ""
        files = format_count(len(done.restored), "file")
        print_text(f"Restored {files} to {paths.abbreviated(home)}{same}.")
    if done.different:
        problem = f"{format_count(len(done.different), 'file')} could not be restored"
        raise AgentlogdError(problem, "Restore to an empty folder to compare.")


def _config_file() -> Path:
    return options.config_path() or paths.config_file()


def _describe(preview: "Preview", remote: str, config: Config) -> str:
    sizes = preview.bytes_by_project
    rows = [(project, format_size(size)) for project, size in sizes.most_common()]
    secrets = "with secrets redacted" if config.archive.redact else "WITHOUT redaction"
    lines = [f"About {format_size(sizes.total())} will go to {remote}, {secrets}."]
    if rows:
        lines.append(format_table(("PROJECT", "SIZE"), rows))
    if preview.withheld_files:
        files = format_count(preview.withheld_files, "file")
        lines.append(
            f"Staying here: {files} (excluded, forgotten, of unknown project or too large)."
        )
    lines.append("To keep a project out, add it to `exclude_projects` in the config first.\n")
    return "\n".join(lines)


def _host_cells(host: "HostSummary") -> list[str]:
    notes = [
        format_count(number, kind.replace("_", " ").removesuffix("s"))
        for kind, number in host.problems.items()
        if number
    ]
    backlog = f"{format_count(host.backlog_files, 'file')}, {format_size(host.backlog_bytes)}"
    return [
        host.host,
        host.state,
        "never" if host.age_seconds is None else f"{format_duration(host.age_seconds)} ago",
        format_duration(host.longest_silence_seconds) if host.expected else "-",
        host.version or "-",
        backlog if host.backlog_files else "-",
        ", ".join(["ingests", *notes] if host.ingest else notes),
    ]
