"""Tool calls and their states, pieced together from the lines of the audit logs."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agentlogd.doctor.logs import Record
from agentlogd.doctor.model import label
from agentlogd_exporters.values import text

PENDING, ALLOWED = "approval_pending", "allowed"
STATE_BY_DECISION = {"deny": "denied", "require_approval": PENDING}


@dataclass(slots=True)
class Call:
    path: Path  # The log in which it began.
    time: str
    session: str
    id: str | None
    tool: str
    state: str = ALLOWED
    ran_ungated: bool = False

    @property
    def lacks_result(self) -> bool:
        """Releases that write no ids write no results either."""
        return self.state == ALLOWED and self.id is not None


def read_calls(lines: Iterable[tuple[Path, Record]]) -> list[Call]:
    """`lines` are in the order of their writing: a call can begin in one log and end in another."""
    tracker = _Tracker()
    for path, record in lines:
        tracker.add(path, record)
    return tracker.calls


class _Tracker:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._by_id: dict[tuple[str, str | None], Call] = {}
        # Old lines have no ids: an approval answers the earliest request of its session and tool.
        self._waiting: dict[tuple[str, str], deque[Call]] = {}
        self._awaited_echo: dict[str, tuple[str, object]] = {}

    def add(self, path: Path, record: Record) -> None:
        session, tool = label(record.get("session_id")), label(record.get("tool_name"))
        time, call_id = str(record.get("timestamp")), text(record.get("call_id"))
        line = Call(path, time, session, call_id, tool)
        awaited_echo = self._awaited_echo.pop(session, None)
        match record.get("event"):
            case "tool_attempt":
                call = self._begin(line)
                call.state = STATE_BY_DECISION.get(label(record.get("decision")), ALLOWED)
                if call.state == PENDING:
                    self._waiting.setdefault((session, tool), deque()).append(call)
            case "tool_ran_ungated":
                self._begin(line).ran_ungated = True
            case "security_violation":
                # Each is written twice in a row, and only the first can have an id.
                violation = (tool, record.get("reason"))
                if violation != awaited_echo or (call_id and (session, call_id) not in self._by_id):
                    self._begin(line).state = "sandbox_denied"
                    self._awaited_echo[session] = violation
            case "approval":
                if (asked := self._asked(line)) and asked.state in (PENDING, ALLOWED):
                    asked.state = _answer(record)
            case "tool_finished":
                ran = self._by_id.get((session, call_id))
                if ran and (ran.ran_ungated or ran.state in (PENDING, ALLOWED)):
                    ran.state = "failed" if record.get("result") == "failed" else "succeeded"

    def _begin(self, line: Call) -> Call:
        call = self._by_id.setdefault((line.session, line.id), line) if line.id else line
        if call is line:
            self.calls.append(call)
        return call

    def _asked(self, approval: Call) -> Call | None:
        if approval.id:
            return self._by_id.get((approval.session, approval.id))
        waiting = self._waiting.get((approval.session, approval.tool), deque())
        while waiting:
            if (call := waiting.popleft()).state == PENDING:
                return call
        return None


def _answer(approval: Record) -> str:
    if (outcome := approval.get("outcome")) == "timeout":
        return "approval_timeout"
    return ALLOWED if approval.get("approved") or outcome == "deferred" else "rejected"
