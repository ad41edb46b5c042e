"""Kilo CLI: OpenCode's database under another name."""

from tests.agents import opencode


class Simulator(opencode.Simulator):
    provider = "kilo"
    styles = ("database",)
