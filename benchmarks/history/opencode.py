"""An OpenCode database, with the tables and indexes of 1.19.5 that hold sessions."""

import json
import random
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

CALLS_PER_SESSION = 30
PARTS_PER_CALL = 3
# The last call of every so many sessions was killed, and stays `running`.
SESSIONS_PER_KILL = 20
TIMES = "time_created INTEGER NOT NULL, time_updated INTEGER NOT NULL"
SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE session (id TEXT PRIMARY KEY, parent_id TEXT, directory TEXT, title TEXT, {TIMES});
CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, {TIMES}, data TEXT);
CREATE TABLE part (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, {TIMES}, data TEXT);
CREATE INDEX message_session_time_created_id_idx ON message (session_id, time_created, id);
CREATE INDEX part_message_id_id_idx ON part (message_id, id);
CREATE INDEX part_session_idx ON part (session_id);
"""


class OpenCodeDatabase:
    def __init__(self, home: Path) -> None:
        self.path = home / ".local/share/opencode/opencode.db"
        self._random = random.Random(1)
        self._clock = count(1_760_000_000_000, 3000)
        self._session = ""

    def fill(self, parts: int) -> int:
        """Returns the number of calls, the killed ones included."""
        self.path.parent.mkdir(parents=True)
        sessions = parts // (CALLS_PER_SESSION * PARTS_PER_CALL) + 1
        with closing(sqlite3.connect(self.path)) as database, database:
            database.executescript(f"PRAGMA synchronous = OFF; {SCHEMA}")
            for number in range(sessions):
                now = next(self._clock)
                self._session = f"ses_{~now % (1 << 48):012x}"
                row = self._session, None, "/work", f"Task {number}", now, now
                database.execute("INSERT INTO session VALUES (?, ?, ?, ?, ?, ?)", row)
                for left in reversed(range(CALLS_PER_SESSION)):
                    self._add_call(database, not (left or number % SESSIONS_PER_KILL))
        return sessions * CALLS_PER_SESSION

    def add_call(self) -> None:
        with closing(sqlite3.connect(self.path)) as database, database:
            self._add_call(database, is_killed=False)

    def _add_call(self, database: sqlite3.Connection, is_killed: bool) -> None:
        now = next(self._clock)
        name, output = f"msg_{now:012x}", self._random.randbytes(600).hex(" ", 4)
        times = {"created": now} | ({} if is_killed else {"completed": now + 900})
        message = {"role": "assistant", "time": times, "modelID": "demo", "path": {"cwd": "/work"}}
        state = {
            "status": "running" if is_killed else "completed",
            "input": {"command": f"make target-{now}"},
            "output": output,
            "metadata": {"output": output, "exit": 0},
            "time": {"start": now, "end": now + 800},
        }
        tokens = {"input": 50, "output": 200, "reasoning": 0, "cache": {"read": 9000, "write": 0}}
        parts = (
            {"type": "step-start"},
            {"type": "tool", "callID": f"call_{now}", "tool": "bash", "state": state},
            {"type": "step-finish", "tokens": tokens, "cost": 0.01},
        )
        shared = self._session, now, now
        row = name, *shared, json.dumps(message)
        database.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", row)
        rows = [(f"prt_{now + n:012x}", name, *shared, json.dumps(p)) for n, p in enumerate(parts)]
        database.executemany("INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", rows)
