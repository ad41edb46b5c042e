"""One module per store. Each has `audit(scope)`, and a row in `examination.STORES`."""
