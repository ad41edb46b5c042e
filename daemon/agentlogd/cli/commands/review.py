"""`agentlogd review`: score the sessions of ox ledgers, and repair those that the user picks."""

from collections.abc import Callable, Iterator
from pathlib import Path

import click
import msgspec

from agentlogd.cli import options
from agentlogd.cli.output import confirm, format_table, print_json, print_text, say, warn
from agentlogd.core import paths
from agentlogd.core.errors import EXIT_FAILED, AgentlogdError
from agentlogd.core.locks import locked
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count, format_size
from agentlogd.privacy.verdict import load_privacy
from agentlogd.review.ledger import require_ledgers
from agentlogd.review.problems import FailureMode, Problem
from agentlogd.review.repair import (
    ACTIONS,
    Action,
    RepairOutcome,
    RepairRun,
    StepResult,
    pick,
    plan_step,
)
from agentlogd.review.scoring import Bucket, RepairHistory, Review, Score, ledgers_to_review, review

TITLE_WIDTH = 44

project_option = click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False),
    callback=lambda _context, _option, folder: folder and paths.absolute(folder),
    metavar="PATH",
    help="The ox project, in place of the current folder.",
)


@click.group("review", invoke_without_command=True)
@project_option
@options.config_option
@options.json_option
@click.pass_context
def command(context: click.Context, project: Path | None, as_json: bool) -> None:
    """Score the sessions of ox ledgers, changing and downloading nothing.

    Inside a project its ledger is reviewed, and elsewhere every ledger on this machine. Exits 1
    if a session needs attention.
    """
    if context.invoked_subcommand:
        context.default_map = {"apply": {"project": project, "as_json": as_json}}
        return
    redact = load_privacy(options.current_config()).redact
    history = RepairHistory.load()
    reviews = [review(ledger, history) for ledger in ledgers_to_review(project)]
    if as_json:
        print_json({"ledgers": {str(each.ledger.path): _json(each, redact) for each in reviews}})
    else:
        pages = ["\n\n".join(_sections(each, redact)) for each in reviews]
        print_text("\n\n\n".join(pages) or "No ox ledger was found. Name a project with --project.")
    context.exit(0 if all(each.is_healthy for each in reviews) else EXIT_FAILED)


