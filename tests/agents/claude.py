"""Claude Code, as version 2.1.358 and version 1.0.126 write their transcripts."""

import json
import re

from tests.agents.base import Call, Session, SimulatedAgent, append, iso

VERSIONS = {"current": "2.1.358", "legacy": "1.0.126"}
MODEL = "claude-sonnet-4-6"


class Simulator(SimulatedAgent):
    provider = "claude"
    styles = ("current", "legacy")
    appending_styles = styles

    def start(self, cwd="/work/demo"):
        session = self._session(cwd)
        session.path.touch()
        if self.style == "current":
            self._write(session, {"type": "permission-mode", "sessionId": session.id})
        self._chain(session, "system", subtype="informational")
        return session

    def say(self, session, prompt, reply):
        self._chain(session, "user", message={"role": "user", "content": prompt})
        self._reply(session, {"type": "text", "text": reply})

    def begin(self, session, cmd):
        call = Call(session, f"toolu_{self.random.getrandbits(96):024x}", cmd)
        use = {"name": "Bash", "input": {"command": cmd}}
        self._reply(session, {"type": "tool_use", "id": call.id, **use})
        if self.style == "current":
            started = {"sessionId": session.id, "timestamp": iso(self.tick()), "toolUseId": call.id}
            self._write(session, {"type": "call-started", **started, **use})
        session.private["open"] = call.id
        return call

    def finish(self, call, exit_code=0, output="ok"):
        if exit_code and self.style == "current":
            output = f"Exit code {exit_code}\n{output}"
        result = {"type": "tool_result", "tool_use_id": call.id, "content": output}
        message = {"role": "user", "content": [result | {"is_error": bool(exit_code)}]}
        self._chain(call.session, "user", message=message, toolUseResult={"stdout": output})
        call.session.private["open"] = None

    def fork(self, session):
        fork = self._session(session.cwd)
        now = iso(self.tick())
        if self.style == "current":
            self._write(fork, {"type": "queue-operation", "timestamp": now, "sessionId": fork.id})
        for record in session.private["chain"]:
            copy = record | {"sessionId": fork.id}
            if self.style == "legacy":
                if not (copy := _restamp(copy, now, session.private["open"])):
                    continue
            elif record["type"] == "assistant":
                copy.setdefault("requestSessionId", session.id)
            fork.private["chain"].append(copy)
        self._write(fork, *fork.private["chain"])
        self._chain(fork, "system", subtype="informational")
        return fork

    def rewrite(self, session):
        """Compaction. It only appends, and a later fork copies from there on."""
        session.private["chain"] = []
        self._chain(session, "system", subtype="compact_boundary")
        summary = {"role": "user", "content": "What happened so far."}
        self._chain(session, "user", message=summary, isCompactSummary=True)

    def delete(self, session):
        session.path.unlink()

    def _session(self, cwd):
        folder = self.home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd)
        folder.mkdir(parents=True, exist_ok=True)
        name = self.new_uuid()
        return Session(name, cwd, folder / f"{name}.jsonl", {"chain": [], "open": None})

    def _reply(self, session, block):
        serial = f"{self.random.getrandbits(96):024x}"
        usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "output_tokens": 5}
        message = {"id": f"msg_{serial}", "role": "assistant", "model": MODEL, "usage": usage}
        message["content"] = [block]
        self._chain(session, "assistant", message=message, requestId=f"req_{serial}")

    def _chain(self, session, kind, **fields):
        chain = session.private["chain"]
        record = {
            "parentUuid": chain[-1]["uuid"] if chain else None,
            "isSidechain": False,
            "type": kind,
            **fields,
            "uuid": self.new_uuid(),
            "timestamp": iso(self.tick()),
            "cwd": session.cwd,
            "sessionId": session.id,
            "version": VERSIONS[self.style],
        }
        chain.append(record)
        self._write(session, record)

    def _write(self, session, *records):
        lines = (json.dumps(r, ensure_ascii=False, separators=(",", ":")) + "\n" for r in records)
        append(session.path, "".join(lines).encode())


def _restamp(record, now, unanswered):
    """A line as version 1 copies it, or None if it does not."""
    if "message" not in record:
        return None
    content = record["message"]["content"]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if unanswered and content[0].get("id") == unanswered:
        return None
    kept = {key: record[key] for key in record if key not in ("requestId", "toolUseResult")}
    return kept | {"timestamp": now, "message": record["message"] | {"content": content}}
