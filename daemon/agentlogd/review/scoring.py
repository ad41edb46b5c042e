"""The buckets, their rules, and the patterns that point to a fault in ox itself."""

import re
from collections import defaultdict
from enum import StrEnum

from msgspec import Struct

from agentlogd.review.ledger import FAILURE_PREFIXES, Session, trimmed
from agentlogd.review.memory import Memory
from agentlogd.review.transcript import is_idle

MIN_TITLE_WORDS = 4
MIN_ENTRIES_OF_A_FAILURE = 5
LONG_SESSION_ENTRIES = 50
STATISTICS_LENGTH = 80
MIN_SUMMARIES_FOR_A_PATTERN = 2


class Bucket(StrEnum):
    UNREADABLE = "unreadable"
    DRAFT = "draft"
    REMOVAL = "removal"
    META_REPAIR = "meta_repair"
    POOR_SUMMARY = "poor_summary"
    POOR_TITLE = "poor_title"
    OK = "ok"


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


class Score(Struct):
    session: Session
    bucket: Bucket
    rules: list[str] = []

    @property
    def reasons(self) -> str:
        return "; ".join(f"{rule} {REASONS[rule]}" for rule in self.rules)


def score(session: Session, memory: Memory) -> Score:
    """The first bucket that matches, and all of its rules that do."""
    if session.meta is None:
        return Score(session, Bucket.UNREADABLE)
    # Before the rest, since a recording in progress has no entries or files yet either.
    if session.is_draft:
        return Score(session, Bucket.DRAFT)
    verdicts = {
        Bucket.REMOVAL: _removal_rules(session, memory),
        Bucket.META_REPAIR: {"M1": not session.manifest and session.entries > 0},
        Bucket.POOR_SUMMARY: _summary_rules(session),
        Bucket.POOR_TITLE: _title_rules(session),
    }
    for bucket, rules in verdicts.items():
        if matched := [rule for rule, matches in rules.items() if matches]:
            return Score(session, bucket, matched)
    return Score(session, Bucket.OK)


def _removal_rules(session: Session, memory: Memory) -> dict[str, bool]:
    failed = session.summary_text("outcome") == "failed"
    return {
        "R1": not session.entries and not session.manifest,
        "R2": failed and session.entries < MIN_ENTRIES_OF_A_FAILURE,
        "R3": is_idle(session),
        "R4": memory.is_phantom(session),
    }


def _summary_rules(session: Session) -> dict[str, bool]:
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


def _title_rules(session: Session) -> dict[str, bool]:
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


def systemic_empty_titles(sessions: list[Session]) -> int:
    """How many of the scored sessions have no title, if that is over half of them; else 0."""
    titles = [session.title for session in sessions if session.meta and not session.is_draft]
    return titles.count("") if 2 * titles.count("") > len(titles) else 0


def users_with_only_statistics(sessions: list[Session]) -> dict[str, int]:
    """Each such user, with the number of their summaries."""
    summaries = defaultdict(list)
    for session in sessions:
        if session.user and (text := session.summary_text("summary")):
            summaries[session.user].append(text)
    return {
        user: len(texts)
        for user, texts in summaries.items()
        if len(texts) >= MIN_SUMMARIES_FOR_A_PATTERN and all(map(is_statistics, texts))
    }
