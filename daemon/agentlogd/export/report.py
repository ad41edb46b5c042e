"""What a pass did, for the summary and the daemon's log. It never holds transcript text."""

from collections import Counter
from dataclasses import dataclass, field

from agentlogd_exporters.agent import SkipReason


@dataclass(frozen=True)
class Notice:
    """Something that the user should hear about."""

    event: str
    path: str
    problem: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}. {self.next_step}"


@dataclass
class Report:
    slices_read: int = 0
    calls: int = 0
    # Of those calls, the ones written without a result.
    pending: int = 0
    usage_records: int = 0
    # By `--all`: records that changed, and lines of the older scripts that were replaced.
    corrected: int = 0
    replaced_old_lines: int = 0
    skipped: Counter[SkipReason] = field(default_factory=Counter)
    notices: list[Notice] = field(default_factory=list)
