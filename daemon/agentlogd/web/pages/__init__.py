"""A page is a function that asks the history, and names a template with the values for it."""
