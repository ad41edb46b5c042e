"""Gormes: a gateway, a bbolt map of sessions with its index, and a SQLite memory."""
