"""When to look at the files in use, for the changes that no event told of.

The worker asks between its passes. As a scheduled job, waking twice a second would cost a fifth of
all that an idle daemon does.
"""

import time

from agentlogd.export.activity import Activity

INTERVALS_PER_POLL_WHILE_WATCHING = 4
POLLS_PER_THOROUGH_POLL = 20


class Poller:
    def __init__(self, activities: list[Activity], interval: float) -> None:
        self.due_at = time.monotonic() + interval
        self._activities = activities
        self._interval = interval
        self._intervals = 0

    def hurry(self) -> None:
        """Make the next poll a thorough one, and due now."""
        self.due_at, self._intervals = 0, -1

    def poll(self, is_watching: bool) -> list[str]:
        """The paths that have changed; none unless a poll is due."""
        if (now := time.monotonic()) < self.due_at:
            return []
        self.due_at = now + self._interval
        self._intervals += 1
        polls, rest = divmod(
            self._intervals, INTERVALS_PER_POLL_WHILE_WATCHING if is_watching else 1
        )
        thorough = polls % POLLS_PER_THOROUGH_POLL == 0
        due = (activity for activity in self._activities if not rest or activity.has_new_root())
        return [path for activity in due for path in activity.poll(thorough)]