@command.command("apply")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--bucket",
    type=click.Choice([bucket.value for bucket in ACTIONS]),
    help="The sessions of this bucket, or those of them that are named.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="The N with most entries: of --bucket, or else of all that need repair but no removal.",
)
@project_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and do nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.config_option
@options.json_option
def apply(
    names: tuple[str, ...],
    bucket: str | None,
    top: int | None,
    project: Path | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Remove, repair or regenerate the sessions that you pick, through ox.

    What is done to a session follows from its bucket, but nothing is removed without
    --bucket removal. ox pushes each change to the whole team.
    """
    if not (names or bucket or top) or (names and top):
        raise click.UsageError("Pick sessions by name or with --top, or a whole --bucket.")
    ledger = require_ledgers(project or Path.cwd())[0]
    assert ledger.project
    reviewed = review(ledger, RepairHistory.load())
    if reviewed.error:
        raise AgentlogdError("nothing was done", reviewed.error)
    picked = pick(reviewed, list(names), Bucket(bucket) if bucket else None, top)
    steps = [plan_step(ledger.project, scored) for scored in picked]
    batch = RepairRun(options.current_config(), ledger.project, reviewed, steps)
    rows = [(s.action, s.scored.session.name, s.scored.session.entries, s.why) for s in steps]
    plan = format_table(("ACTION", "SESSION", "ENTRIES", "WHY"), rows)
    (say if as_json else print_text)(plan if steps else "No session matches.")
    if steps and not (dry_run or batch.outcome.stopped):
        if work := sum(step.action is not Action.SKIP for step in steps):
            batch.require_tools()
            if reviewed.daemon in ("running", "starting"):
                warn("ox's daemon is running, and may overwrite a summary that was just pushed.")
            confirm(f"Change {format_count(work, 'session')} for the whole team?", yes=yes)
        with locked(paths.data_folder() / "review.lock", "another `review apply`"):
            batch.run(lambda result: say(_progress(result)))
    if as_json:
        print_json({"ledger": ledger.path, **msgspec.structs.asdict(batch.outcome)})
    elif batch.outcome.stopped or (steps and not dry_run):
        print_text("\n" + "\n\n".join(_outcome_sections(batch.outcome)))
    click.get_current_context().exit(EXIT_FAILED if batch.outcome.problems else 0)


def _json(reviewed: Review, redact: Callable[[str], str]) -> dict[str, object]:
    project = reviewed.ledger.project
    return {
        "project": project and project.folder,
        "sessions": {
            scored.session.name: {
                "bucket": scored.bucket,
                "rules": scored.rules,
                "title": redact(scored.session.title),
                "entries": scored.session.entries,
                "raw": scored.session.raw,
                "cached": scored.session.is_cached,
            }
            for scored in reviewed.scores
        },
        "counts": {
            "sessions": len(reviewed.scores),
            **{bucket.value: len(reviewed.bucket(bucket)) for bucket in Bucket},
            "raw_not_pointer": reviewed.raw_not_pointer,
        },
        "patterns": [*map(redact, reviewed.patterns)],
        "problems": reviewed.problems,
        "daemon": reviewed.daemon,
        "error": reviewed.error,
    }


def _sections(reviewed: Review, redact: Callable[[str], str]) -> Iterator[str]:
    def row(scored: Score) -> tuple[str, int, str, str]:
        session = scored.session
        title = one_line(redact(session.title), TITLE_WIDTH)
        return session.name, session.entries, title, scored.reasons or "no readable meta.json"

    yield f"Ledger {one_line(paths.abbreviated(reviewed.ledger.path))}"
    if reviewed.error:
        yield reviewed.error
        return
    for bucket in (Bucket.UNREADABLE, *ACTIONS):
        if scores := reviewed.bucket(bucket):
            table = format_table(("SESSION", "ENTRIES", "TITLE", "WHY"), [*map(row, scores)])
            yield f"{bucket} ({len(scores):,})\n{table}"
    yield from _problem_sections(reviewed.problems)
    yield "\n".join(one_line(redact(line)) for line in _totals(reviewed))


def _totals(reviewed: Review) -> Iterator[str]:
    healthy, drafts = len(reviewed.bucket(Bucket.OK)), len(reviewed.bucket(Bucket.DRAFT))
    aside = f", and {format_count(drafts, 'draft')}" if drafts else ""
    yield f"Healthy: {healthy:,} of {format_count(len(reviewed.scores), 'session')}{aside}"
    yield f"Transcripts that are not pointers: {reviewed.raw_not_pointer:,}"
    if reviewed.daemon != "unknown":
        yield f"ox's daemon: {reviewed.daemon}"
    elif reviewed.ledger.project:
        yield "ox's daemon: unknown, as `ox daemon status` gave no answer"
    else:
        yield "ox's daemon: unknown, as ox answers only inside the project; add --project"
    for pattern in reviewed.patterns:
        yield f"Systemic, so probably a fault in ox: {pattern}"
    if any(map(reviewed.bucket, ACTIONS)):
        yield "To repair: agentlogd review apply --bucket BUCKET | --top N | NAME..."


def _problem_sections(problems: list[Problem]) -> Iterator[str]:
    groups: dict[tuple[FailureMode, str], list[str]] = {}
    for problem in problems:
        line = f"{problem.session}: {problem.detail}" if problem.session else problem.detail
        groups.setdefault((problem.mode, problem.next_step), []).append(one_line(line))
    for (mode, next_step), lines in groups.items():
        yield "\n  ".join([mode, *lines, next_step])


def _progress(result: StepResult) -> str:
    line = f"{result.action} {one_line(result.session)}: {result.status}"
    if result.action is Action.SKIP:
        return line.removesuffix(f": {result.status}")
    if result.bytes_in is not None and result.bytes_out is not None:
        sizes = f"{format_size(result.bytes_in)} in, {format_size(result.bytes_out)} out"
        line += f" ({sizes}, {format_count(result.chunks or 0, 'chunk')})"
    return f"{line}, now {result.bucket}" if result.bucket else line


def _outcome_sections(outcome: RepairOutcome) -> Iterator[str]:
    yield from _problem_sections([*outcome.problems, *outcome.notes])
    done = sum(result.status == "done" for result in outcome.results)
    yield (
        f"{'Stopped. ' if outcome.stopped else ''}"
        f"Done: {done:,} of {format_count(len(outcome.results), 'session')}\n"
        f"Transcripts that are not pointers: {outcome.raw_not_pointer_before:,} before, "
        f"{outcome.raw_not_pointer_after:,} after"
    )
