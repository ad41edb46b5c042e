"""The report: its figures as JSON, and the pages that present them."""

from agentlogd import keep_moved_names

keep_moved_names(__name__)
