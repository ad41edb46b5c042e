"""Speed and memory, measured on the real program beside a baseline from the same run."""
