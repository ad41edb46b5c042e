"""Read-only audits of agents' live state, and of agentlogd's own.

The daemon imports this, so each function imports what it needs when it is called.
"""

import time

from agentlogd.core.config import Config
from agentlogd.core.tasks import TaskResult
from agentlogd.core.units import format_time

__all__ = ["extractor_backlogs", "run_doctor"]


def run_doctor(config: Config) -> TaskResult:
    """The daily task. Its figures count findings by `STORE/SEVERITY`."""
    from agentlogd.doctor.examination import as_task_result, examine
    from agentlogd.doctor.scope import Scope

    since = format_time(max(time.time() - config.doctor.since, 0))
    return as_task_result(examine(Scope(config, tuple(config.doctor.paths), since=since)))


def extractor_backlogs(config: Config) -> dict[tuple[str, str], int]:
    """Turns that wait for a memory extractor, by store and profile. Cheap, and copies nothing."""
    from agentlogd.doctor.stores.gormes.memory import backlogs

    return {("gormes", profile): turns for profile, turns in backlogs(config.doctor.paths).items()}
