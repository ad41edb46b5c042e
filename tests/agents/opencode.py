"""OpenCode: a database whose rows change in place, its next engine's table, or the JSON tree."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from copy import deepcopy

from tests.agents.base import Call, Session, SimulatedAgent

MODEL = "demo-coder"
TIMES = "time_created INTEGER NOT NULL, time_updated INTEGER NOT NULL"
SCHEMA = f"""
PRAGMA journal_mode=WAL;
CREATE TABLE session (
    id TEXT PRIMARY KEY, project_id TEXT NOT NULL, parent_id TEXT, directory TEXT NOT NULL,
    title TEXT NOT NULL, {TIMES});
CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT NOT NULL, {TIMES}, data TEXT NOT NULL);
CREATE TABLE part (
    id TEXT PRIMARY KEY, message_id TEXT NOT NULL, session_id TEXT NOT NULL, {TIMES},
    data TEXT NOT NULL);
CREATE TABLE session_message (
    id TEXT PRIMARY KEY, session_id TEXT NOT NULL, type TEXT NOT NULL, {TIMES}, data TEXT NOT NULL);
CREATE INDEX message_session_time_created_id_idx ON message (session_id, time_created, id);
CREATE INDEX part_message_id_id_idx ON part (message_id, id);
CREATE INDEX part_session_idx ON part (session_id);
CREATE TABLE migration (id TEXT PRIMARY KEY, time_completed INTEGER NOT NULL);
INSERT INTO migration VALUES ('first', 1);
"""
STEP = {"type": "step-start"}


def upsert(database, table, **values):
    """In place, so that the row keeps its row id."""
    names, slots = ", ".join(values), ", ".join("?" * len(values))
    update = ", ".join(f"{name} = excluded.{name}" for name in values)
    statement = f"INSERT INTO {table} ({names}) VALUES ({slots}) ON CONFLICT DO UPDATE SET {update}"
    database.execute(statement, tuple(values.values()))


def tool(name, arguments, status="completed", call_id="call_0", **state):
    state = {"status": status, "input": arguments, **state}
    return {"type": "tool", "callID": call_id, "tool": name, "state": state}


def spent(fresh, output, reasoning=0, total=None, cost=0):
    tokens = {"input": fresh, "output": output, "reasoning": reasoning, "total": total}
    tokens["cache"] = {"read": 1000, "write": 20}
    return {"type": "step-finish", "tokens": tokens, "cost": cost}


class Simulator(SimulatedAgent):
    provider = "opencode"
    styles = ("database", "tree", "next")

    @property
    def root(self):
        return self.home / ".local/share" / self.provider

    @property
    def database_path(self):
        return self.root / f"{self.provider}{'-beta' if self.style == 'next' else ''}.db"

    @property
    def ms(self):
        return round(self.now.timestamp() * 1000)

    def new_id(self, prefix):
        """Those of sessions fall with time, and the others rise."""
        self.count = getattr(self, "count", 0) + 1
        clock = (self.ms << 16) + self.count
        clock = ~clock % (1 << 60) if prefix == "ses" else clock
        return f"{prefix}_{clock:015x}{self.random.getrandbits(40):010x}"

    @contextmanager
    def database(self):
        """One transaction."""
        self.root.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.database_path, timeout=30)) as database:
            database.execute("PRAGMA synchronous=OFF")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(SCHEMA)
            with database:
                yield database

    def start(self, cwd="/work/demo", parent=None):
        self.tick()
        name = self.new_id("ses")
        in_tree = self.root / f"storage/session/demo/{name}.json"
        facts = {"messages": [], "created": self.ms, "parent": parent and parent.id}
        session = Session(name, cwd, in_tree if self.style == "tree" else self.database_path, facts)
        self.rename(session, f"New session - {self.now.isoformat()}")
        return session

    def rename(self, session, title):
        session.private["title"] = title
        self.store(session)

    def add(self, session, role, *parts, has_ended=True, **fields):
        """A new message, which the caller may change and `store` again."""
        self.tick()
        info = {"role": role, "time": {"created": self.ms}, **fields}
        if role == "assistant":
            info |= {"modelID": MODEL, "path": {"cwd": session.cwd}}
            info["time"] |= {"completed": self.ms + 900} if has_ended else {}
        message = {"id": self.new_id("msg"), "info": info, "parts": {}}
        session.private["messages"].append(message)
        self.store(session, message, more=parts)
        return message

    def store(self, session, *messages, more=(), anew=False):
        for part in more:
            messages[-1]["parts"][self.new_id("prt")] = part
        if self.style == "tree":
            self._write_files(session, messages)
            return
        with self.database() as database:
            if anew:
                self._delete_rows(database, session)
            self._write_rows(database, session, messages)

    def say(self, session, prompt, reply):
        self.add(session, "user", {"type": "text", "text": prompt})
        self.add(session, "assistant", STEP, {"type": "text", "text": reply}, self._spent())

    def begin(self, session, cmd):
        call = Call(session, f"call_{self.random.getrandbits(64):016x}", cmd)
        part = tool("bash", {"command": cmd}, "running", call.id)
        session.private["open"] = self.add(session, "assistant", STEP, part, has_ended=False), part
        return call

    def finish(self, call, exit_code=0, output="ok"):
        message, part = call.session.private.pop("open")
        self.tick()
        times = message["info"]["time"]
        times["completed"] = self.ms
        part["state"] |= {"status": "completed", "output": output, "metadata": {"exit": exit_code}}
        part["state"]["time"] = {"start": times["created"], "end": self.ms}
        self.store(call.session, message, more=[self._spent()])

    def fork(self, session):
        fork = self.start(session.cwd)
        for message in session.private["messages"] if self.style != "next" else ():
            parts = {self.new_id("prt"): deepcopy(part) for part in message["parts"].values()}
            copy = {"id": self.new_id("msg"), "info": deepcopy(message["info"]), "parts": parts}
            fork.private["messages"].append(copy)
        self.store(fork, *fork.private["messages"])
        return fork

    def rewrite(self, session):
        """Export, delete and import, which gives the same rows other row ids."""
        self.store(session, *session.private["messages"], anew=True)

    def undo(self, session):
        message = session.private["messages"].pop()
        with self.database() as database:
            database.execute("DELETE FROM part WHERE message_id = ?", (message["id"],))
            database.execute("DELETE FROM message WHERE id = ?", (message["id"],))

    def delete(self, session):
        if self.style != "tree":
            with self.database() as database:
                self._delete_rows(database, session)
            return
        for message in session.private["messages"]:
            shutil.rmtree(self.root / "storage/part" / message["id"], ignore_errors=True)
        shutil.rmtree(self.root / "storage/message" / session.id, ignore_errors=True)
        session.path.unlink()

    def _spent(self):
        return spent(self.random.randrange(1, 99), self.random.randrange(1, 999))

    def _delete_rows(self, database, session):
        for table in ("part", "message", "session_message"):
            database.execute(f"DELETE FROM {table} WHERE session_id = ?", (session.id,))
        database.execute("DELETE FROM session WHERE id = ?", (session.id,))

    def _write_rows(self, database, session, messages):
        facts = session.private
        row = {"project_id": "demo", "directory": session.cwd, "title": facts["title"]}
        row |= {"time_created": facts["created"], "time_updated": facts["created"]}
        upsert(database, "session", id=session.id, parent_id=facts["parent"], **row)
        for message in messages:
            info, name = message["info"], message["id"]
            row = {"session_id": session.id, "time_created": info["time"]["created"]}
            row["time_updated"] = self.ms
            if self.style == "next":
                data = json.dumps(_for_next_engine(message))
                upsert(database, "session_message", id=name, type=info["role"], data=data, **row)
                continue
            upsert(database, "message", id=name, data=json.dumps(info), **row)
            for part_id, part in message["parts"].items():
                upsert(database, "part", id=part_id, message_id=name, data=json.dumps(part), **row)

    def _write_files(self, session, messages):
        facts, storage = session.private, self.root / "storage"
        info = {"id": session.id, "directory": session.cwd, "title": facts["title"]}
        info |= {"parentID": facts["parent"], "time": {"created": facts["created"]}}
        _write(session.path, info)
        for message in messages:
            name, own = message["id"], {"sessionID": session.id}
            _write(storage / f"message/{session.id}/{name}.json", own | message["info"])
            for part_id, part in message["parts"].items():
                _write(storage / f"part/{name}/{part_id}.json", own | part)


def _write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def _for_next_engine(message):
    info, parts = message["info"], list(message["parts"].values())
    if info["role"] == "user":
        return {"time": info["time"], "text": parts[0]["text"]}
    row = {"time": info["time"], "model": {"id": MODEL}, "content": []}
    for part in parts:
        if part["type"] == "step-finish":
            row["tokens"] = part["tokens"]
        elif part["type"] == "text":
            row["content"].append(part)
        elif part["type"] == "tool":
            state = part["state"]
            stored = {"status": state["status"], "input": state["input"]}
            stored["structured"] = state.get("metadata", {})
            stored["content"] = [{"type": "text", "text": state.get("output", "")}]
            stored |= {"error": {"message": state["error"]}} if "error" in state else {}
            item = {"type": "tool", "id": part["callID"], "name": part["tool"], "state": stored}
            row["content"].append(item | {"time": info["time"]})
    return row
