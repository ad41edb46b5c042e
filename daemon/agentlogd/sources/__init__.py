"""Finding the agents' files, and reading them in slices."""
