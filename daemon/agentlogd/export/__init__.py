"""One pass: discover, read, deduplicate, redact, append; and reading the log back."""
