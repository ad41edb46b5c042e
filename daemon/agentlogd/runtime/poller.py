"""When to look at the files in use, for the changes that no event told of.

The worker asks between its passes. As a scheduled job, each poll would wake two threads, and waking
is much of what an idle daemon does.
"""

import time

from agentlogd.export.activity import Activity

POLLS_PER_THOROUGH_POLL = 20


class Poller:
    def __init__(self, activities: list[Activity], interval: float) -> None:
        self.due_at = time.monotonic() + interval
        self._activities = activities
        self._interval = interval
        self._rounds = 0

    def hurry(self) -> None:
        """Make the next poll a thorough one, and due now."""
        self.due_at, self._rounds = 0, -1

    def poll(self, is_watching: bool) -> list[str]:
        """The paths that have changed; none unless a poll is due."""
        if (now := time.monotonic()) < self.due_at:
            return []
        # Where watches see every write, only a new root needs more than every fourth interval.
        pace = 2 if is_watching else 1
        self.due_at = now + pace * self._interval
        self._rounds += 1
        polls, is_between = divmod(self._rounds, pace)
        due = (agent for agent in self._activities if not is_between or agent.has_new_root())
        return [path for agent in due for path in agent.poll(polls % POLLS_PER_THOROUGH_POLL == 0)]
