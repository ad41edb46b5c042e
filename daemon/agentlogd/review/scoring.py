"""The review of a ledger: each session's bucket, and what stands out. It changes no ledger."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.errors import explain
from agentlogd.core.storage import JsonFormat
from agentlogd.core.units import format_count
from agentlogd.review import ox
from agentlogd.review.ledger import (
    FAILURE_PREFIXES,
    OxLedger,
    OxSession,
    Raw,
    find_ledgers,
    is_idle,
    ledgers_of,
    project_around,
    read_sessions,
    require_ledgers,
    trimmed,
)
from agentlogd.review.problems import FailureMode, Problem, breach_by

MIN_TITLE_WORDS = 4
MIN_ENTRIES_OF_A_FAILURE = 5
LONG_SESSION_ENTRIES = 50
STATISTICS_LENGTH = 80
MIN_SUMMARIES_FOR_A_PATTERN = 2

REASONS = {
    "R1": "no entries, no files",
    "R2": "failed at once",
    "R3": "only started and stopped",
    "R4": "phantom object",
    "M1": "empty manifest",
    "S1": "no summary",
    "S2": "empty fields",
    "S3": "only statistics",
    "S4": "short title or failure text",
    "S5": "no diagram or aha moment",
    "T1": "empty title",
    "T2": "generic title",
    "T3": "short title",
}

_COUNTS = re.compile(r"\d+ user message(?:s|\(s\))?, \d+ assistant response", re.I)
_ONLY_COUNTS = re.compile(r"\W*+(?:(?:\d++|messages?|responses?|user|assistant|and)\W*+)++", re.I)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_ONLY_A_DATE = re.compile(
    r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? )?"
    rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH})(?:,? \d{{4}})?)"
    r"(?:(?:T|,? (?:at )?)\d\d?[:-]\d\d[\d:.-]*(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|\+[\d:]+))?)?",
    re.I,
)


class RepairHistory(Struct):
    """Sessions go by name, so that a ledger can move."""

    phantoms: dict[str, str] = {}  # The SHA-256 of the transcript that the server does not have.
    pushed: dict[str, str] = {}  # When a new summary was last pushed.

    @staticmethod
    def load() -> "RepairHistory":
        return _FORMAT.load_or_empty(paths.data_folder() / "review.json")

    def save(self) -> None:
        _FORMAT.save(paths.data_folder() / "review.json", self)

    def is_phantom(self, session: OxSession) -> bool:
        """A session that was uploaded again has another object, and so is none any more."""
        transcript = session.transcript_object
        return transcript is not None and self.phantoms.get(session.name) == transcript.sha256

    def was_overwritten(self, session: OxSession) -> bool:
        return session.name in self.pushed and session.has_failure_stub


_FORMAT = JsonFormat(
    RepairHistory,
    version=1,
    if_damaged="Delete it; `agentlogd review apply` will find the phantom objects again.",
)


class Bucket(StrEnum):
    UNREADABLE = "unreadable"
    DRAFT = "draft"
    REMOVAL = "removal"
    META_REPAIR = "meta_repair"
    POOR_SUMMARY = "poor_summary"
    POOR_TITLE = "poor_title"
    OK = "ok"


class Score(Struct):
    session: OxSession
    bucket: Bucket
    rules: list[str] = []

    @property
    def reasons(self) -> str:
        return "; ".join(f"{rule} {REASONS[rule]}" for rule in self.rules)


def score(session: OxSession, history: RepairHistory) -> Score:
    """The first bucket that matches, and all of its rules that do."""
    if session.meta is None:
        return Score(session, Bucket.UNREADABLE)
    # Before the rest, since a recording in progress has no entries or files yet either.
    if session.is_draft:
        return Score(session, Bucket.DRAFT)
    verdicts = {
        Bucket.REMOVAL: _removal_rules(session, history),
        Bucket.META_REPAIR: {"M1": not session.manifest and session.entries > 0},
        Bucket.POOR_SUMMARY: _summary_rules(session),
        Bucket.POOR_TITLE: _title_rules(session),
    }
    for bucket, rules in verdicts.items():
        if matched := [rule for rule, matches in rules.items() if matches]:
            return Score(session, bucket, matched)
    return Score(session, Bucket.OK)


def _removal_rules(session: OxSession, history: RepairHistory) -> dict[str, bool]:
    failed = session.summary_text("outcome") == "failed"
    return {
        "R1": not session.entries and not session.manifest,
        "R2": failed and session.entries < MIN_ENTRIES_OF_A_FAILURE,
        "R3": is_idle(session),
        "R4": history.is_phantom(session),
    }


def _summary_rules(session: OxSession) -> dict[str, bool]:
    if (summary := session.summary) is None:
        return {"S1": True}
    title, text = session.summary_text("title"), session.summary_text("summary")
    is_rich = _has_text(summary.get("diagrams")) and _has_text(summary.get("aha_moments"))
    return {
        "S2": not (title and text and _has_text(summary.get("key_actions"))),
        "S3": is_statistics(text),
        "S4": is_short(title) or title.startswith(FAILURE_PREFIXES),
        "S5": session.entries > LONG_SESSION_ENTRIES and not is_rich,
    }


def _title_rules(session: OxSession) -> dict[str, bool]:
    empty = not session.title
    generic = is_generic(session.title) or is_generic(session.summary_text("title"))
    return {"T1": empty, "T2": generic, "T3": not (empty or generic) and is_short(session.title)}


def _has_text(value: object) -> bool:
    """Whether a list has a string that is not blank, by itself or in an object."""
    for item in value if isinstance(value, list) else [value]:
        if any(map(trimmed, item.values() if isinstance(item, dict) else [item])):
            return True
    return False


def is_short(title: str) -> bool:
    return len(title.split()) < MIN_TITLE_WORDS


def is_generic(title: str) -> bool:
    title = " ".join(title.split())
    return title.lower().startswith("session recording") or bool(_ONLY_A_DATE.fullmatch(title))


def is_statistics(summary: str) -> bool:
    if _COUNTS.match(summary):
        return True
    return len(summary) < STATISTICS_LENGTH and bool(_ONLY_COUNTS.fullmatch(summary))


def systemic_empty_titles(sessions: list[OxSession]) -> int:
    """How many of the scored sessions have no title, if that is over half of them; else 0."""
    titles = [session.title for session in sessions if session.meta and not session.is_draft]
    return titles.count("") if 2 * titles.count("") > len(titles) else 0


class Review(Struct):
    ledger: OxLedger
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


def ledgers_to_review(project: Path | None) -> list[OxLedger]:
    """Those of the project that is named or current; outside a project, all."""
    if project:
        return require_ledgers(project)
    current = project_around(Path.cwd())
    return ledgers_of(current) if current else find_ledgers()


def review(ledger: OxLedger, history: RepairHistory) -> Review:
    try:
        sessions = read_sessions(ledger.path)
    except OSError as error:
        return Review(ledger, error=str(explain(error)))
    return Review(
        ledger,
        [score(session, history) for session in sessions],
        [*_patterns(sessions)],
        [problem for session in sessions for problem in visible_problems(session, history)],
        # ox has a daemon for each project, and answers only inside it.
        ox.daemon_state(ledger.project.folder) if ledger.project else "unknown",
    )


def visible_problems(session: OxSession, history: RepairHistory) -> Iterator[Problem]:
    """The failure modes that show without a download."""
    if breach := breach_by(session.name, session.raw):
        yield breach
    if session.raw is Raw.EMPTY:
        yield Problem(FailureMode.EMPTY_STUB, session.name, "its raw.jsonl has 0 bytes")
    if history.is_phantom(session):
        yield Problem(FailureMode.PHANTOM_OID, session.name, "an earlier download got a 404")
    if history.was_overwritten(session):
        detail = f"a failure text replaced the summary pushed at {history.pushed[session.name]}"
        yield Problem(FailureMode.DAEMON_OVERWRITE, session.name, detail)


def _patterns(sessions: list[OxSession]) -> Iterator[str]:
    if untitled := systemic_empty_titles(sessions):
        yield f"over half of the titles are empty ({format_count(untitled, 'session')})"
    summaries = defaultdict(list)
    for session in sessions:
        if session.user and (text := session.summary_text("summary")):
            summaries[session.user].append(text)
    for user, texts in summaries.items():
        if len(texts) >= MIN_SUMMARIES_FOR_A_PATTERN and all(map(is_statistics, texts)):
            yield f"all {len(texts)} summaries of {user} are only statistics"
