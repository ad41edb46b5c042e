"""What may be stored: the verdict on a session, redaction, and what was forgotten."""
