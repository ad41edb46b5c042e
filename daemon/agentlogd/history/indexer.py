"""One update of the index: read what has changed, then derive what a query needs."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from agentlogd.core.config import HOUR, Config
from agentlogd.core.damage import note_index_is_filled
from agentlogd.core.errors import EXIT_FAILED
from agentlogd.core.host_identity import host_name
from agentlogd.core.progress import Progress
from agentlogd.core.tasks import TaskResult
from agentlogd.core.units import format_count
from agentlogd.history.database import save_setting, setting, writing_index
from agentlogd.history.derived import preview_new, summarise_stale
from agentlogd.history.erasure import Eraser
from agentlogd.history.from_log import LogIndexer
from agentlogd.history.from_transcripts import TranscriptIndexer
from agentlogd.history.model import Filter, Transcripts
from agentlogd.history.patterns import note_patterns
from agentlogd.history.queries import History
from agentlogd.history.schema import LACKS_TEXT
from agentlogd.history.usage import usage_table
from agentlogd.history.writer import IndexWriter
from agentlogd.log.files import FileKind
from agentlogd.privacy.learning import learn_exclusions
from agentlogd.privacy.verdict import Selection, load_privacy
from agentlogd.sources.listing import AgentFiles, list_sources
from agentlogd.sources.process_pool import ProcessPool
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.discovery import Source, stat_source

MAX_WARNINGS = 20
HELPER_WAIT_SECONDS = 0.02
# For the progress bar: the share of reading, in thousandths. Indexing the words is the rest.
READING_SHARE = 750
# Less than this is indexed too quickly to be worth putting off.
LONG_IMPORT_BYTES = 32 << 20
# No longer, since an agent deletes old transcripts, and the index is to outlive them.
TEXT_WAIT_SECONDS = HOUR


@contextmanager
def indexing(
    config: Config, alias: str, host: str, wait_seconds: float, progress: Progress
) -> Iterator["Indexer"]:
    with writing_index(wait_seconds) as database, closing(ProcessPool()) as pool:
        yield Indexer(config, IndexWriter(database, alias, host), pool, progress)


class Indexer:
    def __init__(
        self, config: Config, writer: IndexWriter, pool: ProcessPool, progress: Progress
    ) -> None:
        self.writer = writer
        self._config = config
        self._pool = pool
        self._progress = progress
        # Loaded under the lock, since the user may just have had something forgotten.
        self._selection = Selection(load_privacy(config))
        self._completes_text = False
        self._follow_config()

    def log_indexers(self, output: Path, kind: FileKind | None = None) -> list[LogIndexer]:
        privacy = self._selection.privacy
        # The export has applied the built-in rules, but perhaps not all of the user's. The
        # archive's logs may have been written under older rules.
        is_archived = output != self._config.output
        redact = is_archived or bool(self._config.redact_patterns or privacy.forgotten.secrets)
        return [
            LogIndexer(self.writer, load_agent(provider), output, privacy, redact, kind)
            for provider in PROVIDERS
        ]

    def put_off_text(self, exported: Mapping[str, AgentFiles]) -> bool:
        """Whether a long first import may stop at the log for now. If so, the index notes it."""
        database, privacy = self.writer.database, self._selection.privacy
        if privacy.excludes_projects or privacy.forgotten.sessions:
            return False  # It may take a transcript to tell that a session is to be hidden.
        if until := setting(database, LACKS_TEXT):
            return 0 < float(until) - time.time() <= TEXT_WAIT_SECONDS
        if database.execute("SELECT 1 FROM sessions").fetchone():
            return False
        listings = [files.listing for files in exported.values() if files.listing]
        if sum(source.size for each in listings for source in each.sources) < LONG_IMPORT_BYTES:
            return False
        save_setting(database, LACKS_TEXT, str(time.time() + TEXT_WAIT_SECONDS))
        return True

    def own_transcript_indexers(
        self, exported: Mapping[str, AgentFiles] | None = None
    ) -> list[TranscriptIndexer]:
        """`exported` is what an export has listed. If that was just now, it is not done again."""
        if setting(self.writer.database, LACKS_TEXT):
            self.writer.database.execute("INSERT OR IGNORE INTO stale SELECT id FROM sessions")
            save_setting(self.writer.database, LACKS_TEXT, "0")
            self._completes_text = True
        recent = {name: files.recent_listing() for name, files in (exported or {}).items()}
        indexers = []
        for agent in map(load_agent, self._config.enabled_providers()):
            listing = recent.get(agent.name) or list_sources(agent, self._config.roots(agent))
            for path, reason in listing.unreadable.items():
                self.writer.cannot_read(path, reason)
            checkpoints = self.writer.checkpoints(agent, "transcripts")
            indexer = TranscriptIndexer(
                self.writer, agent, self._selection, checkpoints, self._pool
            )
            privacy = self._selection.privacy
            undecided = learn_exclusions(privacy, agent, listing.sources.copy, self._pool)
            for failure in undecided:
                if not failure.passing:
                    self.writer.cannot_read(failure.source.path, failure.reason)
            waiting = {failure.source.path for failure in undecided}
            indexer.add([s for s in checkpoints.sweep(listing.sources) if s.path not in waiting])
            indexers.append(indexer)
        return indexers

    def read_archived(self, transcripts: Transcripts) -> None:
        agent = load_agent(transcripts.provider)
        checkpoints = self.writer.checkpoints(agent, f"transcripts/{transcripts.root_name}")
        stable_root = f"{self.writer.host}/{agent.name}"
        is_source = re.compile(agent.layout.sources, re.DOTALL).fullmatch
        stamps = {file.name: file.stamp for file in transcripts.files if is_source(file.name)}

        def stable(name: str, size: int = 0) -> Source:
            return Source(stable_root, f"{stable_root}/{name}", size, 0, stamps[name])

        names = [source.relative_path for source in checkpoints.sweep(map(stable, stamps))]
        if not names:
            return
        indexer = TranscriptIndexer(
            *(self.writer, agent, self._selection, checkpoints, self._pool),
            stable=lambda source: stable(source.relative_path, source.size),
        )
        with transcripts.materialise(names) as root:
            sources = []
            for name in names:
                with suppress(FileNotFoundError):
                    is_database = agent.layout.is_database(name)
                    sources.append(stat_source(str(root), f"{root}/{name}", is_database))
            indexer.add(sources)
            self.read([], [indexer])

    def read(self, logs: list[LogIndexer], transcripts: list[TranscriptIndexer]) -> None:
        def left() -> int:
            return sum(log.bytes for log in logs) + sum(each.backlog.bytes for each in transcripts)

        total = max(left(), 1)
        for _ in _in_turns(logs, transcripts):
            self.writer.commit_now_and_then(preview_new)
            self._progress(max(total - left(), 0) * READING_SHARE // total, 1000)

    def redact_anew(self, providers: Sequence[str]) -> None:
        """Apply the present rules to what is stored, and have the sources read again."""
        eraser = Eraser(self.writer.database)
        eraser.redact(self._selection.privacy.redact, providers)
        eraser.drop_checkpoints()
        note_patterns(self.writer.database, self._config.redact_patterns, not providers)
        self.writer.redacts_anew = True

    def claim_unchosen_name(self) -> None:
        """Sessions from before the user chose a name for this machine belong under that name."""
        unchosen = host_name(msgspec.structs.replace(self._config, host=None))
        if unchosen != self.writer.host:
            self.writer.database.execute(
                "UPDATE sessions SET host = ? WHERE host = ? AND feed = ?",
                (self.writer.host, unchosen, self.writer.machine),
            )

    def cost_figures(self) -> dict[str, float]:
        """What this machine has spent today and this month. Call after `finish`.

        A figure bears its date, so that the metrics never take yesterday's for today's.
        """
        privacy, prices = self._selection.privacy, self._config.prices
        history = History(self.writer.database, privacy, prices=prices)
        today = time.strftime("%Y-%m-%d")
        figures: dict[str, float] = {}
        for period, first_day in ((today, today), (today[:7], f"{today[:7]}-01")):
            wanted = Filter(host=self.writer.host, since=first_day, until=today).resolved()
            table = usage_table(history, "provider", wanted)
            figures |= {f"cost/{row.key}/{period}": row.cost_usd or 0 for row in table.rows}
            figures[f"unpriced/{period}"] = len(table.unpriced_models)
        return figures

    def finish(self, *, with_pages: bool = True) -> TaskResult:
        writer = self.writer
        self._pool.close()
        for done, total in summarise_stale(writer.database, with_pages=with_pages):
            writer.commit_now_and_then()
            self._progress(READING_SHARE + done * (1000 - READING_SHARE) // total, 1000)
        if self._completes_text:
            writer.database.execute("DELETE FROM settings WHERE name = ?", (LACKS_TEXT,))
        Eraser(writer.database).finish()
        counts = writer.database.execute(
            "SELECT count(*), total(messages), total(calls) FROM sessions"
            " WHERE feed = ? AND started_at IS NOT NULL AND NOT is_memory",
            (writer.machine,),
        ).fetchone()
        if counts[0]:
            note_index_is_filled()
        result = TaskResult(
            warnings=writer.warnings[:MAX_WARNINGS],
            figures=dict(zip(("sessions", "messages", "calls"), map(int, counts), strict=True)),
        )
        if writer.warnings:
            result.exit_code = EXIT_FAILED
            result.problem = f"{format_count(len(writer.warnings), 'file')} could not be indexed"
            result.next_step = "Repair each, fix its permissions or move it away."
        return result

    def _follow_config(self) -> None:
        database = self.writer.database
        if setting(database, "selection") != self._selection.signature:
            database.execute("DELETE FROM checkpoints")  # What was left out may now be wanted.
            save_setting(database, "selection", self._selection.signature)
        note_patterns(database, self._config.redact_patterns)


def _in_turns(logs: list[LogIndexer], transcripts: list[TranscriptIndexer]) -> Iterator[None]:
    """Read the log here while helpers read transcripts.

    All agents go at once, since one large database can keep only one helper busy.
    """
    for log in logs:
        for _ in log.read():
            yield
            for indexer in transcripts:
                yield from indexer.read_ready(0)
    while any(indexer.backlog.paths for indexer in transcripts):
        for indexer in transcripts:
            yield from indexer.read_ready(HELPER_WAIT_SECONDS)
