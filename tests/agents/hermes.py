"""Hermes: a database in WAL mode, a JSON file that is replaced whole, or the gateway's JSONL."""

import json
import sqlite3
from contextlib import closing, contextmanager

from tests.agents.base import Call, Session, SimulatedAgent, append

MODEL = "hermes-4"
SUMMARY = {"role": "user", "content": "[CONTEXT COMPACTION] What happened so far."}
SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, source TEXT NOT NULL DEFAULT 'cli', model TEXT, model_config TEXT,
    system_prompt TEXT, parent_session_id TEXT, started_at REAL NOT NULL, ended_at REAL,
    end_reason TEXT, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0,
    cache_read_tokens INTEGER DEFAULT 0, cache_write_tokens INTEGER DEFAULT 0,
    reasoning_tokens INTEGER DEFAULT 0, cwd TEXT, title TEXT);
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL, role TEXT NOT NULL,
    content TEXT, tool_call_id TEXT, tool_calls TEXT, timestamp REAL NOT NULL,
    active INTEGER NOT NULL DEFAULT 1, compacted INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS session_model_usage (
    session_id TEXT NOT NULL, model TEXT NOT NULL, task TEXT NOT NULL DEFAULT '',
    input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0,
    cache_read_tokens INTEGER DEFAULT 0, cache_write_tokens INTEGER DEFAULT 0,
    reasoning_tokens INTEGER DEFAULT 0, first_seen REAL, last_seen REAL,
    PRIMARY KEY (session_id, model, task));
CREATE INDEX IF NOT EXISTS idx_messages_session ON messages(session_id, timestamp);
"""


def request(call_id, name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "call_id": call_id, "type": "function", "function": function}


def response(*requests):
    return {"role": "assistant", "content": "", "tool_calls": list(requests)}


def result(call_id, content):
    content = content if isinstance(content, str) else json.dumps(content)
    return {"role": "tool", "content": content, "tool_call_id": call_id}


def insert(database, table, **values):
    names, slots = ", ".join(values), ", ".join("?" * len(values))
    database.execute(f"INSERT INTO {table} ({names}) VALUES ({slots})", tuple(values.values()))


def insert_message(database, session_id, message, time):
    calls = json.dumps(message["tool_calls"]) if "tool_calls" in message else None
    values = message | {"tool_calls": calls, "timestamp": time}
    insert(database, "messages", session_id=session_id, **values)


def shortened(message):
    """A message as compaction copies it."""
    if message["role"] == "tool" and len(message["content"]) > 200:
        exit_code = json.loads(message["content"])["exit_code"]
        return message | {"content": f"[terminal] ran `it` -> exit {exit_code}, 1 lines output"}
    return response(*map(_cut, message["tool_calls"])) if "tool_calls" in message else message


def _cut(call):
    arguments = call["function"]["arguments"]
    if len(arguments) <= 500:
        return call
    command = json.loads(arguments)["command"][:200] + "...[truncated]"
    return request(call["id"], "terminal", command=command)


class Simulator(SimulatedAgent):
    provider = "hermes"
    styles = ("database", "json", "jsonl")
    appending_styles = ("jsonl",)

    @property
    def root(self):
        return self.home / ".hermes"

    def new_call_id(self):
        return f"call_{self.random.getrandbits(96):024x}"

    @contextmanager
    def database(self):
        """One transaction."""
        self.root.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.root / "state.db", timeout=30)) as database:
            database.executescript("PRAGMA synchronous=OFF;" + SCHEMA)
            with database:
                yield database

    def start(self, cwd="/work/demo", **columns):
        started = self.tick()
        session_id = f"{started:%Y%m%d_%H%M%S}_{self.random.getrandbits(24):06x}"
        path = {
            "database": self.root / "state.db",
            "json": self.root / f"sessions/session_{session_id}.json",
            "jsonl": self.root / f"sessions/{session_id}.jsonl",
        }[self.style]
        session = Session(session_id, cwd, path, {"messages": [], "started": started})
        if self.style == "json":
            self._write_json(session)
            return session
        # The gateway's files name no folder: its row in the database does.
        with self.database() as database:
            known = {"model": MODEL, "started_at": started.timestamp(), "cwd": cwd}
            insert(database, "sessions", id=session_id, **known | columns)
        if self.style == "jsonl":
            self._append_line(session, {"role": "session_meta", "model": MODEL, "tools": []})
        return session

    def add(self, session, *messages, step=None):
        """Store messages as they happen, or as copies `step` seconds apart in one go."""
        session.private["messages"] += messages
        if self.style == "json":
            self._write_json(session)
        elif self.style == "jsonl":
            for message in messages:
                self._append_line(session, message)
        else:
            start = self.tick().timestamp()
            with self.database() as database:
                for number, message in enumerate(messages):
                    time = start + number * step if step else self.tick().timestamp()
                    insert_message(database, session.id, message, time)

    def say(self, session, prompt, reply):
        user = {"role": "user", "content": prompt}
        self.add(session, user, {"role": "assistant", "content": reply})

    def begin(self, session, cmd):
        call = Call(session, self.new_call_id(), cmd)
        self.add(session, response(request(call.id, "terminal", command=cmd)))
        return call

    def finish(self, call, exit_code=0, output="ok"):
        content = {"output": output, "exit_code": exit_code, "error": None}
        self.add(call.session, result(call.id, content))

    def fork(self, session):
        config = json.dumps({"_branched_from": session.id})
        child = self.start(session.cwd, parent_session_id=session.id, model_config=config)
        self.add(child, *session.private["messages"], step=0.0005)
        return child

    def rewrite(self, session):
        """Compaction in the database; in a file, the rewrite that drops the times."""
        messages = session.private["messages"]
        if self.style == "json":
            self._write_json(session)
        elif self.style == "jsonl":
            lines = [*messages, {"role": "session_meta", "content": None}]
            session.path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        else:
            with self.database() as database:
                retire = "UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ?"
                database.execute(retire, (session.id,))
            tail = max(len(messages) - 6, 0)
            while tail and messages[tail]["role"] == "tool":
                tail -= 1
            session.private["messages"] = []
            self.add(session, SUMMARY, *map(shortened, messages[tail:]), step=1e-6)

    def delete(self, session):
        if self.style != "database":
            session.path.unlink()
        if self.style != "json":
            with self.database() as database:
                orphan = "UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?"
                database.execute(orphan, (session.id,))
                database.execute("DELETE FROM messages WHERE session_id = ?", (session.id,))
                database.execute("DELETE FROM sessions WHERE id = ?", (session.id,))

    def _append_line(self, session, message):
        line = message | {"timestamp": _local(self.tick())}
        append(session.path, json.dumps(line, ensure_ascii=False).encode() + b"\n")

    def _write_json(self, session):
        document = {
            "session_id": session.id,
            "model": MODEL,
            "platform": "cli",
            "session_start": _local(session.private["started"]),
            "last_updated": _local(self.tick()),
            "system_prompt": f"Current working directory: {session.cwd}\n",
            "messages": session.private["messages"],
        }
        session.path.parent.mkdir(parents=True, exist_ok=True)
        temporary = session.path.with_name(f".{session.path.stem}.tmp")
        temporary.write_text(json.dumps(document, ensure_ascii=False, indent=2), encoding="utf-8")
        temporary.replace(session.path)


class Counting(Simulator):
    """Hermes with a model that numbers its calls afresh in each response."""

    def new_call_id(self):
        return "call_0"


def _local(moment):
    return moment.astimezone().replace(tzinfo=None).isoformat()
