"""Codex CLI: one rollout per thread, which is forked, archived, compressed and migrated."""

import json
import uuid

from agentlogd_exporters.files import zstd
from tests.agents.base import Call, Session, SimulatedAgent, append, iso

MODEL = "gpt-5.5"
TOKENS = {"input_tokens": 1000, "cached_input_tokens": 400, "output_tokens": 50}
MESSAGE_ITEMS = {"user_message": "UserMessage", "agent_message": "AgentMessage"}


class Simulator(SimulatedAgent):
    provider = "codex"
    styles = ("paginated", "legacy")
    appending_styles = styles

    def start(self, cwd="/work/demo", **header):
        thread = self.new_time_ordered_id()
        name = f"{self.now:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{thread}.jsonl"
        paginated = self.style == "paginated"
        private = {"paginated": paginated, "lines": [], "turn": None, "responses": 0}
        session = Session(thread, cwd, self.home / ".codex/sessions" / name, private)
        header |= {"id": thread, "timestamp": iso(self.now), "cwd": cwd, "source": "cli"}
        header["cli_version"] = "0.177.3" if paginated else "0.110.0"
        if paginated:
            header["history_mode"] = "paginated"
        self.write(session, "session_meta", header)
        return session

    def say(self, session, prompt, reply):
        self.start_turn(session)
        for kind, role, words in (
            ("user_message", "user", prompt),
            ("agent_message", "assistant", reply),
        ):
            event = {"type": kind, "message": words}
            if session.private["paginated"]:
                event = as_item(event, session.id, session.private["turn"])
            self.write(session, "event_msg", event)
            message = {"type": "message", "role": role, "content": [{"text": words}]}
            self.write(session, "response_item", message)
        self.spend(session)

    def begin(self, session, cmd):
        if not session.private["turn"]:
            self.start_turn(session)
        self.spend(session)
        call = Call(session, f"call_{self.random.getrandbits(96):024x}", cmd)
        request = {"name": "exec_command", "arguments": json.dumps({"cmd": cmd})}
        self.write(
            session, "response_item", {"type": "function_call", "call_id": call.id} | request
        )
        return call

    def finish(self, call, exit_code=0, output="ok"):
        session = call.session
        if session.private["paginated"]:
            item = {
                "type": "CommandExecution",
                "id": call.id,
                "command": ["/bin/bash", "-lc", call.cmd],
                "status": "failed" if exit_code else "completed",
                "aggregated_output": output,
                "exit_code": exit_code,
            }
            self.write(session, "event_msg", completed(item, session.id, session.private["turn"]))
        header = f"Chunk ID: 1\nWall time: 0.04 seconds\nProcess exited with code {exit_code}"
        result = {"call_id": call.id, "output": f"{header}\nOutput:\n{output}"}
        self.write(session, "response_item", {"type": "function_call_output"} | result)

    def fork(self, session):
        lines = session.private["lines"]
        if self.style == "paginated":
            base = {"thread_id": session.id, "end_ordinal_exclusive": len(lines)}
            child = self.start(session.cwd, forked_from_id=session.id, history_base=base)
        else:
            child = self.start(session.cwd, forked_from_id=session.id)
            for line in lines:
                self.write(child, line["type"], line["payload"])
        child.private["responses"] = session.private["responses"]
        return child

    def rewrite(self, session):
        changes = [self.archive, self.compress]
        if not session.private["paginated"]:
            changes.append(self.migrate)
        self.random.choice(changes)(session)

    def delete(self, session):
        session.path.unlink()

    def archive(self, session):
        folder = self.home / ".codex/archived_sessions"
        folder.mkdir(exist_ok=True)
        session.path = session.path.rename(folder / session.path.name)

    def compress(self, session):
        self.replace(session, ".jsonl.zst", zstd.compress(content(session)))

    def migrate(self, session):
        """Copied headers go, and messages become items. Times and call ids stay."""
        header, *rest = session.private["lines"]
        lines = [header | {"payload": header["payload"] | {"history_mode": "paginated"}}]
        turn = None
        for line in rest:
            payload = line["payload"]
            turn = payload.get("turn_id", turn)
            if payload.get("type") in MESSAGE_ITEMS:
                payload = as_item(payload, session.id, turn)
            if line["type"] != "session_meta":
                lines.append(line | {"payload": payload})
        lines = [line | {"ordinal": ordinal} for ordinal, line in enumerate(lines)]
        session.private |= {"paginated": True, "lines": lines}
        self.replace(session, ".jsonl", content(session))

    def replace(self, session, suffix, data):
        old = session.path
        staged = self.home / ".codex/staged.tmp"
        staged.write_bytes(data)
        session.path = staged.replace(old.with_name(old.name.partition(".")[0] + suffix))
        if old != session.path:
            old.unlink()

    def start_turn(self, session):
        turn = session.private["turn"] = self.new_time_ordered_id()
        self.write(session, "event_msg", {"type": "task_started", "turn_id": turn})
        self.write(session, "turn_context", {"turn_id": turn, "cwd": session.cwd, "model": MODEL})

    def spend(self, session):
        session.private["responses"] += 1
        if self.style == "paginated":
            record = {"thread_id": session.id, "response_id": f"resp_{self.new_uuid()}"}
            self.write(session, "token_usage_record", record | {"usage": TOKENS})
        total = {kind: count * session.private["responses"] for kind, count in TOKENS.items()}
        info = {"total_token_usage": total, "last_token_usage": TOKENS}
        self.write(session, "event_msg", {"type": "token_count", "info": info})

    def write(self, session, kind, payload):
        if session.path.suffix == ".zst":
            self.replace(session, ".jsonl", content(session))
        lines = session.private["lines"]
        line = {"timestamp": iso(self.tick())}
        if session.private["paginated"]:
            line["ordinal"] = len(lines)
        lines.append(line | {"type": kind, "payload": payload})
        append(session.path, encode(lines[-1]))

    def new_time_ordered_id(self):
        """A UUIDv7, by which Codex's threads and turns sort in the order they began."""
        milliseconds = int(self.tick().timestamp() * 1000)
        random_bits = self.random.getrandbits(62)
        return str(uuid.UUID(int=milliseconds << 80 | 7 << 76 | 2 << 62 | random_bits))


def completed(item, thread, turn):
    return {"type": "item_completed", "thread_id": thread, "turn_id": turn, "item": item}


def as_item(event, thread, turn):
    parts = [{"type": "text", "text": event["message"]}]
    return completed({"type": MESSAGE_ITEMS[event["type"]], "content": parts}, thread, turn)


def encode(line):
    return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def content(session):
    return b"".join(map(encode, session.private["lines"]))
