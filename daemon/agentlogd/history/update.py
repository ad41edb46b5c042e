"""Bringing the index up to date, for this machine or for another host of the archive.

The machinery is imported on use, since a search with `--no-sync` must start fast.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from agentlogd.core.config import Config
from agentlogd.core.damage import index_file, lost_index
from agentlogd.core.errors import AgentlogdError, LockedError, explain
from agentlogd.core.host_identity import host_name
from agentlogd.core.progress import Progress, ProgressBar, ignore_progress, no_progress_bar
from agentlogd.core.tasks import TaskResult, run_task
from agentlogd.history.database import THIS_MACHINE, DamagedIndexError, require_fit_sqlite
from agentlogd.history.model import Transcripts

if TYPE_CHECKING:
    from agentlogd.log.files import FileKind
    from agentlogd.sources.listing import AgentFiles

WAIT_SECONDS = 120.0

# What a question rests on. `text` includes the others.
Need = Literal["tokens", "calls", "text"]
_FILES_FOR: dict[Need, "FileKind"] = {"tokens": "usage", "calls": "session"}


def catch_up(
    config: Config,
    *,
    output: Path | None = None,
    index: bool = True,
    need: Need = "text",
    wait_seconds: float = WAIT_SECONDS,
    progress_bar: ProgressBar = no_progress_bar,
) -> list[str]:
    """Export and index what is new, ahead of a query. `output` is a log other than the usual one.

    A long first import goes only as far as the `need`.
    What is indexed is of use even if this fails, so a failure is returned as a warning.
    """
    from agentlogd.export.exporter import ExportOptions
    from agentlogd.export.once import export_once

    warnings = []
    exported = {}
    try:
        with progress_bar("Exporting") as progress:
            options = ExportOptions(lock_wait_seconds=wait_seconds, progress=progress)
            run = export_once(config, options, output=output)
        exported, reports = run.files, run.reports.values()
        # Damage is told only to the run that finds it.
        notices = (notice for report in reports for notice in report.notices)
        warnings += [str(notice) for notice in notices if notice.event == "damaged_day"]
    except (AgentlogdError, OSError) as error:
        warnings.append(f"the newest calls may be missing: {explain(error)}")
    if not index:
        return warnings
    require_fit_sqlite()
    config = replace(config, output=output or config.output)
    try:
        with progress_bar("Indexing") as progress:
            result = run_task(
                "index",
                lambda: update_index(
                    config,
                    wait_seconds=wait_seconds,
                    progress=progress,
                    exported=exported,
                    need=need,
                ),
            )
        if result.problem:
            warnings.append(f"{result.problem}; run `agentlogd index` to see which.")
    except LockedError:
        warnings.append(
            "the index is being updated by another run, so some sessions may be missing."
        )
    except DamagedIndexError:
        warnings.append(
            "the index is damaged and cannot be updated; run `agentlogd index --repair`."
        )
    except (AgentlogdError, OSError) as error:
        warnings.append(f"the newest sessions may be missing: {explain(error)}")
    with suppress(AgentlogdError, OSError):  # The update has met the same fault.
        warnings += [str(lost)] if (lost := lost_index()) else []
    return warnings


def update_index(
    config: Config,
    *,
    wait_seconds: float = WAIT_SECONDS,
    progress: Progress = ignore_progress,
    exported: Mapping[str, "AgentFiles"] | None = None,
    need: Need = "text",
) -> TaskResult:
    """Index what is new in this machine's log and transcripts. It does not export.

    `exported` has the files of an export that has just ended.
    """
    from agentlogd.history.indexer import indexing

    host = host_name(config, remember=True)
    with indexing(config, THIS_MACHINE, host, wait_seconds, progress) as indexer:
        with_text = need == "text" or not indexer.put_off_text(exported or {})
        transcripts = indexer.own_transcript_indexers(exported) if with_text else []
        logs = indexer.log_indexers(config.output, None if with_text else _FILES_FOR[need])
        indexer.read(logs, transcripts)
        indexer.claim_unchosen_name()
        result = indexer.finish(with_pages=with_text)
        if with_text or need == "tokens":
            result.figures |= indexer.cost_figures()
        return result


def redact_index(
    config: Config, providers: Sequence[str] = (), progress: Progress = ignore_progress
) -> None:
    """Bring stored text under the present rules and patterns, for good. Raises AgentlogdError.

    Where a source still exists, what earlier rules have wrongly taken comes back.
    """
    if not index_file().exists():
        return
    from agentlogd.history.indexer import indexing

    with indexing(config, THIS_MACHINE, host_name(config), WAIT_SECONDS, progress) as indexer:
        indexer.redact_anew(providers)
        if config.index.enabled:
            indexer.read(indexer.log_indexers(config.output), indexer.own_transcript_indexers())
        indexer.finish()


def index_other_host(
    config: Config,
    host: str,
    log_folder: Path,
    transcripts: Iterable[Transcripts],
) -> TaskResult:
    """Index what is new of another host. `log_folder` holds `<provider>/session_*.jsonl`.

    Raises AgentlogdError if the index cannot be used. Unreadable files are warnings in the result.
    """
    return _index_archived(config, host, host, log_folder, transcripts)


def index_own_archive(
    config: Config, log_folder: Path, transcripts: Iterable[Transcripts]
) -> TaskResult:
    """As `index_other_host`, for the archive's copy of this machine. Update the index after it."""
    return _index_archived(config, THIS_MACHINE, host_name(config), log_folder, transcripts)


def _index_archived(
    config: Config,
    alias: str,
    host: str,
    log_folder: Path,
    transcripts: Iterable[Transcripts],
) -> TaskResult:
    from agentlogd.history.indexer import indexing

    with indexing(config, alias, host, WAIT_SECONDS, ignore_progress) as indexer:
        if alias == THIS_MACHINE:
            # Its own files are newer, so the next update must read them again.
            indexer.writer.drop_checkpoints()
        indexer.read(indexer.log_indexers(log_folder), [])
        for some in transcripts:
            indexer.read_archived(some)
        return indexer.finish()
