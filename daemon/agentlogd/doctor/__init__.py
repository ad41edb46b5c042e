"""Read-only audits of agents' live state, and of agentlogd's own."""
