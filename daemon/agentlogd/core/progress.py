"""How long work says how far it has come."""

from collections.abc import Callable

# Called often, with how much is done and of how much.
Progress = Callable[[int, int], object]


def ignore_progress(done: int, total: int) -> None:
    pass
