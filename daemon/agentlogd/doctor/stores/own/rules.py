"""What can be wrong with agentlogd, and what to do about it."""

from agentlogd.doctor.model import Concern, Fix, Rule, Severity

CONFIG_INVALID = Rule(
    "config_invalid",
    Severity.ERROR,
    Concern.RUNTIME,
    "the config is refused, so this audit went by the defaults",
    Fix.CODE,
    "Correct the file. Until then the daemon does not start.",
)
NEWER_FORMAT = Rule(
    "newer_format",
    Severity.ERROR,
    Concern.RUNTIME,
    "a newer agentlogd has written here",
    Fix.CODE,
    "Upgrade agentlogd.",
)
SERVICE_MISSING = Rule(
    "service_missing",
    Severity.INFO,
    Concern.RUNTIME,
    "no daemon is running; `agentlogd service install` sets one up",
)
SERVICE_STOPPED = Rule(
    "service_stopped",
    Severity.WARNING,
    Concern.RUNTIME,
    "the service is installed, but no daemon is running",
    Fix.APPROVAL,
    "See the end of agentlogd.log for the reason. Installing again starts it.",
)
TASK_FAILING = Rule(
    "task_failing",
    Severity.WARNING,
    Concern.RUNTIME,
    "the last run of a task failed",
    Fix.DATA,
    "`agentlogd status` gives the reason and the next step.",
)
WATCH_LIMIT = Rule(
    "watch_limit",
    Severity.WARNING,
    Concern.RUNTIME,
    "there are too few inotify watches, so some calls wait for the next sweep",
    Fix.APPROVAL,
    "Raise the limit, and keep the setting in /etc/sysctl.d.",
)
DISK_SPACE_LOW = Rule(
    "disk_space_low",
    Severity.WARNING,
    Concern.DATA,
    "the disk is nearly full",
    Fix.DATA,
    "Free some space. Old day files may be gzipped, and stay part of the log.",
)
LOG_RECORDS_MISSING = Rule(
    "log_records_missing",
    Severity.ERROR,
    Concern.DATA,
    "records that were written to this day are no longer in it",
    Fix.APPROVAL,
    "Read everything again, which restores whatever the agents still have.",
)
LOG_RECORDS_REPEATED = Rule(
    "log_records_repeated",
    Severity.ERROR,
    Concern.DATA,
    "records stand in the log more than once",
    Fix.APPROVAL,
    "Reading everything again keeps one of each.",
)
LOG_LINES_DAMAGED = Rule(
    "log_lines_damaged",
    Severity.WARNING,
    Concern.DATA,
    "lines of the log are torn or are not records",
    Fix.APPROVAL,
    "Delete those lines by hand, unless it is only the last. Then read everything again.",
)
LOG_LENGTH_DIFFERS = Rule(
    "log_length_differs",
    Severity.WARNING,
    Concern.DATA,
    "the file is not as long as the last export left it",
    Fix.DATA,
    "The next export sets this right. If it comes back, something else writes here.",
)
CACHE_DAMAGED = Rule(
    "cache_damaged",
    Severity.WARNING,
    Concern.DATA,
    "the cache cannot be trusted",
    Fix.APPROVAL,
    "Delete it. It is rebuilt from the log, and nothing is lost.",
)
