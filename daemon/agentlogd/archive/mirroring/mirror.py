"""Bringing this host's folder in the clone up to date with the agents' files."""

import errno
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import compress

import msgspec

from agentlogd.archive import layout, parts
from agentlogd.archive.git.clone import Clone
from agentlogd.archive.layout import CatalogEntry, Roots, read_roots
from agentlogd.archive.mirroring.candidates import Candidate, CandidateFinder
from agentlogd.archive.mirroring.copying import LeftOutError, LogMirror, OwnFolder, require_storable
from agentlogd.archive.mirroring.drafts import Draft, DraftRules, drafts, may_draft
from agentlogd.archive.mirroring.redaction import stream_redactor, transcript_redactor
from agentlogd.archive.mirroring.state import (
    FileState,
    MirrorState,
    load_state,
    note_steps,
    save_state,
)
from agentlogd.core import paths, projects
from agentlogd.core.config import Config
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.core.projects import is_within
from agentlogd.core.text import markdown_text
from agentlogd.core.units import format_size, format_time
from agentlogd.log.files import day_files
from agentlogd.privacy.verdict import SessionVerdicts, Verdict, load_privacy_rules
from agentlogd.sources.process_pool import ProcessPool
from agentlogd.sources.slices import patiently
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import open_file

# A kill then costs at most this much work, and no push is much larger.
BATCH_BYTES = 256 * 10**6
# A large first import is pushed one such commit at a time, since git hosts limit a push's size.
BATCH_SUBJECT = "Mirror part of a backlog"
# In `FileState.copied_at`: the source has gone, and the copy was redacted under the present rules.
ORPHANED = "orphaned"
SKIPPED_HEADER = """\
# Left out of the archive

agentlogd writes this file. Credentials and config are never mirrored. Excluded projects and
forgotten sessions are not either, and are not named here.

"""
NO_PROJECT = "(no project)"


