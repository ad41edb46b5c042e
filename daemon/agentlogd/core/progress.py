"""How long work says how far it has come."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Called often, with how much is done and of how much.
Progress = Callable[[int, int], object]
# Shows one piece of work under a label.
ProgressBar = Callable[[str], AbstractContextManager[Progress]]


def ignore_progress(done: int, total: int) -> None:
    pass


def no_progress_bar(label: str) -> AbstractContextManager[Progress]:
    return nullcontext(ignore_progress)
