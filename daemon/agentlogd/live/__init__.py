"""The sessions that are running on this machine, from its processes and their transcripts.

It needs neither the daemon nor the index, and writes nothing.
"""

from agentlogd.live.view import STATES, LiveSession, LiveView

__all__ = ["STATES", "LiveSession", "LiveView"]
