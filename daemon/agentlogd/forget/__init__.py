"""Removing a session, a project, a host or a secret from the log and the index, for good."""

from agentlogd.forget.plan import Plan, Target, make_plan
from agentlogd.forget.removal import carry_out
from agentlogd.forget.secret import MAX_SECRET_BYTES, Secret

__all__ = ["MAX_SECRET_BYTES", "Plan", "Secret", "Target", "carry_out", "make_plan"]
