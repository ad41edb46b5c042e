"""Qwen Code, as 0.24 writes it, and as 0.5 did: with a failed command stored as a success."""

import json
import re

from tests.agents.base import Call, Session, SimulatedAgent, append, iso

MODEL = "qwen3-coder-plus"
SHELL = "run_shell_command"
VERSIONS = {"current": "0.24.4", "old": "0.5.0"}
TOKENS = {"input_token_count": 210, "cached_content_token_count": 200, "output_token_count": 5}


def shell_text(cmd="ls", output="ok", exit_code=0, signal="(none)"):
    return (
        f"Command: {cmd}\nDirectory: (root)\nOutput: {output}\nError: (none)\n"
        f"Exit Code: {exit_code}\nSignal: {signal}\nProcess Group PGID: 7"
    )


class Simulator(SimulatedAgent):
    provider = "qwen"
    styles = tuple(VERSIONS)
    appending_styles = styles

    def start(self, cwd="/work/demo"):
        session = self._create(cwd)
        self.write(session, "system", subtype="attribution_snapshot", systemPayload={})
        return session

    def say(self, session, prompt, reply):
        self.write(session, "user", message={"parts": [{"text": prompt}]})
        self.reply(session, {"text": reply})

    def begin(self, session, cmd):
        call = Call(session, f"call_{self.random.getrandbits(96):024x}", cmd)
        use = {"id": call.id, "name": SHELL, "args": {"command": cmd}}
        self.reply(session, {"functionCall": use})
        return call

    def finish(self, call, exit_code=0, output="ok"):
        words, is_current = shell_text(call.cmd, output, exit_code), self.style == "current"
        failed = is_current and exit_code
        status, response = ("error", {"error": words}) if failed else ("success", {"output": words})
        event = {"function_name": SHELL, "status": status, **(response if failed else {})}
        self.report(
            call.session, "tool_call", **event, **{"call_id": call.id} if is_current else {}
        )
        display = {"exitCode": exit_code} if is_current else output
        self.answer(call.session, call.id, response, status=status, resultDisplay=display)

    def fork(self, session):
        fork = self._create(session.cwd)
        for record in session.private["records"]:
            source = {"sessionId": session.id, "messageUuid": record["uuid"]}
            copy = record | {"sessionId": fork.id, "cwd": fork.cwd, "forkedFrom": source}
            fork.private["records"].append(copy)
        append(fork.path, _lines(fork.private["records"]))
        return fork

    def rewrite(self, session):
        """Archive the session, or bring it back."""
        folder = session.path.parent
        folder = folder.parent if folder.name == "archive" else folder / "archive"
        self._file_under(session, folder)

    def delete(self, session):
        session.path.unlink()

    def move(self, session, cwd):
        session.cwd = cwd
        self._file_under(session, self._chats(cwd))

    def reply(self, session, *parts):
        self.report(session, "api_response", model=MODEL, **TOKENS)
        self.write(session, "assistant", model=MODEL, message={"parts": parts})

    def report(self, session, name, agent="######", **fields):
        event = {"event.name": f"qwen-code.{name}", "prompt_id": f"{session.id}#{agent}#0"}
        payload = {"uiEvent": event | fields}
        self.write(session, "system", subtype="ui_telemetry", systemPayload=payload)

    def answer(self, session, call_id, response, name=SHELL, **result):
        part = {"functionResponse": {"id": call_id, "name": name, "response": response}}
        self.write(session, "tool_result", message={"parts": [part]}, toolCallResult=result)

    def write(self, session, kind, **fields):
        record = {
            "uuid": self.new_uuid(),
            "sessionId": session.id,
            "timestamp": iso(self.tick()),
            "type": kind,
            "cwd": session.cwd,
            "version": VERSIONS[self.style],
        }
        session.private["records"].append(record | fields)
        append(session.path, _lines([record | fields]))

    def _create(self, cwd):
        name = self.new_uuid()
        return Session(name, cwd, self._chats(cwd) / f"{name}.jsonl", {"records": []})

    def _chats(self, cwd):
        return self.home / ".qwen/projects" / re.sub("[^A-Za-z0-9]", "-", cwd) / "chats"

    def _file_under(self, session, folder):
        folder.mkdir(parents=True, exist_ok=True)
        session.path = session.path.rename(folder / session.path.name)


def _lines(records):
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return "".join(f"{encode(record)}\n" for record in records).encode()
