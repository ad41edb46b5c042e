"""Every tool call of your coding agents, exactly once, in plain JSONL."""

__version__ = "0.1.0"
