"""A new `summary.json`: what the summarizer is asked for, and what ox will accept."""

from typing import Literal

import msgspec
from msgspec import Struct

from agentlogd.review.ledger import FAILURE_PREFIXES
from agentlogd.review.scoring import LONG_SESSION_ENTRIES, is_generic, is_short, is_statistics

MAX_TITLE_BYTES = 200
MIN_SUMMARY_BYTES = 20
# A session of more entries than this needs a longer summary, and several actions.
SHORT_SESSION_ENTRIES = 20
MIN_FULL_SUMMARY_BYTES = 80
MIN_KEY_ACTIONS = 3

# ox takes these for the chatter of a model that failed, wherever in the text they stand.
NOT_IN_A_TITLE = (
    "approve",
    "permission",
    "could you",
    "i need to",
    "let me",
    "unfortunately",
    "i apologize",
)
NOT_IN_A_SUMMARY = (
    "approve the write",
    "file write permissions",
    "could you please grant",
    "grant write access",
    "permission to write",
    "</function_results>",
    "<function_calls>",
    "<invoke",
    "<parameter",
    "tool_use",
    "mcp__",
    "i cannot write to",
    "i need to save the summary",
    "ox-summary.json",
    "push-summary",
    "let me summarize",
    "here is the summary json",
    "i'll generate the summary",
    "i'll create the summary",
    "let me read the session",
    "let me analyze the session",
)

INSTRUCTIONS = f"""\
Summarise the session for the colleagues of the person who ran it.
- title: 5 to 10 words that say what was done, with none of: {", ".join(NOT_IN_A_TITLE)}.
- summary: one paragraph on why the work was done, how, and with what result. Name no tools.
- key_actions: the steps that mattered, at least three if there were as many.
- aha_moments: the turning points, each with the seq of its entry.
- diagrams: Mermaid diagrams of what was built or found.
- sageox_insights: decisions, conventions, traps and open work that the team should know of.
Leave a list empty only if the session offers nothing for it."""


class AhaMoment(Struct):
    seq: int
    role: Literal["user", "assistant"]
    type: Literal["question", "insight", "decision", "breakthrough", "synthesis"]
    highlight: str
    why: str = ""


class Diagram(Struct):
    mermaid: str


class Insight(Struct):
    insight: str
    seq: int | None = None
    topic: str = ""
    impact: str = ""
    evidence_seq: int | None = None
    kind: str = ""


class NewSummary(Struct):
    title: str
    summary: str
    key_actions: list[str]
    outcome: Literal["success", "partial", "failed"]
    topics_found: list[str] = []
    chapter_titles: list[str] = []
    aha_moments: list[AhaMoment] = []
    diagrams: list[str | Diagram] = []
    sageox_insights: list[Insight] = []


def in_ox_shapes(new: NewSummary) -> dict[str, object]:
    """ox would silently blank a diagram that is an object, and drop `kind` and `evidence_seq`.

    There is no `quality_score`, since a low one makes ox discard the summary.
    """
    diagrams = [each if isinstance(each, str) else each.mermaid for each in new.diagrams]
    insights = [
        {
            "seq": each.seq or each.evidence_seq or 0,
            "topic": each.topic or each.kind,
            "insight": each.insight,
            "impact": each.impact,
        }
        for each in new.sageox_insights
    ]
    return msgspec.structs.asdict(new) | {
        "title": " ".join(new.title.split()),
        "diagrams": [*filter(str.strip, diagrams)],
        "sageox_insights": insights,
    }


def objection(entries: int, new: NewSummary) -> str | None:
    """Why ox would refuse this summary of a session of so many entries, or review fault it."""
    title, text = " ".join(new.title.split()), new.summary.strip()
    is_full = entries > SHORT_SESSION_ENTRIES
    min_bytes = MIN_FULL_SUMMARY_BYTES if is_full else MIN_SUMMARY_BYTES
    min_actions = MIN_KEY_ACTIONS if is_full else 1
    actions = [*filter(str.strip, new.key_actions)]
    faults = {
        "the title must have 5 to 10 words": is_short(title) or _size(title) > MAX_TITLE_BYTES,
        "the title must say what was done": is_generic(title) or title.startswith(FAILURE_PREFIXES),
        f"the summary needs at least {min_bytes} characters": _size(text) < min_bytes,
        "the summary must describe the work": is_statistics(text)
        or text.startswith(FAILURE_PREFIXES),
        f"key_actions needs {min_actions} or more items": len(actions) < min_actions,
        "aha_moments needs an item": entries > LONG_SESSION_ENTRIES and not new.aha_moments,
        **{f"the title may not contain `{word}`": word in title.lower() for word in NOT_IN_A_TITLE},
        **{f"the summary may not hold `{word}`": word in text.lower() for word in NOT_IN_A_SUMMARY},
    }
    return "; ".join(fault for fault, found in faults.items() if found) or None


def _size(text: str) -> int:
    return len(text.encode())
