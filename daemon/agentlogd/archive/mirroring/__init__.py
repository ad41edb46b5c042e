"""Copying this host's sessions and log into its folder of the clone, redacted."""
