"""Kilo CLI, a fork of OpenCode that keeps the same files under its own name."""

from agentlogd_exporters.opencode import agent_named

AGENT = agent_named("kilo", "Kilo CLI")
