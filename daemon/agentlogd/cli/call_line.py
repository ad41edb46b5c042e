"""What a call of the log is about, in the room that a line has left."""

from agentlogd.cli.styled import shortened
from agentlogd.log.record import RawRecord

SUBJECT_KEYS = ("cmd", "query", "skill_name", "file", "search_root", "subject")
PATH_KEYS = ("file", "search_root")


def call_subject(call: RawRecord, room: int) -> str:
    """A path that is too long loses the session's folder, and then more of its start."""
    if (key := next(filter(call.get, SUBJECT_KEYS), None)) is None:
        return ""
    subject = str(call[key])
    if key in PATH_KEYS and len(subject) > room:
        return shortened(subject.removeprefix(f"{call.get('cwd')}/"), room, keep_end=True)
    return shortened(subject[: 8 * room], room)
