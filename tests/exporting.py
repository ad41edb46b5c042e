"""The export in the test's own process, or in a child that dies at a chosen moment."""

import os
import sys
import traceback
import warnings

import msgspec

from agentlogd.core.config import load_config
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once

NEVER = 3650 * 86_400.0
KILLED = 137
# What changes the disk. Dying just before each of these covers every state that a crash can leave.
STEPS = {"write", "fsync", "replace", "rename", "unlink", "truncate", "mkdir", "commit", "open"}


def export(*providers, settle_after=NEVER, revise=False):
    config = msgspec.structs.replace(load_config(), settle_after=settle_after)
    return export_once(config, ExportOptions(providers), revise=revise)


def export_and_die(step, *providers, **options):
    return run_and_die(step, lambda: export(*providers, **options))


def is_step(event, function, steps=STEPS):
    """For `sys.setprofile`. Text has a `replace` too."""
    is_named = event == "c_call" and function.__name__ in steps
    return is_named and not isinstance(function.__self__, str | bytes)


def run_and_die(step, work, steps=STEPS):
    """Work in a child that dies at its `step`th change to the disk. Returns whether it did."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, KILLED)
        return code == KILLED

    def count_down(frame, event, function):
        nonlocal step
        if is_step(event, function, steps) and (step := step - 1) < 0:
            os._exit(KILLED)

    try:
        sys.setprofile(count_down)
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def garble(path, rng):
    """Overwrite a part of a file, or all of it."""
    size = path.stat().st_size
    start = rng.choice([0, rng.randrange(size + 1)])
    with path.open("r+b") as file:
        file.seek(start)
        file.write(rng.randbytes(rng.choice([200, 5000, size])))
