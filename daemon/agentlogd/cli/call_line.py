"""A call on one line: how it ended, and what it is about in the room that is left."""

from agentlogd.cli.styled import shortened
from agentlogd.log.record import RawRecord

SUBJECT_KEYS = ("cmd", "query", "skill_name", "file", "search_root", "subject")
PATH_KEYS = ("file", "search_root")


def outcome_in_brief(status: str, reason: str | None, background: bool, exit_code: object) -> str:
    if reason:
        return reason
    if status == "success":
        return "started" if background else "ok"
    return f"exit {exit_code}" if status == "error" and exit_code else status


def call_subject(call: RawRecord, room: int) -> str:
    """A path that is too long loses the session's folder, and then more of its start."""
    if (key := next(filter(call.get, SUBJECT_KEYS), None)) is None:
        return ""
    subject = str(call[key])
    if key in PATH_KEYS and len(subject) > room:
        return shortened(subject.removeprefix(f"{call.get('cwd')}/"), room, keep_end=True)
    return shortened(subject[: 8 * room], room)
