"""`archive sync`: export, mirror, heartbeat, commit, rebase, push, index, `after_sync`."""

import os
import subprocess
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

from agentlogd import history
from agentlogd.archive import layout, own_heartbeat
from agentlogd.archive.errors import EXIT_STALE_INDEX, name_some
from agentlogd.archive.exchange import Exchange, exchanging
from agentlogd.archive.git import recovery
from agentlogd.archive.git.clone import Clone, without_password
from agentlogd.archive.git.damage import damaged_clones
from agentlogd.archive.mirroring.mirror import Mirror
from agentlogd.archive.reading.indexing import index_clone
from agentlogd.core.config import MINUTE, Config
from agentlogd.core.errors import EXIT_FAILED, AgentlogdError, LockedError, explain
from agentlogd.core.git import complaint
from agentlogd.core.processes import run_process
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.core.tasks import TaskResult
from agentlogd.core.text import one_line
from agentlogd.core.units import format_count, format_size
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once
from agentlogd.health.hosts import heartbeat_path, is_ingest_host
from agentlogd.privacy.verdict import load_privacy
from agentlogd.sources.process_pool import ProcessDiedError, ProcessPool

# Gives more warnings and figures, once the clone and the index are up to date.
Inspection = Callable[[Config], tuple[list[str], dict[str, float]]]

AFTER_SYNC_TIMEOUT_SECONDS = 10 * MINUTE
MAX_WARNINGS = 20
# After an export of more, the index is updated beside what takes one core: the log and git.
MANY_SLICES = 500


def sync(
    config: Config, inspect: Inspection | None = None, progress: Progress = ignore_progress
) -> TaskResult:
    """A failure is returned, with its phase. Raises only LockedError."""
    run = _Sync(config, inspect, progress)
    result = run.result
    try:
        with exchanging(config) as exchange, closing(run.pool):
            run.deliver(exchange)
            run.follow_up(exchange.clone)
    except LockedError:
        raise
    except (AgentlogdError, OSError) as error:
        run.fail(explain(error))
    if not result.failed:
        result.phase = "done"
    return result


def _index_quietly(config: Config) -> None:
    """The update that ends the sync meets any fault again, and reports it."""
    with suppress(Exception):
        history.update_index(config, wait_seconds=0)


