"""How agentlogd is doing: the stats of the export, heartbeats, the status and its page."""
