"""What can be wrong with Gormes, and what to do about it."""

from agentlogd.doctor.model import Concern, Fix, Rule, Severity

GATEWAY_STALE = Rule(
    "gateway_stale",
    Severity.WARNING,
    Concern.RUNTIME,
    "the gateway status is out of date",
    Fix.APPROVAL,
    "Start the gateway again, or let it go on if it was suspended.",
)
GATEWAY_STARTUP_FAILED = Rule(
    "gateway_startup_failed",
    Severity.ERROR,
    Concern.RUNTIME,
    "the gateway could not start",
    Fix.CODE,
    "Read exit_reason in the state file, correct the cause, and start the gateway.",
)
PLATFORM_FAILED = Rule(
    "platform_failed",
    Severity.WARNING,
    Concern.RUNTIME,
    "a chat platform has failed",
    Fix.CODE,
    "Read its error_message in the state file, and check its token and the network.",
)
PID_RECORD_MISMATCH = Rule(
    "pid_record_mismatch",
    Severity.WARNING,
    Concern.RUNTIME,
    "the pid file and the state file disagree",
    Fix.APPROVAL,
    "Make sure that only one gateway uses this home. Restarting it rewrites both.",
)
RELOAD_FAILED = Rule(
    "reload_failed",
    Severity.WARNING,
    Concern.RUNTIME,
    "the gateway refused its changed config",
    Fix.CODE,
    "Read config_reload.error in the state file, correct the config, and reload.",
)
RELOAD_FAILURES_LOGGED = Rule(
    "reload_failures_logged",
    Severity.INFO,
    Concern.RUNTIME,
    "recent log lines tell of a failed reload",
)
LOCK_HOLDER_MISMATCH = Rule(
    "lock_holder_mismatch",
    Severity.WARNING,
    Concern.RUNTIME,
    "the session database is held by a process that the gateway status does not know",
    Fix.APPROVAL,
    "No gateway can start while it is held. See what the holder is, and stop it only if it is "
    "not in use. Never delete the database to free the lock.",
)
BINARY_OUTDATED = Rule(
    "binary_outdated",
    Severity.WARNING,
    Concern.RUNTIME,
    "the running program is not the installed one",
    Fix.APPROVAL,
    "Restart it from the installed binary.",
)
BOLT_META_DAMAGED = Rule(
    "bolt_meta_damaged",
    Severity.ERROR,
    Concern.DATA,
    "one of the two meta pages is damaged, so the last change may be lost",
    Fix.APPROVAL,
    "Back it up now, and check the disk. Gormes's next write replaces that page.",
)
BAD_METADATA = Rule(
    "bad_metadata",
    Severity.WARNING,
    Concern.DATA,
    "session records are not JSON objects",
    Fix.APPROVAL,
    "Keep a copy. With Gormes stopped, restore the database from a backup.",
)
LINEAGE_ORPHAN = Rule(
    "lineage_orphan",
    Severity.WARNING,
    Concern.QUALITY,
    "sessions descend from one that has no record",
    Fix.CODE,
    "They still work, without their earlier history. Report how the parent was lost.",
)
LINEAGE_LOOP = Rule(
    "lineage_loop",
    Severity.WARNING,
    Concern.QUALITY,
    "the ancestry of sessions runs in a circle",
    Fix.CODE,
    "Start a new session in those chats, and report the fault to Gormes.",
)
SOURCE_MISMATCH = Rule(
    "source_mismatch",
    Severity.WARNING,
    Concern.QUALITY,
    "sessions are on record for another platform than their chat's",
    Fix.CODE,
    "Check that those chats get the right history; if not, start a new session in them.",
)
TITLES_MISSING = Rule("titles_missing", Severity.INFO, Concern.QUALITY, "sessions have no title")
_REWRITE_INDEX = "Gormes rewrites the index while it runs. If it does not, restart it."
INDEX_STALE = Rule(
    "index_stale",
    Severity.WARNING,
    Concern.QUALITY,
    "chats differ between the index and the database",
    Fix.DATA,
    _REWRITE_INDEX,
)
INDEX_LINEAGE_STALE = Rule(
    "index_lineage_stale",
    Severity.WARNING,
    Concern.QUALITY,
    "the index lacks sessions, or gives them another source or parent than the database",
    Fix.DATA,
    _REWRITE_INDEX,
)
INDEX_MISSING = Rule(
    "index_missing", Severity.INFO, Concern.QUALITY, "there are sessions, but no index of them"
)
NO_BACKUP = Rule(
    "no_backup",
    Severity.INFO,
    Concern.DATA,
    "no backup of the databases is kept in this home",
    Fix.DATA,
    "Unless they are backed up elsewhere, copy them while Gormes is stopped.",
)
DUPLICATE_TURNS = Rule(
    "duplicate_turns",
    Severity.WARNING,
    Concern.QUALITY,
    "turns are stored more than once",
    Fix.APPROVAL,
    "Upgrade Gormes, or more will come. To keep the first of each group: stop Gormes, back up, "
    "and delete the rest.",
)
EXTRACTOR_BACKLOG = Rule(
    "extractor_backlog",
    Severity.WARNING,
    Concern.RUNTIME,
    "turns wait for the memory extractor",
    Fix.CODE,
    "It works only while Gormes runs. If the number does not fall, check its model.",
)
DEAD_LETTERS = Rule(
    "dead_letters",
    Severity.WARNING,
    Concern.QUALITY,
    "the memory extractor has given up on turns",
    Fix.APPROVAL,
    "Correct the cause. Then stop Gormes, back up, and queue them again.",
)
PENDING_TURNS = Rule(
    "pending_turns",
    Severity.WARNING,
    Concern.QUALITY,
    "turns were begun and never finalized",
    Fix.DATA,
    "Unless a reply is being written now, Gormes died mid-turn. Send the prompt again.",
)
WAL_LEFT_BEHIND = Rule(
    "wal_left_behind",
    Severity.WARNING,
    Concern.DATA,
    "changes exist only in the write-ahead log of a database that nobody has open",
    Fix.APPROVAL,
    "Never delete it. Back up both files, then start Gormes or checkpoint by hand.",
)
FAILED_RECORDS = Rule(
    "failed_records",
    Severity.WARNING,
    Concern.RUNTIME,
    "the log records failures",
    Fix.CODE,
    "Read the error of each failed line in the log. It can quote private text.",
)
