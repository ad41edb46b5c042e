"""Reading hosts' sessions back out of the clone, for the index or for `archive restore`."""
