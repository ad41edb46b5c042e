"""The child process in which the daemon runs a task. It gets the name and the config on stdin.

So a task cannot slow the export or the scrapes, leaves no memory behind, and can be ended at once.
"""

import os
import pickle
import signal
import sys
from pkgutil import resolve_name

from agentlogd.core.errors import EXIT_LOCKED, AgentlogdError, explain
from agentlogd.core.tasks import TASKS, failure, record_task, run_task
from agentlogd.runtime.live_config import LoadedConfig

NICENESS = 10


def main() -> int:
    # As an exception, so that a git that is running gets to remove its lock files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    os.nice(NICENESS)
    name, loaded = pickle.load(sys.stdin.buffer)
    if TASKS[name].sends:
        _stop_sending_once_outdated(loaded)
    function = str(TASKS[name].function)
    try:
        return run_task(name, lambda: resolve_name(function)(loaded.config)).exit_code
    except AgentlogdError as error:
        return error.exit_code
    except Exception as error:
        record_task(name, result := failure(explain(error), name))
        return result.exit_code


def _stop_sending_once_outdated(loaded: LoadedConfig) -> None:
    """Nothing is committed or sent but by a program or a connection, so each is checked first.

    The task ends as it would on SIGTERM, and the daemon runs it again with the new config.
    """

    def check(event: str, _: object) -> None:
        if event in ("subprocess.Popen", "socket.connect") and loaded.is_outdated():
            sys.exit(EXIT_LOCKED)

    sys.addaudithook(check)


if __name__ == "__main__":
    sys.exit(main())
