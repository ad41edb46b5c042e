"""The child process in which the daemon runs a task. It gets the name and the config on stdin.

So a task cannot slow the export or the scrapes, leaves no memory behind, and can be ended at once.
"""

import os
import pickle
import signal
import sys
from pkgutil import resolve_name

from agentlogd.core.errors import AgentlogdError, explain
from agentlogd.core.tasks import TASKS, failure, record_task, run_task

NICENESS = 10


def main() -> int:
    # As an exception, so that a git that is running gets to remove its lock files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    os.nice(NICENESS)
    name, config = pickle.load(sys.stdin.buffer)
    try:
        return run_task(name, lambda: resolve_name(str(TASKS[name].function))(config)).exit_code
    except AgentlogdError as error:
        return error.exit_code
    except Exception as error:
        record_task(name, result := failure(explain(error), name))
        return result.exit_code


if __name__ == "__main__":
    sys.exit(main())
