"""The audited repository: its paths, its rules for stale ones, and the docs that name them."""
