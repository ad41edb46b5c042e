"""Turns, pieced together from the app logs. One can start in one file and end in another."""

from dataclasses import dataclass, field
from pathlib import Path

from agentlogd.doctor.logs import Record, error_kind
from agentlogd.doctor.model import label
from agentlogd.doctor.stores.leashd.tables import amount
from agentlogd_exporters.values import text

OUTCOMES = {
    "request_completed": "completed",
    "request_failed": "failed",
    "execution_interrupted": "interrupted",
    "agent_execution_timeout": "timed out",
}
SESSION_EVENTS = ("session_created", "session_restored", "session_reset", "directory_switched")


@dataclass(slots=True)
class Turn:
    started_in: Path | None = None
    started_at: str = ""
    chat: str = ""
    session: str | None = None
    outcome: str | None = None
    ended_at: str = ""
    cost: float = 0
    error: str = ""


@dataclass
class AppLogs:
    turns: dict[str, Turn] = field(default_factory=dict)  # By request id.
    failures: dict[Path, list[str]] = field(default_factory=dict)  # The kinds of error.
    session_events: list[tuple[str, str, str]] = field(default_factory=list)  # Session, time, name.
    directories: dict[str, None] = field(default_factory=dict)  # Leads to further projects.

    def add(self, path: Path, record: Record) -> None:
        event, time = label(record.get("event")), str(record.get("timestamp"))
        session = text(record.get("session_id"))
        if event == "request_failed":
            self.failures.setdefault(path, []).append(error_kind(record.get("error")))
        if event in SESSION_EVENTS and session:
            self.session_events.append((session, time, event))
        self._note_directories(event, record)
        if not (request := text(record.get("request_id"))):
            return
        turn = self.turns.setdefault(request, Turn())
        if event == "request_started":
            turn.started_in, turn.started_at, turn.chat = path, time, str(record.get("chat_id"))
        elif event in OUTCOMES:
            if turn.outcome not in ("completed", "failed"):
                turn.outcome, turn.ended_at = OUTCOMES[event], time
                turn.session = session or turn.session
                turn.cost = amount(record.get("cost_usd"))
                turn.error = error_kind(record.get("error")) if turn.outcome == "failed" else ""
        elif event not in SESSION_EVENTS:  # Those can carry the ids of an earlier turn.
            turn.session = turn.session or session

    def _note_directories(self, event: str, record: Record) -> None:
        named = record.get("approved_directories") if event == "engine_building" else None
        directories = named if isinstance(named, list) else [record.get("directory")]
        if store := text(record.get("db_path")):
            directories = [*directories, str(Path(store).parent.parent)]
        self.directories |= dict.fromkeys(filter(None, map(text, directories)))
