"""Cursor, as third parties describe it: a JSONL transcript, or the CLI's `store.db`."""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing

from tests.agents.base import Call, Session, SimulatedAgent, append

TURN_ENDED = b'{"type":"turn_ended","status":"success"}\n'
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS blobs (id TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT);
"""
SUMMARY = {"role": "user", "content": "So far.", "providerOptions": {"cursor": {"isSummary": True}}}


def slug(cwd):
    return re.sub(r"[/._]", "-", str(cwd).lstrip("/"))


def chat_folder(root, cwd, session_id):
    return root / "chats" / hashlib.md5(str(cwd).encode()).hexdigest() / session_id


def transcript_folder(root, cwd, session_id):
    return root / "projects" / slug(cwd) / "agent-transcripts" / session_id


def transcript_line(role, *parts):
    line = {"role": role, "message": {"content": parts}}
    return json.dumps(line, ensure_ascii=False).encode() + b"\n"


def tool_use(name, given):
    return {"type": "tool_use", "name": name, "input": given}


def stored_call(call_id, name, args):
    part = {"type": "tool-call", "toolCallId": call_id, "toolName": name, "args": args}
    return {"role": "assistant", "content": [part]}


def stored_result(call_id, result, is_error=False, **verdict):
    """With `is_error=None` the flag is left out."""
    part = {"type": "tool-result", "toolCallId": call_id, "result": result}
    verdict |= {} if is_error is None else {"isError": is_error}
    options = {"cursor": {"highLevelToolCallResult": verdict}}
    return {"role": "tool", "content": [part], "providerOptions": options}


def write_store(path, messages, in_progress=None, workspaces=(), **meta):
    """Add the messages to the store, and point its root at exactly these."""
    blobs = [json.dumps(message).encode() for message in messages]
    root = b"".join(_protobuf_field(1, hashlib.sha256(blob).digest()) for blob in blobs)
    if in_progress:
        root += _protobuf_field(4, json.dumps(in_progress).encode())
    root += b"".join(_protobuf_field(9, uri.encode()) for uri in workspaces)
    root += b"\x50\x01"  # A number, as the root's other fields may be.
    rows = [(hashlib.sha256(blob).hexdigest(), blob) for blob in [*blobs, root]]
    meta = {"agentId": path.parent.name, "latestRootBlobId": rows[-1][0]} | meta
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(SCHEMA)
        db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", rows)
        db.execute("REPLACE INTO meta VALUES ('0', ?)", (json.dumps(meta).encode().hex(),))


def _protobuf_field(number, data):
    head, length = bytearray([number << 3 | 2]), len(data)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + data


class Simulator(SimulatedAgent):
    provider = "cursor"
    styles = ("transcript", "store")
    resultless_styles = ("transcript",)

    def start(self, cwd="/work/demo"):
        session_id, root = self.new_uuid(), self.home / ".cursor"
        chat = chat_folder(root, cwd, session_id)
        created = int(self.tick().timestamp() * 1000)
        append(chat / "meta.json", json.dumps({"createdAtMs": created, "cwd": cwd}).encode())
        transcript = transcript_folder(root, cwd, session_id) / f"{session_id}.jsonl"
        path = chat / "store.db" if self.style == "store" else transcript
        session = Session(session_id, cwd, path, {"chat": chat, "messages": []})
        if self.style == "store":
            self._store(session)
        else:
            append(path, b"")
        return session

    def say(self, session, prompt, reply):
        clock = f"<timestamp>{self.tick():%A, %b %d, %Y, %I:%M %p} (UTC)</timestamp>"
        texts = {"user": f"{clock}\n<user_query>\n{prompt}\n</user_query>", "assistant": reply}
        for role, text in texts.items():
            part = {"type": "text", "text": text}
            if self.style == "store":
                self._store(session, {"role": role, "content": [part]})
            else:
                self._transcribe(session, transcript_line(role, part))

    def begin(self, session, cmd):
        if self.style == "store":
            call_id = f"tool_{self.new_uuid()}"
            self._store(session, stored_call(call_id, "Shell", {"command": cmd}))
            return Call(session, call_id, cmd)
        self._transcribe(session, transcript_line("assistant", tool_use("Shell", {"command": cmd})))
        return Call(session, None, cmd)

    def finish(self, call, exit_code=0, output="ok"):
        if self.style == "store":
            said = f"Exit code: {exit_code}\n\nCommand output:\n\n```\n{output}\n```\n\nIt ended."
            case = {"failure": {"exitCode": exit_code}} if exit_code else {"success": {}}
            self._store(call.session, stored_result(call.id, said, output=case))
        else:
            self._transcribe(call.session, TURN_ENDED)

    def fork(self, session):
        """How Cursor copies history is not known, so a fork starts empty."""
        return self.start(session.cwd)

    def rewrite(self, session):
        """Put a summary into the store, or move the transcript between its two places."""
        if self.style == "store":
            self._store(session, SUMMARY)
            return
        folder = transcript_folder(self.home / ".cursor", session.cwd, session.id)
        target = folder.parent if session.path.parent == folder else folder
        session.path = session.path.rename(target / session.path.name)

    def delete(self, session):
        session.path.unlink()
        shutil.rmtree(session.private["chat"])

    def _store(self, session, *messages):
        session.private["messages"] += messages
        write_store(session.path, session.private["messages"], lastUsedModel="composer-2")

    def _transcribe(self, session, line):
        """The next line goes over a `turn_ended` at the end."""
        with session.path.open("r+b") as file:
            file.seek(len(file.read().removesuffix(TURN_ENDED)))
            file.write(line)
            file.truncate()
