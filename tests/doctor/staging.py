"""Stores to audit, written the way their programs write them."""

import json
import sqlite3
import struct
from contextlib import closing
from datetime import UTC, datetime

from agentlogd_exporters.gormes.bolt import checksum

PRIVATE = "private-words"
DEAD_PID = 1 << 23  # Above the largest pid of Linux and of macOS.
PAGE = 4096
TURNS = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS turns (
    id INTEGER PRIMARY KEY, session_id, role, content, ts_unix, chat_id DEFAULT '',
    extracted DEFAULT 1, extraction_attempts DEFAULT 0, extraction_error, cron DEFAULT 0,
    memory_sync_status DEFAULT 'ready');
"""
WRITE_TO_WAL = """
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("INSERT INTO turns (session_id, ts_unix, extracted) VALUES ('s1', 9, 0)")
"""
LEASHD_TABLES = """
CREATE TABLE IF NOT EXISTS sessions (
    user_id, chat_id, session_id, working_directory, agent_resume_token, last_used,
    total_cost DEFAULT 0, message_count DEFAULT 0, is_active DEFAULT 1, title);
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY, user_id, chat_id, role, content, cost, session_id, created_at);
"""


def problems(home, *words):
    """The count of each warning or error, by code. Checks the exit code and that nothing leaks."""
    report = examine(home, *words)
    found = {}
    for finding in report["findings"]:
        if finding["severity"] != "info":
            found[finding["code"]] = found.get(finding["code"], 0) + finding["count"]
    return found


def examine(home, *words):
    done = home.run("doctor", *words, "--json", code=None)
    assert PRIVATE not in done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == any(found["severity"] != "info" for found in report["findings"])
    return report


def finding(report, code):
    (found,) = (found for found in report["findings"] if found["code"] == code)
    return found


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def append_lines(path, *records):
    lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
    write(path, (path.read_text() if path.exists() else "") + "".join(f"{x}\n" for x in lines))


def insert(path, schema, table, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA synchronous=OFF;" + schema)
        for row in rows:
            slots = ", ".join("?" * len(row))
            database.execute(
                f"INSERT INTO {table} ({', '.join(row)}) VALUES ({slots})", [*row.values()]
            )


def leaf(number, entries, flags=0):
    elements = data = b""
    for n, (key, value) in enumerate(sorted(entries.items())):
        position = 16 * (len(entries) - n) + len(data)
        elements += struct.pack("=IIII", flags, position, len(key), len(value))
        data += key + value
    return struct.pack("=QHHI", number, 2, len(entries), 0) + elements + data


def branch(number, *children):
    elements = b"".join(struct.pack("=IIQ", 0, 0, child) for child in children)
    return struct.pack("=QHHI", number, 1, len(children), 0) + elements


def bolt_file(*pages, page_size=PAGE):
    """Two meta pages, and then these. The first is the root."""
    metas = []
    for number in (0, 1):
        meta = struct.pack("=III4xQ16xQQ", 0xED0CDAED, 2, page_size, 2, 2 + len(pages), number)
        metas.append(
            struct.pack("=QHHI", number, 4, 0, 0) + meta + struct.pack("=Q", checksum(meta))
        )
    return b"".join(page.ljust(page_size, b"\0") for page in (*metas, *pages))


def bolt_sessions(chats, metadata, page_size=PAGE):
    def inline(entries):
        return bytes(16) + leaf(0, {key.encode(): value.encode() for key, value in entries.items()})

    records = {session: json.dumps(record) for session, record in metadata.items()}
    buckets = {b"sessions_v1": inline(chats), b"session_meta_v1": inline(records)}
    return bolt_file(leaf(2, buckets, flags=1), page_size=page_size)


class Gormes:
    """A healthy home, after a clean stop."""

    def __init__(self, path):
        self.path = path
        self.sessions, self.memory = path / "sessions.db", path / "memory.db"
        self.store_sessions({"telegram:1": "s1"}, {"s1": {"source": "telegram"}})
        self.index({"telegram:1": "s1"})
        self.gateway("stopped", DEAD_PID)
        self.add_turns({})
        write(path / ".env", f"KEY={PRIVATE}")

    def store_sessions(self, chats, metadata):
        write(self.sessions, bolt_sessions(chats, metadata))

    def index(self, chats, lineage=""):
        lines = "".join(f"  {chat}: {session}\n" for chat, session in chats.items())
        write(self.path / "sessions/index.yaml", f"# A mirror\nsessions:\n{lines}{lineage}")

    def gateway(self, state, pid, start_time=None, **more):
        shared = {"kind": "gormes-gateway", "pid": pid, "start_time": start_time, "generation": 3}
        write(self.path / "gateway.pid", json.dumps(shared))
        write(
            self.path / "gateway_state.json", json.dumps(shared | {"gateway_state": state} | more)
        )

    def add_turns(self, *rows):
        turn = {"session_id": "s1", "role": "user", "content": PRIVATE, "ts_unix": 1}
        insert(self.memory, TURNS, "turns", *(turn | row for row in rows))


class Leashd:
    """One chat with one session, in `project`. Each step bears the time of its call."""

    def __init__(self, home, session_folder=None):
        self.folder, self.project = home / ".leashd", home / "projects/shop"
        self.project.mkdir(parents=True)
        self.messages = self.folder / "messages.db"
        self.sessions = (session_folder or home) / ".leashd/sessions.db"
        row = {"session_id": "aaaa-1", "chat_id": "c", "working_directory": str(self.project)}
        self.add_session(**row, agent_resume_token="agent-1", title=PRIVATE)

    def add_session(self, **row):
        insert(self.sessions, LEASHD_TABLES, "sessions", row)

    def say(self, role, **more):
        row = {"user_id": "u", "chat_id": "c", "role": role, "content": PRIVATE}
        insert(self.messages, LEASHD_TABLES, "messages", row | {"created_at": _now()} | more)

    def audit(self, event, tool="Bash", **more):
        line = {"event": event, "session_id": "aaaa-1", "tool_name": tool, "timestamp": _now()}
        line |= {"tool_input": {"command": PRIVATE}}
        append_lines(self.project / ".leashd/audit.jsonl", line | more)

    def log(self, event, request, name="app.log", **more):
        line = {"event": event, "request_id": request, "chat_id": "c", "timestamp": _now()}
        line |= {} if event == "request_started" else {"session_id": "aaaa-1"}
        append_lines(self.project / ".leashd/logs" / name, line | more)


def _now():
    return datetime.now(UTC).isoformat()
