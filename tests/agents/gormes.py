"""Gormes. All sessions share its three files, and a command's result is in none of them."""

import json
import sqlite3
from contextlib import closing, contextmanager

from agentlogd_exporters.gormes.bolt import file_of_bucket
from tests.agents.base import Call, Session, SimulatedAgent, append

SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id, role, content, ts_unix, meta_json,
    extracted DEFAULT 0, chat_id DEFAULT '', turn_key);
CREATE INDEX IF NOT EXISTS idx_turns_session_ts ON turns(session_id, ts_unix);
"""


class Simulator(SimulatedAgent):
    provider = "gormes"
    styles = ("base", "profile")
    resultless_styles = styles
    stores_folders = False

    def __init__(self, home, style=None, seed=0):
        super().__init__(home, style, seed)
        self.root = self.home / (".gormes" if self.style == "base" else ".gormes/profiles/office")
        self.audit = self.root / "tools/audit.jsonl"
        self.metadata = {}

    @contextmanager
    def database(self):
        self.root.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.root / "memory.db")) as database, database:
            database.executescript(SCHEMA)
            yield database

    def start(self, cwd="/work/demo", **facts):
        session = Session(self.new_uuid(), cwd, self.audit)
        self.note(session, created_at=int(self.tick().timestamp()), **facts)
        return session

    def note(self, session, **facts):
        record = self.metadata.setdefault(session.id, {"session_id": session.id})
        record |= facts | {"updated_at": int(self.now.timestamp())}
        self._save_metadata()

    def say(self, session, prompt, reply):
        query = (
            "INSERT INTO turns (session_id, role, content, ts_unix, turn_key) VALUES (?,?,?,?,?)"
        )
        key = self.new_uuid()
        with self.database() as database:
            for role, words in (("user", prompt), ("assistant", reply)):
                database.execute(
                    query, (session.id, role, words, int(self.tick().timestamp()), key)
                )
        spent = self.metadata[session.id].get("tokens_in_total", 0) + 10
        self.note(session, tokens_in_total=spent, tokens_out_total=spent // 2)

    def begin(self, session, cmd):
        return Call(session, "", cmd)

    def finish(self, call, exit_code=0, output="ok"):
        self.log(call.session.id, "terminal", {"command": call.cmd}, result_size_bytes=len(output))

    def log(self, session_id, tool, args=None, **fields):
        line = {
            "timestamp": f"{self.tick():%Y-%m-%dT%H:%M:%S.%f}{self.random.randrange(1000):03}Z",
            "source": "kernel",
            "session_id": session_id,
            "agent_id": "",
            "tool": tool,
            "args": args,
            "duration_ms": 12,
            "status": "completed",
            "result_size_bytes": 0,
            "error": "",
        }
        encoded = json.dumps(line | fields, ensure_ascii=False, separators=(",", ":"))
        append(self.audit, f"{encoded}\n".encode())

    def fork(self, session):
        fork = self.start(session.cwd, parent_session_id=session.id, lineage_kind="fork")
        self._copy_turns(session, fork, "")
        return fork

    def rewrite(self, session):
        """The known fault: turns are stored again under another chat. The extractor runs too."""
        self._copy_turns(session, session, "mirror")
        with self.database() as database:
            database.execute("UPDATE turns SET extracted = 1 WHERE session_id = ?", (session.id,))

    def delete(self, session):
        """Its calls stay in the audit log."""
        with self.database() as database:
            database.execute("DELETE FROM turns WHERE session_id = ?", (session.id,))
        del self.metadata[session.id]
        self._save_metadata()

    def _copy_turns(self, session, target, chat):
        with self.database() as database:
            database.execute(
                """INSERT INTO turns (session_id, role, content, ts_unix, chat_id)
                SELECT ?, role, content, ts_unix, ? FROM turns
                WHERE session_id = ? AND chat_id = '' ORDER BY id""",
                (target.id, chat, session.id),
            )

    def _save_metadata(self):
        entries = {name.encode(): json.dumps(each).encode() for name, each in self.metadata.items()}
        self.root.mkdir(parents=True, exist_ok=True)
        (new := self.root / "sessions.new").write_bytes(file_of_bucket("session_meta_v1", entries))
        new.replace(self.root / "sessions.db")
