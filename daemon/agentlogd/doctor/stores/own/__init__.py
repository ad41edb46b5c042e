"""agentlogd itself: its config, its service, its room to work, and its log."""
