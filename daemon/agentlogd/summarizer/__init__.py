"""Summaries of whole sessions, by a command of the user's choice: `docs/guides/summarizer.md`."""

from agentlogd.summarizer.entries import Call, Entry, Said
from agentlogd.summarizer.program import (
    SummarizerError,
    SummarizerMissingError,
    SummarizerTimeoutError,
)
from agentlogd.summarizer.synthesis import Summarizer, Summary, load_summarizer

__all__ = [
    "Call",
    "Entry",
    "Said",
    "Summarizer",
    "SummarizerError",
    "SummarizerMissingError",
    "SummarizerTimeoutError",
    "Summary",
    "load_summarizer",
]
