"""One pass: queue what has changed, build records, write and commit them, recover."""
