"""pi, writing session files of version 3 (a tree) or version 1 (a list without ids)."""

import json

from tests.agents.base import Call, Session, SimulatedAgent, append, iso

MODEL = "claude-sonnet-4-5"


class Simulator(SimulatedAgent):
    provider = "pi"
    styles = ("v3", "v1")
    appending_styles = styles

    def start(self, cwd="/work/demo"):
        return self._create(cwd, [], None)

    def say(self, session, prompt, reply):
        self._message(session, "user", content=[{"type": "text", "text": prompt}])
        self._reply(session, {"type": "text", "text": reply}, "stop")

    def begin(self, session, cmd):
        call = Call(session, f"toolu_{self.random.getrandbits(96):024x}", cmd)
        block = {"type": "toolCall", "id": call.id, "name": "bash", "arguments": {"command": cmd}}
        self._reply(session, block, "toolUse")
        return call

    def finish(self, call, exit_code=0, output="ok"):
        if exit_code:
            output += f"\n\nCommand exited with code {exit_code}"
        content = [{"type": "text", "text": output}]
        result = {"toolCallId": call.id, "toolName": "bash", "isError": bool(exit_code)}
        self._message(call.session, "toolResult", content=content, **result)

    def fork(self, session):
        return self._create(session.cwd, session.private["entries"], session)

    def rewrite(self, session):
        """The migration: the same file is emptied and filled again, with new entry ids."""
        header = session.private["header"]
        header["version"] = 3
        if "branchedFrom" in header:
            header["parentSession"] = header.pop("branchedFrom")
        old, session.private["entries"] = session.private["entries"], []
        entries = [self._link(session, entry) for entry in old]
        session.path.write_bytes(_lines(header, *entries))

    def delete(self, session):
        session.path.unlink()

    def _create(self, cwd, entries, parent):
        name, now = self.new_uuid(), iso(self.tick())
        header = {"type": "session", "id": name, "timestamp": now, "cwd": cwd}
        modern = self.style == "v3" or (parent and "version" in parent.private["header"])
        if modern:
            header["version"] = 3
        if parent:
            header["parentSession" if modern else "branchedFrom"] = str(parent.path)
        folder = self.home / f".pi/agent/sessions/--{cwd[1:].replace('/', '-')}--"
        path = folder / f"{now.replace(':', '-').replace('.', '-')}_{name}.jsonl"
        append(path, _lines(header, *entries))
        return Session(name, cwd, path, {"header": header, "entries": list(entries)})

    def _reply(self, session, block, stop):
        usage = {"input": 10, "output": 5, "cacheRead": 200, "cacheWrite": 0}
        self._message(
            session, "assistant", content=[block], model=MODEL, usage=usage, stopReason=stop
        )

    def _message(self, session, role, **fields):
        now = self.tick()
        message = {"role": role, **fields, "timestamp": round(now.timestamp() * 1000)}
        entry = self._link(session, {"type": "message", "timestamp": iso(now), "message": message})
        append(session.path, _lines(entry))

    def _link(self, session, entry):
        entries = session.private["entries"]
        if "version" in session.private["header"]:
            parent = entries[-1]["id"] if entries else None
            entry = entry | {"id": f"{self.random.getrandbits(32):08x}", "parentId": parent}
        entries.append(entry)
        return entry


def _lines(*entries):
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return "".join(f"{encode(entry)}\n" for entry in entries).encode()
