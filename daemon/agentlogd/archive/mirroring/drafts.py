"""Redacting a backlog's small files on all cores.

A helper only reads, and hands back the text: it holds no lock, so it must not write to the clone.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO

from msgspec import Struct

from agentlogd.archive.mirroring.candidates import Candidate
from agentlogd.archive.mirroring.copying import Copier, LeftOutError, require_storable
from agentlogd.archive.mirroring.redaction import StreamRedactor, transcript_redactor
from agentlogd.archive.mirroring.state import CopiedPrefix
from agentlogd.core.grouping import in_chunks
from agentlogd.privacy.verdict import Privacy
from agentlogd.sources.process_pool import ProcessPool

# Starting the pool costs about as much as redacting this.
HELPER_THRESHOLD_BYTES = 8 << 20
# No draft is larger either, so memory does not grow with a file.
JOB_BYTES = 4 << 20
# Opening a file costs about as much as redacting this.
COST_OF_A_FILE_BYTES = 16 << 10


class Draft(Struct, array_like=True):
    """A whole copy, ready to be written."""

    text: bytes
    source_bytes: int
    prefix: CopiedPrefix | None


@dataclass(frozen=True)
class DraftRules:
    digest: str  # Of the other two.
    privacy: Privacy = field(compare=False)
    redacts: bool = field(compare=False)


def may_draft(candidate: Candidate) -> bool:
    if candidate.role == "stored session":
        return True  # Its size shows only once it is read.
    is_plain = candidate.role != "index" and not candidate.path.endswith(".zst")
    return is_plain and candidate.source.size <= JOB_BYTES


def drafts(
    candidates: list[Candidate], rules: DraftRules, pool: ProcessPool
) -> Iterator[Draft | None]:
    """One for each, in order. With None, the caller makes the copy, or finds why it cannot."""
    if pool.count < 2 or sum(map(_cost, candidates)) <= HELPER_THRESHOLD_BYTES:
        yield from (None for _ in candidates)
        return
    for job, made in pool.map(_draft_each, in_chunks(candidates, JOB_BYTES, _cost), rules):
        yield from made or [None] * len(job)


def _cost(candidate: Candidate) -> int:
    size = 0 if candidate.role == "stored session" else candidate.source.size
    return COST_OF_A_FILE_BYTES + size


class _Drafter(Copier):
    text = b""

    def write(self, path: str, chunks: Iterable[bytes], keep: int = 0) -> None:
        self.text = _joined(chunks)

    def draft(self, candidate: Candidate) -> Draft:
        if candidate.role == "stored session":
            lines = _joined(candidate.stored_lines())
            self.copy_from(candidate.path, BytesIO(lines))
            return Draft(self.text, len(lines), None)
        require_storable(candidate)
        prefix = self.copy(candidate.path, candidate.source, None)
        return Draft(self.text, candidate.source.size, prefix)


def _joined(chunks: Iterable[bytes]) -> bytes:
    text = BytesIO()
    for chunk in chunks:
        text.write(chunk)
        if text.tell() > JOB_BYTES:
            raise LeftOutError("too large for a draft")
    return text.getvalue()


@lru_cache(1)
def _redactor(rules: DraftRules) -> StreamRedactor | None:
    """What it has learnt of keys serves the next job too."""
    return transcript_redactor(rules.privacy, rules.redacts)


def _draft_each(candidates: list[Candidate], rules: DraftRules) -> list[Draft | None]:
    drafter, room = _Drafter(_redactor(rules), JOB_BYTES), 4 * JOB_BYTES
    made: list[Draft | None] = [None] * len(candidates)
    for number, candidate in enumerate(candidates):
        with suppress(Exception):  # The caller meets the same fault, and reports it.
            made[number] = draft = drafter.draft(candidate)
            room -= len(draft.text)
        if room < 0:
            break
    return made