class Mirror:
    def __init__(self, config: Config, clone: Clone) -> None:
        rules = load_privacy_rules(config)
        self._config = config
        self._clone = clone
        self._privacy = rules.privacy
        self._redactor = stream_redactor(rules.privacy)
        self._state = load_state(clone, rules)
        self._draft_rules = DraftRules(rules.digest, rules.privacy, config.archive.redact)
        redactor = transcript_redactor(rules.privacy, config.archive.redact)
        self.own = OwnFolder(clone, redactor, config.archive.max_source_size)
        self.finder = CandidateFinder(config, rules, self._state, read_roots(self.own.path))
        self.copied_files = 0
        self.left_out: dict[str, str] = {}  # Path to reason.
        self.unknown_files = 0
        self.is_paused = False
        self._has_staged = self._differs = False

    def run(
        self, progress: Progress = ignore_progress, after_sources: Callable[[], None] = lambda: None
    ) -> None:
        """Write the files. All but a large backlog's batches are left for `commit`."""
        if not self._has_room(0):
            return
        with closing(ProcessPool()) as pool:
            self.finder.run(lambda done, total: progress(done, 4 * total), pool)
            if self.finder.steps:
                note_steps(self._clone, self._state, bytes(self.finder.steps))
            verdicts = self._state.verdicts(self._privacy)
            self._copy_due(verdicts, pool, progress)
        after_sources()
        if not self.is_paused:
            self._review_copies(verdicts)
            self._mirror_log(verdicts)
            self._write_skipped(verdicts)

    def commit(self, message: str, *more: str) -> None:
        """Commit what was written, and any more paths."""
        if self.stage() or more:
            self._clone.commit(more, message)
        if self._has_staged or self.finder.has_learnt:
            save_state(self._clone, self._state, self._privacy)
        self._has_staged = self._differs = self.finder.has_learnt = False

    def stage(self) -> bool:
        """Whether there is anything new. A source that was only touched gives the same copy."""
        if self.own.touched:
            self._write_catalog()
            self._differs = self._clone.stage(sorted(self.own.touched)) is not None
            self._has_staged = True
            self.own.touched.clear()
        return self._differs

    def _copy_due(self, verdicts: SessionVerdicts, pool: ProcessPool, progress: Progress) -> None:
        due, files = list(self._due_candidates(verdicts)), self._state.files
        # A copy that can be added to is not made again.
        are_drafted = [may_draft(each) and not files[each.path].prefix for each in due]
        ahead = drafts([*compress(due, are_drafted)], self._draft_rules, pool)
        batch_bytes = 0
        for done, (candidate, is_drafted) in enumerate(zip(due, are_drafted, strict=True)):
            progress(len(due) + 3 * done, 4 * len(due))
            batch_bytes += self._copy(candidate, next(ahead) if is_drafted else None, verdicts)
            if self.is_paused:
                break
            if batch_bytes >= BATCH_BYTES:
                self.commit(f"{BATCH_SUBJECT} from {self._clone.host}")
                batch_bytes = 0

    def _due_candidates(self, verdicts: SessionVerdicts) -> Iterator[Candidate]:
        for candidate in self.finder.candidates:
            known = self._state.files[candidate.path]
            if candidate.role == "index":
                candidate.stamp += f":{verdicts.stamp}:{len(self._privacy.forgotten.sessions)}"
            if known.copied_at == candidate.stamp or self._is_forgotten(
                candidate.source.modified_at
            ):
                continue
            verdict = verdicts.verdict(candidate.provider, known.origins)
            is_vouched_for = known.read_at == candidate.stamp or not verdicts.is_strict
            if candidate.role == "index" or (verdict is Verdict.ALLOWED and is_vouched_for):
                yield candidate
            elif verdict is Verdict.UNKNOWN:
                self.unknown_files += 1

    def _is_forgotten(self, modified_at: float) -> bool:
        until = self._privacy.forgotten_until
        return bool(until) and format_time(modified_at) <= until

    def _copy(self, candidate: Candidate, draft: Draft | None, verdicts: SessionVerdicts) -> int:
        """Returns the size of the copy."""
        known = self._state.files[candidate.path]
        try:
            if draft:
                self._admit(draft.source_bytes)
                self.own.write(candidate.path, [draft.text])
                known.prefix = draft.prefix
            elif candidate.role == "stored session":
                patiently(partial(self._capture, candidate))
            else:
                self._copy_file(candidate, known, verdicts)
        except LeftOutError as reason:
            self.left_out[candidate.path] = str(reason)
            return 0
        except (OSError, UnreadableError) as error:
            if isinstance(error, OSError) and self._is_about_clone(error):
                raise
            self.finder.cannot_read(candidate.source, error)
            if candidate.source.path in self.finder.unreadable:
                self.left_out[candidate.path] = (
                    f"unreadable: {self.finder.unreadable[candidate.source.path]}"
                )
            return 0
        known.archived, known.copied_at = True, candidate.stamp
        self.copied_files += 1
        return len(draft.text) if draft else parts.stored_size(self.own.path / candidate.path)

    def _is_about_clone(self, error: OSError) -> bool:
        is_in_clone = is_within(str(error.filename), str(self._clone.path))
        return is_in_clone or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

    def _copy_file(self, candidate: Candidate, known: FileState, verdicts: SessionVerdicts) -> None:
        source = candidate.source
        require_storable(candidate)
        self._admit(source.size)
        if candidate.role == "index" and verdicts.is_strict:
            keep_allowed = load_agent(candidate.provider).archiving.indexes[source.relative_path]
            with open_file(source.path) as file:
                data = keep_allowed(file.read(), partial(verdicts.allows, candidate.provider))
            self.own.copy_spooled(candidate.path, [data])
        else:
            known.prefix = self.own.copy(candidate.path, source, known.prefix)

    def _capture(self, candidate: Candidate) -> None:
        # Redacting takes long, so it waits until the agent's database is closed again.
        with self.own.spool(candidate.stored_lines()) as spool:
            self._admit(spool.tell())
            self.own.copy_from(candidate.path, spool)

    def _admit(self, size: int) -> None:
        if size > (limit := self._config.archive.max_source_size):
            raise LeftOutError(f"larger than max_source_size, {format_size(limit)}")
        if not self._has_room(size):
            raise LeftOutError("too little free disk")

    def _has_room(self, size: int) -> bool:
        free = shutil.disk_usage(self._clone.path).free
        self.is_paused = free - size < self._config.archive.min_free_disk
        return not self.is_paused

    def _review_copies(self, verdicts: SessionVerdicts) -> None:
        """Apply new exclusions and patterns to what the clone has, even if its source has gone."""
        files = self._state.files
        verdict_of = {
            path: verdicts.verdict(layout.provider_of(path) or "", known.origins)
            for path, known in (files.items() if verdicts.is_strict else ())
        }
        among_barred = self._unknown_among_barred(verdict_of)
        for path, known in files.items():
            if not known.archived:
                continue
            is_barred = verdict_of.get(path) is Verdict.BARRED or path in among_barred
            if is_barred or (not known.copied_at and self._is_forgotten_copy(path)):
                self.own.remove(path)
                known.archived, known.copied_at, known.prefix = False, "", None
            elif not known.copied_at:
                try:
                    self.own.copy_spooled(path, parts.read_joined(self.own.path / path))
                    known.copied_at = ORPHANED
                except (UnreadableError, LeftOutError) as error:
                    self.left_out[path] = f"its copy cannot be redacted again: {error}"

    def _unknown_among_barred(self, verdict_of: dict[str, Verdict]) -> set[str]:
        """Agents keep a project's files together, so one that names no project goes by the rest."""
        below: dict[str, set[Verdict]] = defaultdict(set)
        unknown = {}
        for path, verdict in verdict_of.items():
            # The first two levels, such as `claude/projects`, hold all projects.
            folders = [path.rsplit("/", up)[0] for up in range(1, path.count("/") - 1)]
            if verdict is not Verdict.UNKNOWN:
                for folder in folders:
                    below[folder].add(verdict)
            elif not any(origin.cwd for origin in self._state.files[path].origins):
                unknown[path] = folders
        return {
            path
            for path, folders in unknown.items()
            if next(filter(None, map(below.get, folders)), None) == {Verdict.BARRED}
        }

    def _mirror_log(self, verdicts: SessionVerdicts) -> None:
        """Of an agent that is turned off nothing is added, but new rules apply to what is there."""
        log = LogMirror(self.own, verdicts, self._redactor, self._privacy.forgotten_until)
        for provider in PROVIDERS:
            is_enabled = self._config.provider(provider).enabled
            files = day_files(self._config.output, provider) if is_enabled else []
            log.mirror(provider, files, self._state.days)
        for path, day in self._state.days.items():
            if day.damage:
                self.left_out[f"{path}.jsonl.gz"] = f"part of it: {day.damage}"

    def _is_forgotten_copy(self, path: str) -> bool:
        pieces = parts.pieces_of(self.own.path / path)
        return any(self._is_forgotten(piece.stat().st_mtime) for piece in pieces)

    def _write_catalog(self) -> None:
        redact = cache(self._privacy.redact)

        def public(origin: Origin) -> Origin:
            return msgspec.structs.replace(origin, cwd=origin.cwd and redact(origin.cwd))

        listed = [
            CatalogEntry(path, [*map(public, known.origins)], known.sidecar)
            for path, known in sorted(self._state.files.items())
            if known.archived
        ]
        self.own.update(layout.CATALOG, msgspec.json.Encoder().encode_lines(listed))
        used = {entry.path.partition("/")[0] for entry in listed}
        roots = Roots(folders={f: root for f, root in self.finder.roots.items() if f in used})
        self.own.update(layout.ROOTS, layout.encoded(roots))

    def _write_skipped(self, verdicts: SessionVerdicts) -> None:
        finder, named = self.finder, dict(self.left_out)
        tried = {each.source.path for each in finder.candidates if each.path in named}
        unread = {path: why for path, why in finder.unreadable.items() if path not in tried}
        if not verdicts.is_strict:  # Or else the name may be that of an excluded project.
            named |= {paths.abbreviated(path): f"unreadable: {why}" for path, why in unread.items()}
        lines = [
            f"{markdown_text(self._privacy.redact(path))}: {markdown_text(reason)}"
            for path, reason in sorted(named.items())
        ]
        unnamed = {
            "Sessions of unknown project, since they might be excluded ones": self.unknown_files,
            "Sources that cannot be read, which a sync names": verdicts.is_strict and unread,
            "Files that are named like a credential": finder.credential_files,
        }
        lines += filter(unnamed.get, unnamed)
        text = "".join(f"- {line}\n" for line in lines) or "Nothing else is left out.\n"
        self.own.update(layout.SKIPPED, (SKIPPED_HEADER + text).encode(errors="replace"))


