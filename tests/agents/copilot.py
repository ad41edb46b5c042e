"""Copilot CLI, as a current release writes it, and as 1.0.20 did: with no exit codes but in the
text, no model on a call's start, and no tokens before the process ends."""

import json
import shutil

from tests.agents.base import Call, Session, SimulatedAgent, append, iso

MODEL = "claude-sonnet-4.5"
TOKENS = {"inputTokens": 210, "cacheReadTokens": 200, "cacheWriteTokens": 0, "outputTokens": 5}


class Simulator(SimulatedAgent):
    provider = "copilot"
    styles = ("current", "old")
    appending_styles = styles

    def start(self, cwd="/work/demo"):
        return self._create(cwd, self.new_uuid(), [])

    def say(self, session, prompt, reply):
        if "name" not in session.private:
            self.rename(session, prompt, by_user=False)
        self.write(session, "user.message", content=prompt)
        self._reply(session, reply)

    def begin(self, session, cmd):
        call = Call(session, f"call_{self.random.getrandbits(96):024x}", cmd)
        self._reply(session, "")
        start = {"toolCallId": call.id, "toolName": "bash", "arguments": {"command": cmd}}
        self.write(session, "tool.execution_start", **start, **self._if_current(model=MODEL))
        return call

    def finish(self, call, exit_code=0, output="ok"):
        verb = "shellId: 0 completed" if self.style == "current" else "exited"
        self.write(
            call.session,
            "tool.execution_complete",
            toolCallId=call.id,
            model=MODEL,
            success=True,
            result={"content": f"{output}\n<{verb} with exit code {exit_code}>"},
            **self._if_current(shellExecution={"exitCode": exit_code}),
        )

    def fork(self, session):
        start, *events = session.private["events"]
        return self._create(session.cwd, start["id"], events, session)

    def rewrite(self, session):
        """A rewind that takes nothing back: the events keep their ids, but not their bytes."""
        session.path.write_bytes(_lines(session.private["events"], sort_keys=True))
        self.write(session, "session.info", infoType="rewind", message="Rewound.")

    def delete(self, session):
        shutil.rmtree(session.path.parent)

    def rename(self, session, name, by_user=True):
        session.private["name"] = name
        fields = {"id": session.id, "cwd": session.cwd, "name": name, "user_named": by_user}
        text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
        session.path.with_name("workspace.yaml").write_text(text)

    def move(self, session, cwd):
        session.cwd = cwd
        self.write(session, "session.context_changed", cwd=cwd)

    def write(self, session, kind, agent=None, **data):
        event = self._event(kind, data) | ({"agentId": agent} if agent else {})
        session.private["events"].append(event)
        append(session.path, _lines([event]))

    def _create(self, cwd, first_id, copies, parent=None):
        name = self.new_uuid()
        start = self._event("session.start", {"sessionId": name, "selectedModel": MODEL})
        context = parent.private["events"][0]["data"]["context"] if parent else {"cwd": cwd}
        start["data"] |= {"startTime": start["timestamp"], "context": context}
        events = [start | {"id": first_id}, *copies]
        if parent:
            message = f'Forked from "it" ({parent.id}) as "it (fork)" ({name}).'
            events.append(self._event("session.info", {"infoType": "fork", "message": message}))
        path = self.home / f".copilot/session-state/{name}/events.jsonl"
        append(path, _lines(events))
        return Session(name, cwd, path, {"events": events})

    def _reply(self, session, words):
        if self.style == "current":
            self.write(session, "session.usage_record", usage={"model": MODEL, **TOKENS})
        self.write(session, "assistant.message", content=words, **self._if_current(model=MODEL))

    def _if_current(self, **fields):
        return fields if self.style == "current" else {}

    def _event(self, kind, data):
        return {"type": kind, "data": data, "id": self.new_uuid(), "timestamp": iso(self.tick())}


def _lines(events, sort_keys=False):
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)
    return "".join(f"{encoder.encode(event)}\n" for event in events).encode()
