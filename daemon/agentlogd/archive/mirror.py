"""Bringing this host's folder in the clone up to date with the agents' files."""

import errno
import os
import shutil
from collections.abc import Iterator
from functools import cache, partial

import msgspec

from agentlogd.archive import layout, parts
from agentlogd.archive.catalog import Listed, Roots, read_roots
from agentlogd.archive.clone import Clone
from agentlogd.archive.copying import OwnFolder
from agentlogd.archive.ledger import Note, load_ledger, save_ledger
from agentlogd.archive.log_mirror import LogMirror
from agentlogd.archive.scrub import forgetter_for, scrubber_for
from agentlogd.archive.survey import Item, Survey
from agentlogd.core.config import Config
from agentlogd.core.progress import Progress, ignore_progress
from agentlogd.core.projects import is_within
from agentlogd.core.text import markdown_text
from agentlogd.core.units import format_size, format_time
from agentlogd.log.files import day_files
from agentlogd.privacy.verdict import SessionVerdicts, Verdict, load_privacy_rules
from agentlogd.sources.slices import patiently
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import open_file

# A kill then costs at most this much work, and no push is much larger.
BATCH_BYTES = 256 * 10**6
# A large first import is pushed one such commit at a time, since git hosts limit a push's size.
BATCH_SUBJECT = "Mirror part of a backlog"
# In `Note.copied_at`: the source has gone, and the copy was redacted under the present rules.
ORPHANED = "orphaned"
SKIPPED_HEADER = """\
# Left out of the archive

agentlogd writes this file. Credentials and config are never mirrored. Excluded projects and
forgotten sessions are not either, and are not named here.

"""


class _LeftOutError(Exception):
    """Its message is the reason, for SKIPPED.md."""


