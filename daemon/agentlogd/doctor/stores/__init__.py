"""One module or package per store. Each has `check_store`, and a row in `examination.STORES`."""
