"""`agentlogd audit` and `agentlogd audit guard`."""

import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from agentlogd.cli import options
from agentlogd.cli.output import format_table, print_json, print_text, progress_bar, say, warn
from agentlogd.core import paths, projects
from agentlogd.core.errors import EXIT_FAILED, UsageError
from agentlogd.core.tables import Row
from agentlogd.core.tasks import TaskResult, run_task
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count

if TYPE_CHECKING:
    from agentlogd.audit.report.figures import Json
    from agentlogd.audit.repository.paths import Repository

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

repo_option = click.option(
    "--repo", type=FOLDER, metavar="PATH", help="The repository, if not the one you are in."
)
rules_option = click.option(
    "--rules",
    type=options.PATH,
    metavar="FILE",
    help="Rules, in place of the repository's .agentlogd/rules.toml.",
)


@click.group("audit", invoke_without_command=True)
@repo_option
@click.option("--logs", type=FOLDER, metavar="DIR", help="Audit these logs, a folder per agent.")
@rules_option
@options.since_option
@options.until_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write the reports here, and nothing in the repository.",
)
@click.option("--suggest-rules", is_flag=True, help="Only print rules for the missing paths.")
@options.json_option
@options.config_option
@click.pass_context
def command(
    context: click.Context,
    repo: Path | None,
    logs: Path | None,
    rules: Path | None,
    since: str | None,
    until: str | None,
    out: Path | None,
    suggest_rules: bool,
    as_json: bool,
) -> None:
    """Report what each agent does in a repository, what it trips over, and what to fix.

    Writes JSON to analysis/, and Markdown and HTML to docs/reports/, or all three to --out.
    """
    if context.invoked_subcommand:
        return
    from agentlogd.audit.calls.counting import Period
    from agentlogd.audit.report.building import run_audit
    from agentlogd.audit.report.pages import output_files, render_all, write_outputs
    from agentlogd.audit.schedule import result_of, with_other_repositories

    if since and until and since >= until:
        raise UsageError("--since is not before --until", "Swap them, or widen the period.")
    gc.set_threshold(100_000)  # An audit makes millions of objects and no cycles.
    config = options.current_config()
    root = _find_root(repo)
    repository = _open_repository(root or (Path.cwd() if logs else None), rules)
    folder, out = logs and paths.absolute(logs), out and paths.absolute(out)
    files = output_files(repository.root, out) if root or out else []
    with progress_bar("Auditing") as progress:
        audit = run_audit(config, repository, folder, Period.between(since, until), progress)
    for warning in audit.warnings:
        warn(warning)
    result = result_of(audit)

    def write() -> TaskResult:
        write_outputs(repository.root, out, render_all(audit.report))
        return with_other_repositories(config, repository.root, result)

    if suggest_rules:
        _print_suggestions(audit.report, repository, as_json)
    else:
        if files:
            run_task("audit", write)
        _print_report(audit.report, files, as_json)
    context.exit(result.exit_code)


@command.command()
@repo_option
@rules_option
@options.json_option
@options.config_option
@click.pass_context
def guard(context: click.Context, repo: Path | None, rules: Path | None, as_json: bool) -> None:
    """List every mention of a stale path in the tracked docs, and exit 1 if there is one."""
    from agentlogd.audit.repository.mentions import stale_mentions

    earlier = context.parent.params if context.parent else {}
    root = _find_root(repo or earlier.get("repo"))
    repository = _open_repository(root, rules or earlier.get("rules"))
    if not repository.rules.rules:
        warn("there are no rules, so no path is stale. See `agentlogd audit --suggest-rules`.")
    mentions = stale_mentions(repository)
    if as_json or earlier.get("as_json"):
        print_json({"mentions": mentions})
    else:
        for mention in mentions:
            targets = ", ".join(mention.canonical_targets)
            advice = f"use {targets}" if targets else mention.guidance or "remove it"
            where = f"{mention.file}:{mention.line}"
            print(one_line(f"{where}: {mention.path} is stale ({mention.rule_id}): {advice}"))
        say(f"{format_count(len(mentions), 'mention')} of stale paths in the tracked docs.")
    context.exit(EXIT_FAILED if mentions else 0)


def _find_root(given: Path | None) -> Path | None:
    if given:
        return paths.absolute(given)
    folders = map(Path, projects.lineage(os.getcwd()))
    return next((folder for folder in folders if (folder / ".git").exists()), None)


def _open_repository(root: Path | None, rules: Path | None) -> "Repository":
    from agentlogd.audit.repository.paths import Repository
    from agentlogd.audit.repository.rules import load_rules, rules_file

    if root is None:
        raise UsageError(f"{Path.cwd()} is not in a git repository", "Go to one, or add --repo.")
    return Repository(root, load_rules(rules_file(root, rules)))


def _print_suggestions(report: "Json", repository: "Repository", as_json: bool) -> None:
    from agentlogd.audit.report.unmapped import rules_as_toml, suggest_rules

    unmapped = report["unmapped_missing_paths"]
    suggested = suggest_rules(unmapped, repository.rules)
    if as_json:
        print_json({"rules": suggested})
    elif suggested:
        print(rules_as_toml(suggested, unmapped), end="")
    else:
        say("No missing path lacks a rule.")


def _print_report(report: "Json", files: list[Path], as_json: bool) -> None:
    from agentlogd.audit.report.outline import absences, scope, summary
    from agentlogd.audit.report.pages import render_markdown

    if as_json:
        print_json(report)
    elif not files:
        print_text(render_markdown(report).rstrip())
    else:
        section = summary(report)
        blocks = (
            "\n".join(f"- {one_line(finding)}" for finding in section.notes),
            *(
                format_table(table.header, cast(list[Row], table.rows))
                for table in section.tables[:1]
            ),
            "\n".join([scope(report), *absences(report)]),
            "\n".join(f"Wrote {paths.abbreviated(path)}" for path in files),
        )
        print_text("\n\n".join(blocks))
