"""Gemini CLI: the JSONL of 0.72, and the whole-file JSON of 0.33."""

import hashlib
import json
import os
from pathlib import Path

from tests.agents.base import Call, Session, SimulatedAgent, append, iso

MODEL = "gemini-2.5-pro"
TOKENS = {"input": 100, "output": 10, "cached": 40, "thoughts": 5, "tool": 0, "total": 115}


def project_hash(cwd):
    return hashlib.sha256(cwd.encode()).hexdigest()


def tool_call(call_id, name, args, status="success", **response):
    call = {"id": call_id, "name": name, "args": args, "status": status}
    if response:
        call["result"] = [{"functionResponse": {"id": call_id, "name": name, "response": response}}]
    return call


def shell_output(output, exit_code=0):
    code = f"\nExit Code: {exit_code}" if exit_code else ""
    return f"Output: {output}{code}\nProcess Group PGID: 41"


def lines(*records):
    return b"".join(json.dumps(record, ensure_ascii=False).encode() + b"\n" for record in records)


class Simulator(SimulatedAgent):
    provider = "gemini"
    styles = ("jsonl", "json")
    appending_styles = ("jsonl",)

    def start(self, cwd="/work/demo"):
        return self._create(cwd, imported=False)

    def say(self, session, prompt, reply):
        self._write(session, self._message("user", [{"text": prompt}]))
        self._write(session, self._reply(reply))

    def begin(self, session, cmd):
        message = self._reply("")
        call_id = f"run_shell_command_{int(self.now.timestamp() * 1000)}_0"
        call = tool_call(call_id, "run_shell_command", {"command": cmd}, "scheduled")
        # The real JSON generations write a call only once it has ended; the reader must not care.
        message["toolCalls"] = [call | {"timestamp": iso(self.now)}]
        session.private["open"] = message
        self._write(session, message)
        return Call(session, call_id, cmd)

    def finish(self, call, exit_code=0, output="ok"):
        text = shell_output(output, exit_code)
        ended = tool_call(call.id, "run_shell_command", {"command": call.cmd}, output=text)
        ended["timestamp"] = iso(self.tick())
        self._write(call.session, call.session.private.pop("open") | {"toolCalls": [ended]})

    def fork(self, session):
        """Import the session. Before JSONL there was no way to copy one."""
        if self.style == "json":
            return self.start(session.cwd)
        fork = self._create(session.cwd, imported=True)
        note = self._message("info", f"Imported session from {session.path}")
        self._write(fork, note | {"id": f"import-{int(self.now.timestamp() * 1000)}"})
        for message in session.private["messages"].values():
            self._write(fork, message)
        return fork

    def rewrite(self, session):
        """Compress the conversation, or for JSON copy the file to another folder, as on upgrade."""
        if self.style == "json":
            folder = self._project(session.cwd, f"moved-{self.random.getrandbits(32):x}")
            session.path = folder / "chats" / session.path.name
            session.private["paths"].append(session.path)
            self._write(session, self._message("info", ""))
            return
        dropped = list(session.private["messages"])
        snapshot = [{"text": "<state_snapshot>So far.</state_snapshot>"}]
        self._write(session, self._message("user", snapshot))
        append(session.path, lines({"$patch": {"removeIds": dropped}}))

    def delete(self, session):
        for path in session.private["paths"]:
            path.unlink(missing_ok=True)

    def _create(self, cwd, imported):
        session_id, now = self.new_uuid(), self.tick()
        slug = f"{Path(cwd).name.lower()}-{project_hash(cwd)[:4]}"
        time = int(now.timestamp() * 1000) if imported else f"{now:%Y-%m-%dT%H-%M}"
        path = self._project(cwd, slug) / f"chats/session-{time}-{session_id[:8]}.{self.style}"
        header = {"sessionId": session_id, "projectHash": project_hash(cwd)}
        header |= {"startTime": iso(now), "lastUpdated": iso(now), "kind": "main"}
        session = Session(
            session_id, cwd, path, {"header": header, "messages": {}, "paths": [path]}
        )
        if self.style == "json":
            self._save(session)
        else:
            append(path, lines(header))
        return session

    def _project(self, cwd, slug):
        folder = self.home / ".gemini/tmp" / slug
        marker = folder / ".project_root"
        if not marker.exists():
            append(marker, os.fsencode(cwd))
        return folder

    def _message(self, kind, content):
        time = iso(self.tick())
        return {"id": self.new_uuid(), "timestamp": time, "type": kind, "content": content}

    def _reply(self, text):
        return self._message("gemini", text) | {"tokens": TOKENS, "model": MODEL}

    def _write(self, session, message):
        session.private["messages"][message["id"]] = message
        if self.style == "json":
            self._save(session)
        else:
            append(session.path, lines(message, {"$set": {"lastUpdated": iso(self.now)}}))

    def _save(self, session):
        messages = list(session.private["messages"].values())
        document = session.private["header"] | {"messages": messages}
        session.path.parent.mkdir(parents=True, exist_ok=True)
        session.path.write_bytes(json.dumps(document, ensure_ascii=False, indent=2).encode())
