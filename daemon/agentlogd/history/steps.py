"""A session's messages and calls, in the order in which they happened."""

import sqlite3
from collections.abc import Sequence
from itertools import groupby, starmap
from typing import Any

from msgspec import Struct

from agentlogd.history.model import CallStep, MessageStep, Step


class StoredStep(Struct, gc=False):
    key: int
    ts: str
    subagent: int
    role: Any
    text: Any
    tool: Any
    status: Any
    query: str | None
    files: str | None
    exit_code: int | None
    duration_ms: int | None
    error: str | None
    approximate: int | None
    reason: str | None
    background: int | None
    skill_name: str | None
    mcp_server: str | None
    subject: str | None
    lines_added: int | None
    lines_removed: int | None
    ended_at: str | None
    branch: str | None

    def numbered(self, number: int) -> Step:
        subagent = bool(self.subagent)
        if self.role != "call":
            return MessageStep(number, self.ts, subagent, self.role, self.text)
        return CallStep(
            *(number, self.ts, subagent, self.tool, self.status),
            cmd=self.text or None,
            query=self.query or None,
            files=self.files.split("\n") if self.files else [],
            exit_code=self.exit_code,
            duration_ms=self.duration_ms,
            error=self.error or None,
            reason=self.reason or None,
            background=bool(self.background),
            skill_name=self.skill_name or None,
            mcp_server=self.mcp_server or None,
            about=self.subject or None,
            lines_added=self.lines_added,
            lines_removed=self.lines_removed,
            ended_at=self.ended_at or None,
            branch=self.branch or None,
        )


def load_steps(database: sqlite3.Connection, sessions: Sequence[int]) -> list[StoredStep]:
    """Several rows of `sessions` are one session on several hosts. Each step counts once."""
    rows = database.execute(
        f"SELECT {', '.join(StoredStep.__struct_fields__)} FROM steps"
        f" WHERE session IN ({', '.join('?' * len(sessions))}) ORDER BY ts, role = 'call', id",
        sessions,
    )
    steps = list(starmap(StoredStep, rows))
    if len(sessions) > 1:
        best: dict[int, StoredStep] = {}
        for step in steps:
            if step.key not in best or best[step.key].status == "pending":
                best[step.key] = step
        steps = list(best.values())
    return _with_answers_last(steps) if any(step.approximate for step in steps) else steps


def _with_answers_last(steps: list[StoredStep]) -> list[StoredStep]:
    """Where a whole turn has one time, its calls came before the assistant's last word."""
    ordered = []
    for _, same_time in groupby(steps, lambda step: step.ts):
        turn = list(same_time)
        said = [step for step in turn if step.role != "call"]
        if turn[-1].approximate and said and said[-1].role == "assistant":
            turn.append(turn.pop(len(said) - 1))
        ordered += turn
    return ordered
