"""What a pass did, for the summary and the daemon's log. It never holds transcript text."""

from collections import Counter
from dataclasses import dataclass, field

from agentlogd.core.errors import Notice
from agentlogd_exporters.agent import SkipReason


@dataclass
class PassReport:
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
