"""Noticing when the machine has slept or its clock was set back.

The monotonic clock stands still during sleep, on Linux and macOS alike, so both show as a gap
between it and the wall clock.
"""

import threading
import time
from collections import deque

SMALLEST_JUMP_SECONDS = 2.0
REMEMBERED_SLEEPS = 1000


class Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offset = time.time() - time.monotonic()
        self._sleeps: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_SLEEPS)
        self._jumps = 0

    def jumps(self) -> int:
        """How often the wall clock has jumped so far, either way."""
        with self._lock:
            now = time.time()
            offset = now - time.monotonic()
            jump, self._offset = offset - self._offset, offset
            if jump > SMALLEST_JUMP_SECONDS:
                self._sleeps.append((now - jump, now))
            self._jumps += abs(jump) > SMALLEST_JUMP_SECONDS
            return self._jumps

    def asleep_since(self, moment: float) -> float:
        self.jumps()  # The caller may be the first to wake.
        with self._lock:
            return sum(max(end - max(start, moment), 0) for start, end in self._sleeps)
