"""The report as JSON, Markdown and HTML. Whatever came from a log stays text in all three."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from agentlogd.audit.report import charts
from agentlogd.audit.report.figures import Json
from agentlogd.audit.report.outline import Section, absences, provider_sections, scope, summary
from agentlogd.audit.repository.paths import OUTPUTS
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.projects import folder_name
from agentlogd.core.storage import refuse_link_out, write_file
from agentlogd.core.tables import MAX_CODE_CHARACTERS, Code, Figure, markdown_table
from agentlogd.core.text import markdown_text, one_line

TITLE = "Provider session ecosystem audit"

# What reads well in backticks, and is harmless even to a renderer that ignores them.
_PLAIN_CODE = re.compile(r"""[\w ./:=@+,~'"-]+""")


def render_all(report: Json) -> tuple[str, str, str]:
    return json.dumps(report, indent=2) + "\n", render_markdown(report), render_html(report)


def render_markdown(report: Json) -> str:
    blocks = [
        f"# {TITLE}",
        f"Repository {_markdown(Code(report['repo_root']))}: {markdown_text(scope(report))}",
        f"Generated at {report['generated_at']} by agentlogd.",
        *_markdown_section(summary(report), ""),
    ]
    for section in provider_sections(report):
        blocks += _markdown_section(section, f"{section.title} ")
    if absent := absences(report):
        blocks += _markdown_section(Section("Providers with no calls", absent), "")
    return "\n\n".join(blocks) + "\n"


def render_html(report: Json) -> str:
    from agentlogd.core.templates import render_page  # Markdown alone needs no Jinja.

    providers = report["providers"]
    active = {name: figures for name, figures in providers.items() if figures["post_records"]}
    ranked = report["executive_summary"]["stale_paths"]["ranked_providers"]
    return render_page(
        "agentlogd.audit.report",
        "report.html",
        title=TITLE,
        name=folder_name(report["repo_root"]),
        scope=scope(report),
        generated_at=report["generated_at"],
        summary=summary(report),
        sections=provider_sections(report),
        absences=absences(report),
        activity=charts.activity(active),
        charts=[
            charts.tool_mix(active),
            charts.failure_rate(active),
            charts.stale_paths(active, ranked),
        ],
    )


def _markdown_section(section: Section, prefix: str) -> Iterator[str]:
    yield f"## {section.title}"
    if section.notes:
        yield "\n".join(f"- {markdown_text(note)}" for note in section.notes)
    if section.totals:
        yield markdown_table(["Figure", "Value"], [*section.totals.items()])
    for table in section.tables:
        yield f"### {prefix}{table.title}"
        yield markdown_table(table.header, [[*map(_markdown, row)] for row in table.rows])
        if table.note:
            yield markdown_text(table.note)


def _markdown(cell: str | list[Code]) -> str:
    if isinstance(cell, list):
        return ", ".join(map(_markdown, cell))
    if not isinstance(cell, Code):
        return cell if isinstance(cell, Figure) else markdown_text(cell)
    line = one_line(cell, MAX_CODE_CHARACTERS)
    return f"`{line}`" if _PLAIN_CODE.fullmatch(line) else markdown_text(line)


def output_files(repository: Path, out: Path | None) -> list[Path]:
    """In the repository, or else side by side in the folder `out`."""
    return [out / Path(name).name if out else repository / name for name in OUTPUTS]


def write_outputs(repository: Path, out: Path | None, texts: tuple[str, str, str]) -> None:
    """Swap each file in whole, and read it back. A link in a file's place is replaced."""
    files = output_files(repository, out)
    for path in files if out is None else ():
        refuse_link_out(repository, path.parent)
    for path, text in zip(files, texts, strict=True):
        write_file(path, data := text.encode(errors="replace"))
        if path.read_bytes() != data:
            problem = f"{path} does not hold the report that was just written to it"
            raise AgentlogdError(problem, "See what else writes there, such as the older audit.")
