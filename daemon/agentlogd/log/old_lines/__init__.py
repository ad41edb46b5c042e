"""Taking over a folder that the older export scripts and the Claude Code hook wrote."""

from agentlogd.log.old_lines.matching import (
    OLD_PROVIDERS,
    OldLine,
    is_old_line,
    match_old_lines,
    old_command,
    unspaced,
)
from agentlogd.log.old_lines.writers import OLD_WRITER_ADVICE, find_old_writer

__all__ = [
    "OLD_PROVIDERS",
    "OLD_WRITER_ADVICE",
    "OldLine",
    "find_old_writer",
    "is_old_line",
    "match_old_lines",
    "old_command",
    "unspaced",
]
