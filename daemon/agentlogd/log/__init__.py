"""The log: its records, its files, and reading it back."""