class _Sync:
    def __init__(self, config: Config, inspect: Inspection | None, progress: Progress) -> None:
        self.result = TaskResult(phase="prepare")
        self._config = config
        self._inspect = inspect
        self._progress = progress
        self._was_ingest_host = False
        self.pool = ProcessPool()
        self._head_start: Future[None] | None = None

    def fail(self, error: AgentlogdError, exit_code: int | None = None) -> None:
        result = self.result
        if result.problem:
            result.warnings.append(f"{result.problem}. {result.next_step}")
        result.failed, result.exit_code = True, exit_code or error.exit_code
        result.problem, result.next_step = without_password(error.problem), error.next_step

    def deliver(self, exchange: Exchange) -> None:
        clone, result = exchange.clone, self.result
        own_heartbeat.require_alias(clone)
        self._was_ingest_host = is_ingest_host(self._config)
        result.phase = "export"
        slices = 0
        try:
            export = export_once(self._config, ExportOptions(progress=self._progress))
            slices = sum(report.slices_read for report in export.reports.values())
        except AgentlogdError as error:
            # The transcripts are still worth saving, and the heartbeat will show its age.
            result.warnings.append(f"the export failed: {error}")
        result.phase = "mirror"
        mirror = Mirror(self._config, clone)
        mirror.run(self._progress, partial(self._start_indexing, slices))
        result.phase = "commit"
        self._commit(clone, mirror)
        self._report(clone, mirror)
        result.phase = "rebase"

        def after_pull() -> None:
            own_heartbeat.require_alias(clone)
            if self._config.archive.ingest and not own_heartbeat.holds_ingest_role(
                self._config, clone
            ):
                self._commit(clone, mirror)
            result.phase = "push"

        has_pushed = exchange.push(after_pull)
        changes = {
            f"mirrored {format_count(mirror.copied_files, 'file')}": mirror.copied_files,
            "fetched": exchange.has_fetched,
            "pushed": has_pushed,
        }
        result.changes = ", ".join(words for words in changes if changes[words])
        result.figures |= {"mirrored_files": mirror.copied_files, "pushed": has_pushed}
        if has_pushed:
            clone.pack_when_worthwhile()

    def _start_indexing(self, slices: int) -> None:
        if slices > MANY_SLICES and self._config.index.enabled and self.pool.count > 1:
            self._head_start = self.pool.submit(_index_quietly, self._config)

    def follow_up(self, clone: Clone) -> None:
        config, result = self._config, self.result
        if self._was_ingest_host and not own_heartbeat.holds_ingest_role(config, clone):
            holder = layout.read_manifest(clone.path).ingest_host
            result.warnings.append(
                f"the ingest role has moved to {one_line(holder or 'no host')},"
                " so this host no longer writes the wiki"
            )
        stopped_in = "mirror" if result.failed else ""
        for phase, step in (("index", self._index), ("after_sync", self._run_after_sync)):
            try:
                step()
            except (AgentlogdError, OSError) as error:
                self.fail(explain(error), EXIT_STALE_INDEX)
                stopped_in = phase
        result.phase = stopped_in

    def _commit(self, clone: Clone, mirror: Mirror) -> None:
        ingest = own_heartbeat.holds_ingest_role(self._config, clone)
        heartbeat = own_heartbeat.current(self._config, clone.host, ingest)
        has_changes = mirror.stage()
        paths = []
        if has_changes or own_heartbeat.is_due(self._config, clone, heartbeat):
            paths.append(heartbeat_path(clone.host))
            clone.write(paths[0], layout.encoded(heartbeat))
        mirror.commit(f"{'Sync' if has_changes else 'Heartbeat of'} {clone.host}", *paths)

    def _report(self, clone: Clone, mirror: Mirror) -> None:
        result, unreadable = self.result, mirror.finder.unreadable
        if mirror.is_paused:
            limit = format_size(self._config.archive.min_free_disk)
            problem = (
                f"mirroring is paused, since it would leave under {limit} free for {clone.path}"
            )
            self.fail(AgentlogdError(problem, "Free some disk space; the next sync goes on."))
            return
        if unreadable:
            result.exit_code = EXIT_FAILED
            result.problem = f"{format_count(len(unreadable), 'source')} cannot be read"
            result.next_step = "Repair each one, fix its permissions, or move it away."
            result.warnings += [f"{path}: {why}" for path, why in unreadable.items()][:MAX_WARNINGS]
        if mirror.left_out:
            where = mirror.own.path / layout.SKIPPED
            result.warnings.append(
                f"left out {format_count(len(mirror.left_out), 'file')}: see {where}"
            )
        if mirror.unknown_files:
            files = format_count(mirror.unknown_files, "file")
            result.warnings.append(f"kept {files} of unknown project on this machine")
        result.warnings += [
            f"a damaged clone was kept in {folder}. Delete it once you miss nothing."
            for folder in damaged_clones(clone)
        ]
        if strays := recovery.leftovers(clone):
            where = clone.private / recovery.SET_ASIDE
            result.warnings.append(
                f"found in the clone and not archived: {name_some(strays)}."
                f" Look at them in {where}, then delete that folder."
            )

    def _index(self) -> None:
        if self._head_start:
            with suppress(ProcessDiedError):
                self._head_start.result()
            self.pool.close()
        self.result.warnings += index_clone(self._config).warnings
        if self._inspect:
            warnings, figures = self._inspect(self._config)
            self.result.warnings += warnings
            self.result.figures |= figures

    def _run_after_sync(self) -> None:
        archive = self._config.archive
        if not archive.after_sync:
            return
        environment = {**os.environ, "AGENTLOGD_ARCHIVE": str(archive.path)}
        limit = AFTER_SYNC_TIMEOUT_SECONDS
        try:
            done = run_process(archive.after_sync, b"", limit, environment, archive.path)
            problem = f"exited {done.returncode}: {complaint(done)}" if done.returncode else ""
        except subprocess.TimeoutExpired:
            problem = f"did not finish within {limit:.0f} s"
        if problem:
            raise AgentlogdError(
                f"after_sync {one_line(load_privacy(self._config).redact(problem), 300)}",
                "The archive is pushed. Correct that command; the next sync runs it again.",
            )
