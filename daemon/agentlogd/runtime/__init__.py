"""The daemon: its worker, watcher, scheduler, metrics and log."""
