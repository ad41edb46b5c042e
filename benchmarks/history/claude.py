"""A session as a Claude Code transcript."""

from datetime import datetime
from pathlib import Path

from benchmarks.history.sessions import Session
from benchmarks.history.writing import Json, iso, jsonl, save


def write_claude(home: Path, session: Session) -> None:
    lines: list[Json] = []

    def add(kind: str, time: datetime, message: Json, **extra: object) -> None:
        line = {
            "parentUuid": lines[-1]["uuid"] if lines else None,
            "isSidechain": False,
            "type": kind,
        }
        line |= {"message": {"role": kind} | message, "uuid": f"{session.id[:24]}{len(lines):012x}"}
        lines.append(
            line | extra | {"timestamp": iso(time), "cwd": session.cwd, "sessionId": session.id}
        )

    add("user", session.time, {"content": session.prompt})
    for call in session.calls:
        call_id = f"toolu_{call.id}"
        usage = {"input_tokens": 1000, "cache_read_input_tokens": 8000, "output_tokens": 80}
        reply = {
            "id": f"msg_{call.id}",
            "type": "message",
            "model": "claude-sonnet-4-6",
            "usage": usage,
        }
        use = {
            "type": "tool_use",
            "id": call_id,
            "name": "Bash",
            "input": {"command": call.command},
        }
        if call.command.startswith("sed "):
            path = f"{session.cwd}/{call.command.split()[-1]}"
            use |= {"name": "Read", "input": {"file_path": path}}
        output = f"Exit code {call.exit_code}\n" * call.exit_code + call.output
        result = {
            "tool_use_id": call_id,
            "type": "tool_result",
            "content": output,
            "is_error": bool(call.exit_code),
        }
        add("assistant", call.time, reply | {"content": [{"type": "text", "text": call.remark}]})
        add("assistant", call.time, reply | {"content": [use]})
        add(
            "user",
            call.time,
            {"content": [result]},
            toolUseResult={"stdout": call.output, "stderr": ""},
        )
    save(
        home / ".claude/projects" / session.cwd.replace("/", "-") / f"{session.id}.jsonl",
        jsonl(lines),
    )
