"""A session as a Codex rollout, whole or call by call."""

from datetime import datetime
from pathlib import Path

from benchmarks.history.sessions import Call, Session
from benchmarks.history.writing import Json, compact, iso, jsonl, save

CODEX_HEADER_LINES = 4


def codex_line(time: datetime, kind: str, payload: Json) -> Json:
    return {"timestamp": iso(time), "ordinal": 0, "type": kind, "payload": payload}


def numbered(lines: list[Json], first: int) -> list[Json]:
    return [line | {"ordinal": i} for i, line in enumerate(lines, first)]


def codex_item(session: Session, time: datetime, item: Json) -> Json:
    ms = int(time.timestamp() * 1000)
    event = {"type": "item_completed", "thread_id": session.id, "turn_id": session.id, "item": item}
    return codex_line(time, "event_msg", event | {"started_at_ms": ms, "completed_at_ms": ms + 40})


def codex_call(session: Session, call: Call) -> list[Json]:
    call_id = f"call_{call.id}"
    usage = {
        "input_tokens": 9000,
        "cached_input_tokens": 8000,
        "output_tokens": 80,
        "total_tokens": 9080,
    }
    head = "Chunk ID: 1\nWall time: 0.04 seconds\n"
    head += f"Process exited with code {call.exit_code}\nOutput:\n"
    request = {
        "name": "exec_command",
        "arguments": compact({"cmd": call.command}),
        "call_id": call_id,
    }
    execution = {
        "type": "CommandExecution",
        "id": call_id,
        "command": ["/bin/bash", "-lc", call.command],
        "cwd": f"file://{session.cwd}",
        "source": "unified_exec_startup",
        "status": "failed" if call.exit_code else "completed",
        "aggregated_output": call.output,
        "exit_code": call.exit_code,
    }
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": call.id * 50}
    remark = {
        "type": "AgentMessage",
        "id": f"msg_{call.id}",
        "content": [{"type": "Text", "text": call.remark}],
    }
    result = {"type": "function_call_output", "call_id": call_id, "output": head + call.output}
    total = {kind: tokens * call.number for kind, tokens in usage.items()}
    count = {"type": "token_count", "info": {"total_token_usage": total, "last_token_usage": usage}}
    spent = {
        "thread_id": session.id,
        "response_id": f"resp_{call.id}",
        "model": "gpt-5.5",
        "usage": usage,
    }
    lines = [
        codex_line(call.time, "response_item", reasoning),
        codex_item(session, call.time, remark),
        codex_line(
            call.time, "response_item", {"type": "function_call", "id": f"fc_{call.id}"} | request
        ),
        codex_line(call.time, "token_usage_record", spent),
        codex_item(session, call.time, execution),
        codex_line(call.time, "response_item", result),
        codex_line(call.time, "event_msg", count),
    ]
    return numbered(lines, CODEX_HEADER_LINES + len(lines) * (call.number - 1))


def codex_path(home: Path, session: Session) -> Path:
    return (
        home
        / f".codex/sessions/{session.time:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{session.id}.jsonl"
    )


def write_codex(home: Path, session: Session) -> None:
    meta = {
        "session_id": session.id,
        "id": session.id,
        "timestamp": iso(session.time),
        "cwd": session.cwd,
    }
    meta |= {
        "originator": "codex_exec",
        "cli_version": "0.177.3",
        "source": "exec",
        "history_mode": "paginated",
    }
    message = {
        "type": "message",
        "role": "user",
        "content": [{"type": "input_text", "text": session.prompt}],
    }
    prompt = {
        "type": "UserMessage",
        "id": session.id,
        "content": [{"type": "text", "text": session.prompt}],
    }
    lines = [
        codex_line(
            session.time,
            "session_meta",
            meta | {"base_instructions": {"text": session.prompt * 60}},
        ),
        codex_line(
            session.time,
            "turn_context",
            {"turn_id": session.id, "cwd": session.cwd, "model": "gpt-5.5"},
        ),
        codex_line(session.time, "response_item", message),
        codex_item(session, session.time, prompt),
    ]
    calls = [line for call in session.calls for line in codex_call(session, call)]
    save(codex_path(home, session), jsonl(numbered(lines, 0) + calls))
