"""What can be wrong with leashd, and what to do about it."""

from agentlogd.doctor.model import Concern, Fix, Rule, Severity

STALE_PID = Rule(
    "stale_pid",
    Severity.WARNING,
    Concern.RUNTIME,
    "the daemon did not stop cleanly",
    Fix.APPROVAL,
    "See the end of daemon.log for the reason, then start it again.",
)
WORKING_DIRECTORY_MISSING = Rule(
    "working_directory_missing",
    Severity.WARNING,
    Concern.RUNTIME,
    "active sessions work in a folder that is gone",
    Fix.DATA,
    "Restore the folder, or send /dir in those chats to choose another.",
)
LEFTOVER_MESSAGE_STORE = Rule(
    "leftover_message_store",
    Severity.WARNING,
    Concern.DATA,
    "an older leashd left messages here, which the current one does not read",
    Fix.APPROVAL,
    "They exist nowhere else. Move the file to a backup once you are done with it.",
)
UNANSWERED_MESSAGE = Rule(
    "unanswered_message",
    Severity.WARNING,
    Concern.QUALITY,
    "prompts got no reply of their own",
    Fix.DATA,
    "The turn failed or was cut short. Send the prompt again if it still matters.",
)
REQUEST_FAILED = Rule(
    "request_failed",
    Severity.WARNING,
    Concern.RUNTIME,
    "turns ended in an error",
    Fix.CODE,
    "Read the error of each request_failed line in the log. It can quote private text.",
)
REQUEST_UNFINISHED = Rule(
    "request_unfinished",
    Severity.WARNING,
    Concern.RUNTIME,
    "turns began and never ended",
    Fix.DATA,
    "leashd died mid-turn. Check the project for half-done work.",
)
POLICY_DENIED = Rule(
    "policy_denied",
    Severity.WARNING,
    Concern.RUNTIME,
    "the policy denied tool calls",
    Fix.CODE,
    "Review them in the session's timeline. Change the policy only if they were wanted.",
)
SANDBOX_VIOLATION = Rule(
    "sandbox_violation",
    Severity.WARNING,
    Concern.PRIVACY,
    "tool calls reached outside the approved directories, and were stopped",
    Fix.CODE,
    "Read their reason in the log. Approve a directory only if the agent needs it.",
)
APPROVAL_REJECTED = Rule(
    "approval_rejected",
    Severity.WARNING,
    Concern.RUNTIME,
    "tool calls were refused approval",
    Fix.DATA,
    "They did not run. Check that no work was left half done.",
)
APPROVAL_TIMEOUT = Rule(
    "approval_timeout",
    Severity.WARNING,
    Concern.RUNTIME,
    "nobody answered a request for approval in time",
    Fix.CODE,
    "Check that requests reach the chat, or allow more time for them.",
)
APPROVAL_PENDING = Rule(
    "approval_pending",
    Severity.WARNING,
    Concern.RUNTIME,
    "requests for approval were never settled",
    Fix.DATA,
    "The calls did not run. Ask again in the chat if they still matter.",
)
TOOL_RAN_UNGATED = Rule(
    "tool_ran_ungated",
    Severity.ERROR,
    Concern.DATA,
    "tool calls ran without passing the gate",
    Fix.CODE,
    "Review what they did, and check that the agent's hooks still call leashd.",
)
TOOL_UNFINISHED = Rule(
    "tool_unfinished",
    Severity.WARNING,
    Concern.QUALITY,
    "allowed tool calls have no recorded result",
    Fix.DATA,
    "They may have run in part. The agent's own transcript can tell.",
)