class Mirror:
    def __init__(self, config: Config, clone: Clone) -> None:
        rules = load_privacy_rules(config)
        self._config = config
        self._clone = clone
        self._privacy = rules.privacy
        self._scrubber = scrubber_for(rules.privacy)
        self._ledger = load_ledger(clone, rules.digest)
        redacts = config.archive.redact
        self.own = OwnFolder(clone, self._scrubber if redacts else forgetter_for(rules.privacy))
        self.survey = Survey(config, rules, self._ledger, read_roots(self.own.path))
        self.copied_files = 0
        self.left_out: dict[str, str] = {}  # Path to reason.
        self.unknown_files = 0
        self.is_paused = False
        self._has_staged = self._differs = False

    def run(self, progress: Progress = ignore_progress) -> None:
        """Write the files. All but a large backlog's batches are left for `commit`."""
        if not self._has_room(0):
            return
        self.survey.run(lambda done, total: progress(done, 4 * total))
        verdicts = self._ledger.verdicts(self._privacy)
        due = list(self._due_items(verdicts))
        batch_bytes = 0
        for done, item in enumerate(due):
            progress(len(due) + 3 * done, 4 * len(due))
            batch_bytes += self._copy(item, verdicts)
            if self.is_paused:
                break
            if batch_bytes >= BATCH_BYTES:
                self.commit(f"{BATCH_SUBJECT} from {self._clone.host}")
                batch_bytes = 0
        if not self.is_paused:
            self._review_copies(verdicts)
            self._mirror_log(verdicts)
            self._write_skipped()

    def commit(self, message: str, *more: str) -> None:
        """Commit what was written, and any more paths."""
        if self.stage() or more:
            self._clone.commit(more, message)
        if self._has_staged or self.survey.has_learnt:
            save_ledger(self._clone, self._ledger)
        self._has_staged = self._differs = self.survey.has_learnt = False

    def stage(self) -> bool:
        """Whether there is anything new. A source that was only touched gives the same copy."""
        if self.own.touched:
            self._write_catalog()
            self._differs = self._clone.stage(sorted(self.own.touched)) is not None
            self._has_staged = True
            self.own.touched.clear()
        return self._differs

    def _due_items(self, verdicts: SessionVerdicts) -> Iterator[Item]:
        for item in self.survey.items:
            note = self._ledger.notes[item.path]
            if item.role == "index":
                item.stamp += f":{verdicts.stamp}"
            if note.copied_at == item.stamp or self._is_forgotten(item.source.modified_at):
                continue
            verdict = verdicts.verdict(item.provider, note.origins)
            is_vouched_for = note.read_at == item.stamp or not verdicts.is_strict
            if item.role == "index" or (verdict is Verdict.ALLOWED and is_vouched_for):
                yield item
            elif verdict is Verdict.UNKNOWN:
                self.unknown_files += 1

    def _is_forgotten(self, modified_at: float) -> bool:
        until = self._privacy.forgotten_until
        return bool(until) and format_time(modified_at) <= until

    def _copy(self, item: Item, verdicts: SessionVerdicts) -> int:
        """Returns the size of the copy."""
        note = self._ledger.notes[item.path]
        try:
            if item.role == "stored session":
                patiently(partial(self._capture, item))
            else:
                self._copy_file(item, note, verdicts)
        except _LeftOutError as reason:
            self.left_out[item.path] = str(reason)
            return 0
        except (OSError, UnreadableError) as error:
            if isinstance(error, OSError) and self._is_about_clone(error):
                raise
            self.survey.cannot_read(item.source, error)
            if item.source.path in self.survey.unreadable:
                self.left_out[item.path] = f"unreadable: {self.survey.unreadable[item.source.path]}"
            return 0
        note.archived, note.copied_at = True, item.stamp
        self.copied_files += 1
        return sum(piece.stat().st_size for piece in parts.pieces_of(self.own.path / item.path))

    def _is_about_clone(self, error: OSError) -> bool:
        is_in_clone = is_within(str(error.filename), str(self._clone.path))
        return is_in_clone or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

    def _copy_file(self, item: Item, note: Note, verdicts: SessionVerdicts) -> None:
        source = item.source
        # A sidecar may have any name, so its folder must be what it seems too.
        last = -2 if item.role == "sidecar" else -1
        if os.path.realpath(source.path).split("/")[last:] != source.path.split("/")[last:]:
            raise _LeftOutError("a link to a file of another name, which could be anything")
        self._admit(source.size)
        if item.role == "index" and verdicts.is_strict:
            keep_allowed = load_agent(item.provider).archiving.indexes[source.relative_path]
            with open_file(source.path) as file:
                data = keep_allowed(file.read(), partial(verdicts.allows, item.provider))
            self.own.copy_spooled(item.path, [data])
        else:
            note.prefix = self.own.copy(item.path, source, note.prefix)

    def _capture(self, item: Item) -> None:
        capture = load_agent(item.provider).archiving.capture
        assert capture
        # Redacting takes long, so it waits until the agent's database is closed again.
        with self.own.spool() as spool:
            spool.writelines(capture().dump(item.source, item.session_name))
            self._admit(spool.tell())
            self.own.copy_from(item.path, spool)

    def _admit(self, size: int) -> None:
        if size > (limit := self._config.archive.max_source_size):
            raise _LeftOutError(f"larger than max_source_size, {format_size(limit)}")
        if not self._has_room(size):
            raise _LeftOutError("too little free disk")

    def _has_room(self, size: int) -> bool:
        free = shutil.disk_usage(self._clone.path).free
        self.is_paused = free - size < self._config.archive.min_free_disk
        return not self.is_paused

    def _review_copies(self, verdicts: SessionVerdicts) -> None:
        """Apply new exclusions and patterns to what the clone has, even if its source has gone."""
        for path, note in self._ledger.notes.items():
            if not note.archived or (note.copied_at and not verdicts.is_strict):
                continue
            verdict = verdicts.verdict(layout.provider_of(path) or "", note.origins)
            if verdict is Verdict.BARRED or (not note.copied_at and self._is_forgotten_copy(path)):
                self.own.remove(path)
                note.archived, note.copied_at, note.prefix = False, "", None
            elif not note.copied_at:
                try:
                    self.own.copy_spooled(path, parts.read_joined(self.own.path / path))
                except UnreadableError as error:
                    self.left_out[path] = f"its copy cannot be redacted again: {error}"
                note.copied_at = ORPHANED

    def _mirror_log(self, verdicts: SessionVerdicts) -> None:
        """Of an agent that is turned off nothing is added, but new rules apply to what is there."""
        log = LogMirror(self.own, verdicts, self._scrubber, self._privacy.forgotten_until)
        for provider in PROVIDERS:
            is_enabled = self._config.provider(provider).enabled
            files = day_files(self._config.output, provider) if is_enabled else []
            log.mirror(provider, files, self._ledger.log_stamps)

    def _is_forgotten_copy(self, path: str) -> bool:
        pieces = parts.pieces_of(self.own.path / path)
        return any(self._is_forgotten(piece.stat().st_mtime) for piece in pieces)

    def _write_catalog(self) -> None:
        redact = cache(self._privacy.redact)

        def public(origin: Origin) -> Origin:
            return msgspec.structs.replace(origin, cwd=origin.cwd and redact(origin.cwd))

        listed = [
            Listed(path, [*map(public, note.origins)], note.sidecar)
            for path, note in sorted(self._ledger.notes.items())
            if note.archived
        ]
        self.own.update(layout.CATALOG, msgspec.json.Encoder().encode_lines(listed))
        used = {entry.path.partition("/")[0] for entry in listed}
        roots = Roots(folders={f: root for f, root in self.survey.roots.items() if f in used})
        self.own.update(layout.ROOTS, layout.encoded(roots))

    def _write_skipped(self) -> None:
        redact = self._privacy.redact
        lines = [
            f"- {markdown_text(redact(path))}: {markdown_text(reason)}\n"
            for path, reason in sorted(self.left_out.items())
        ]
        if self.unknown_files:
            lines.append("- Sessions of unknown project, since they might be excluded ones\n")
        text = SKIPPED_HEADER + ("".join(lines) or "Nothing else is left out.\n")
        self.own.update(layout.SKIPPED, text.encode())
