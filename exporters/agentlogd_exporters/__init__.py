"""Agents' files in, typed events out. Nothing in this package writes to an agent's folders."""

from importlib import import_module

from agentlogd_exporters.agent import Agent

# Each name is a module of this package that defines AGENT. It is also the config key, the log
# folder and the metric label.
PROVIDERS = (
    "codex",
    "gemini",
    "hermes",
    "claude",
    "pi",
    "cursor",
    "opencode",
    "kilo",
    "copilot",
    "qwen",
    "gormes",
)


def load_agent(provider: str) -> Agent:
    agent: Agent = import_module(f"{__name__}.{provider}").AGENT
    return agent
