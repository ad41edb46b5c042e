"""The ways in which work on the archive fails, each with its exit code."""

from collections.abc import Sequence

from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.text import one_line

EXIT_NO_ALIAS = 3
EXIT_FOREIGN_CHANGES = 4
EXIT_REMOTE = 5
EXIT_REFUSED = 5
EXIT_CONFLICT = 6
EXIT_STALE_INDEX = 7
MAX_PATHS_NAMED = 3
REPAIR_STEP = "Run `agentlogd archive check --repair`."


class RemoteError(AgentlogdError):
    def __init__(
        self,
        problem: str,
        next_step: str = "Check the network, and that git reaches it without asking for anything.",
    ) -> None:
        super().__init__(problem, next_step, EXIT_REMOTE)


class NotIngestHostError(UsageError):
    pass


def name_some(paths: Sequence[str]) -> str:
    more = len(paths) - MAX_PATHS_NAMED
    named = ", ".join(map(one_line, paths[:MAX_PATHS_NAMED]))
    return f"{named} and {more:,} more" if more > 0 else named
