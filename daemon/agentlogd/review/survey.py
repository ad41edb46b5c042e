"""The review of a ledger: every session's score, and what stands out. It changes nothing."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from agentlogd.core.errors import explain
from agentlogd.core.units import format_count
from agentlogd.review import ox
from agentlogd.review.invariant import breach_by
from agentlogd.review.ledger import Raw, Session, read_sessions
from agentlogd.review.memory import Memory
from agentlogd.review.places import (
    Ledger,
    find_ledgers,
    ledgers_of,
    project_around,
    require_ledgers,
)
from agentlogd.review.problems import Mode, Problem
from agentlogd.review.scoring import (
    Bucket,
    Score,
    score,
    systemic_empty_titles,
    users_with_only_statistics,
)


class Review(Struct):
    ledger: Ledger
    scores: list[Score] = []
    patterns: list[str] = []
    problems: list[Problem] = []
    daemon: str = "unknown"
    error: str | None = None  # Why the ledger could not be read at all.

    def bucket(self, bucket: Bucket) -> list[Score]:
        return [scored for scored in self.scores if scored.bucket is bucket]

    @property
    def raw_not_pointer(self) -> int:
        return sum(scored.session.raw.displaces_pointer for scored in self.scores)

    @property
    def is_healthy(self) -> bool:
        all_fine = all(scored.bucket in (Bucket.OK, Bucket.DRAFT) for scored in self.scores)
        return all_fine and not (self.problems or self.error)


def ledgers_to_review(project: Path | None) -> list[Ledger]:
    """Those of the project that is named or current; outside a project, all."""
    if project:
        return require_ledgers(project)
    current = project_around(Path.cwd())
    return ledgers_of(current) if current else find_ledgers()


def review(ledger: Ledger, memory: Memory) -> Review:
    try:
        sessions = read_sessions(ledger.path)
    except OSError as error:
        return Review(ledger, error=str(explain(error)))
    return Review(
        ledger,
        [score(session, memory) for session in sessions],
        [*_patterns(sessions)],
        [problem for session in sessions for problem in visible_problems(session, memory)],
        # ox has a daemon for each project, and answers only inside it.
        ox.daemon_state(ledger.project.folder) if ledger.project else "unknown",
    )


def visible_problems(session: Session, memory: Memory) -> Iterator[Problem]:
    """The failure modes that show without a download."""
    if breach := breach_by(session.name, session.raw):
        yield breach
    if session.raw is Raw.EMPTY:
        yield Problem(Mode.EMPTY_STUB, session.name, "its raw.jsonl has 0 bytes")
    if memory.is_phantom(session):
        yield Problem(Mode.PHANTOM_OID, session.name, "an earlier download got a 404")
    if memory.was_overwritten(session):
        detail = f"a failure text replaced the summary pushed at {memory.pushed[session.name]}"
        yield Problem(Mode.DAEMON_OVERWRITE, session.name, detail)


def _patterns(sessions: list[Session]) -> Iterator[str]:
    if untitled := systemic_empty_titles(sessions):
        yield f"over half of the titles are empty ({format_count(untitled, 'session')})"
    for user, summaries in users_with_only_statistics(sessions).items():
        yield f"all {summaries} summaries of {user} are only statistics"
