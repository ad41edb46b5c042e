"""Counting what a reader passed over, and telling the user about it."""

import re
import time

from agentlogd.core.redaction import Redactor
from agentlogd.export.extraction import Extract
from agentlogd.export.ledger import Ledger
from agentlogd.export.report import Notice
from agentlogd.export.slices import Slice
from agentlogd_exporters.agent import Agent, SkipReason

ADVICE = {
    "malformed": ("damaged, and skipped", "Whole records around them were exported."),
    "oversize": ("too large, and skipped", "The records after them were exported."),
}


class Skips:
    def __init__(self, agent: Agent, ignored_types: list[str]) -> None:
        self._title = agent.title
        self._ignored_types = ignored_types
        self._unknown_types: dict[str, float] = {}

    def count_records(self, result: Slice[Extract], ledger: Ledger) -> None:
        for (reason, name), number in result.skipped.items():
            if reason != "unknown_type":
                what, next_step = ADVICE.get(reason, ADVICE["malformed"])
                notice = Notice(reason, result.source.path, f"some records are {what}", next_step)
                _count(reason, number, notice, ledger)
            elif name not in self._ignored_types:
                name = _safe_type_name(name)
                self._unknown_types[name] = time.time()
                problem = f"{self._title} writes records of the unknown type {name!r}"
                next_step = "Upgrade agentlogd; if they are harmless, add it to ignore_types."
                notice = Notice(reason, result.source.root, problem, next_step)
                _count(reason, number, notice, ledger)

    def count_files(self, unknown: list[str], ledger: Ledger) -> None:
        if unknown and (new := ledger.tables.note_unknown_files(unknown)):
            others = f" (nor are {len(new) - 1} more)" if len(new) > 1 else ""
            problem = f"not a known file of {self._title}{others}"
            next_step = "If the agent made it, its format may have changed: upgrade agentlogd."
            notice = Notice("unknown_file", new[0], problem, next_step)
            _count("unknown_file", len(new), notice, ledger)

    def take_unknown_types(self) -> dict[str, float]:
        """Those seen since the last call, each with the time."""
        seen, self._unknown_types = self._unknown_types, {}
        return seen


def _count(reason: SkipReason, number: int, notice: Notice, ledger: Ledger) -> None:
    ledger.counts.add_skipped(reason, number)
    ledger.report.skipped[reason] += number
    ledger.report.notices.append(notice)


def _safe_type_name(name: str) -> str:
    """It goes into the daemon's log, so it must be a name and not a piece of a transcript."""
    return Redactor().redact(name) if re.fullmatch(r"[\w$./:-]+", name, re.ASCII) else "(no name)"
