"""Summaries of whole sessions, by a command of the user's choice: `docs/guides/summarizer.md`."""

from agentlogd.summarizer.inputs import InputCall, InputMessage, InputStep, redact_value
from agentlogd.summarizer.requests import (
    SummarizerError,
    SummarizerMissingError,
    SummarizerTimeoutError,
)
from agentlogd.summarizer.synthesis import Summarizer, Summary, load_summarizer

__all__ = [
    "InputCall",
    "InputMessage",
    "InputStep",
    "Summarizer",
    "SummarizerError",
    "SummarizerMissingError",
    "SummarizerTimeoutError",
    "Summary",
    "load_summarizer",
    "redact_value",
]