@dataclass
class Preview:
    """What a first sync would send. A database's size is shared out among its sessions."""

    bytes_by_project: Counter[str] = field(default_factory=Counter)
    withheld_files: int = 0


def make_preview(config: Config, progress: Progress) -> Preview:
    rules, state = load_privacy_rules(config), MirrorState()
    finder = CandidateFinder(config, rules, state, {})
    with closing(ProcessPool()) as pool:
        finder.run(progress, pool)
    verdicts, result = state.verdicts(rules.privacy), Preview()
    sharing: Counter[Source] = Counter(candidate.source for candidate in finder.candidates)
    folders = {o.session_id: o.cwd for n in state.files.values() for o in n.origins[::-1] if o.cwd}
    for candidate in finder.candidates:
        origins = state.files[candidate.path].origins
        size = candidate.source.size // sharing[candidate.source]
        is_allowed = (
            candidate.role == "index"
            or verdicts.verdict(candidate.provider, origins) is Verdict.ALLOWED
        )
        if is_allowed and size <= config.archive.max_source_size:
            folder = next(filter(None, (o.cwd or folders.get(o.session_id) for o in origins)), "")
            project = paths.abbreviated(projects.repository_of(folder) or folder) if folder else ""
            result.bytes_by_project[project or NO_PROJECT] += size
        else:
            result.withheld_files += 1
    return result
