"""A session as a Claude Code transcript."""

from datetime import datetime
from pathlib import Path

from benchmarks.history.sessions import Call, Session
from benchmarks.history.writing import Json, iso, jsonl, save

# One command in so many runs for some seconds, and reports its output so far in each.
CALLS_PER_SLOW_CALL = 8
SECONDS_OF_A_SLOW_CALL = 3


def write_claude(home: Path, session: Session) -> None:
    lines: list[Json] = []
    place = {"isSidechain": False, "userType": "external", "cwd": session.cwd}
    place |= {"sessionId": session.id, "version": "2.1.50", "gitBranch": "main"}

    def add(kind: str, time: datetime, **keys: object) -> None:
        parent = {"parentUuid": lines[-1]["uuid"] if lines else None}
        own = {"uuid": f"{session.id[:24]}{len(lines):012x}", "timestamp": iso(time)}
        lines.append({**parent, **place, "type": kind, **keys, **own})

    add("user", session.time, message={"role": "user", "content": session.prompt})
    for call in session.calls:
        call_id = f"toolu_{call.id}"
        usage = {"input_tokens": 1000, "cache_read_input_tokens": 8000, "output_tokens": 80}
        reply = {
            "role": "assistant",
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
        for block in ({"type": "text", "text": call.remark}, use):
            add("assistant", call.time, message=reply | {"content": [block]})
        for data in _progress(call):
            add("progress", call.time, data=data, parentToolUseID=call_id, toolUseID=call_id)
        add(
            "user",
            call.time,
            message={"role": "user", "content": [result]},
            toolUseResult={"stdout": call.output, "stderr": ""},
        )
    save(
        home / ".claude/projects" / session.cwd.replace("/", "-") / f"{session.id}.jsonl",
        jsonl(lines),
    )


def _progress(call: Call) -> list[Json]:
    hook = {"hookEvent": "PostToolUse", "hookName": "PostToolUse:Bash", "command": "callback"}
    reports: list[Json] = []
    if call.number % CALLS_PER_SLOW_CALL == 0:
        for second in range(1, SECONDS_OF_A_SLOW_CALL + 1):
            so_far = call.output[: len(call.output) * second // SECONDS_OF_A_SLOW_CALL]
            output = {"output": so_far[-200:], "fullOutput": so_far, "elapsedTimeSeconds": second}
            reports.append({"type": "bash_progress", **output})
    return [*reports, {"type": "hook_progress", **hook}]
