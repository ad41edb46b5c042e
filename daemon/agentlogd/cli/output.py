"""Printing. Data goes to stdout, everything else to stderr, and no text can steer a terminal."""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click
import msgspec

from agentlogd.core.errors import UsageError
from agentlogd.core.progress import Progress
from agentlogd.core.tables import terminal_cells
from agentlogd.core.text import printable

PROGRESS_DELAY_SECONDS = 1.0


def print_json(value: object) -> None:
    """Print plain values, Structs, dataclasses and paths. ASCII only, so it is safe to look at."""
    print(json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2).replace("\x7f", r"\u007f"))


def print_text(text: str) -> None:
    print(printable(text))


def finish_printing() -> None:
    """Raises OSError, unless the reader has only gone, as `head` does."""
    try:
        sys.stdout.flush()
    except OSError as error:
        # Or Python would try again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, error.strerror, "stdout") from None


def say(text: str) -> None:
    with suppress(OSError):  # Or with `2>&1` it would overtake what it remarks on.
        sys.stdout.flush()
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    say(f"warning: {text}")


def format_table(header: Sequence[str], rows: Sequence[Sequence[str | int]]) -> str:
    return "\n".join("  ".join(row).rstrip() for row in terminal_cells(header, rows))


def confirm(question: str, *, yes: bool) -> None:
    """Return only if the user agrees, on a terminal or by `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask on, so nothing was done", "Add --yes.")
    click.confirm(question, abort=True, err=True)


@contextmanager
def progress_bar(label: str, delay: float = PROGRESS_DELAY_SECONDS) -> Iterator[Progress]:
    """A function to call with (done, total). A bar appears on a terminal once work takes long."""
    started = time.monotonic()
    bar = None

    def update(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            if time.monotonic() - started < delay or not sys.stderr.isatty():
                return
            from rich.console import Console
            from rich.progress import Progress as Bar

            bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(label)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()
