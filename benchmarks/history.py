"""A large, seeded, synthetic home, in the shapes that the real agents write.

    python -m benchmarks.history HOME --sessions 3000 [--providers codex gemini hermes claude]

Sessions average about 60 calls, and outputs about 3 KB, both with a long tail.
"""

import argparse
import hashlib
import json
import random
import sqlite3
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path
from typing import Any

Json = dict[str, Any]
VOCABULARY = """
self return config retry request parse value index cache error token stream buffer import class
def assert None True "name" path=os.getcwd() {0} [i] naïve → timeout handler schema migrate
"""
COMMANDS = (
    "git status --short",
    "git diff --stat HEAD~{n}",
    "sed -n '1,{n}p' src/module_{n}.py",
    "cd src && uv run pytest -q tests/test_{n}.py",
    "rg -n 'handler_{n}' src",
    "python3 -m scripts.report --limit {n} 2>/dev/null | head",
)
DEFAULT_PROJECT = "/home/dev/projects/demo"
CODEX_HEADER_LINES = 4
HERMES_SCHEMA = """
PRAGMA journal_mode=WAL;
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, source TEXT NOT NULL, user_id TEXT, model TEXT, model_config TEXT,
    system_prompt TEXT, parent_session_id TEXT, started_at REAL NOT NULL, ended_at REAL,
    end_reason TEXT, message_count INTEGER DEFAULT 0, tool_call_count INTEGER DEFAULT 0,
    input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0,
    cache_read_tokens INTEGER DEFAULT 0, cache_write_tokens INTEGER DEFAULT 0,
    reasoning_tokens INTEGER DEFAULT 0, cwd TEXT, title TEXT, estimated_cost_usd REAL,
    actual_cost_usd REAL, cost_status TEXT, cost_source TEXT, api_call_count INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL, role TEXT NOT NULL,
    content TEXT, tool_call_id TEXT, tool_calls TEXT, tool_name TEXT, timestamp REAL NOT NULL,
    token_count INTEGER, finish_reason TEXT, reasoning TEXT, reasoning_content TEXT,
    reasoning_details TEXT, codex_reasoning_items TEXT, codex_message_items TEXT,
    active INTEGER NOT NULL DEFAULT 1, compacted INTEGER NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS idx_messages_session ON messages(session_id, timestamp);
"""


@dataclass
class Call:
    id: str
    number: int
    time: datetime
    command: str
    output: str
    exit_code: int
    remark: str


@dataclass
class Session:
    id: str
    time: datetime
    cwd: str
    prompt: str
    calls: list[Call]


def iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def save(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def jsonl(records: list[Json]) -> str:
    return "".join(compact(record) + "\n" for record in records)


def make_session(rng: random.Random, text: str, cwd: str, calls: int | None = None) -> Session:
    def excerpt(size: float) -> str:
        start = rng.randrange(len(text) // 2)
        return text[start : start + min(int(size), 40_000)]

    start = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.uniform(0, 300 * 86_400))
    made = [
        Call(
            id=f"{rng.getrandbits(96):024x}",
            number=i + 1,
            time=start + timedelta(seconds=5 * (i + 1)),
            command=rng.choice(COMMANDS).format(n=rng.randrange(1, 400)),
            output=excerpt(rng.lognormvariate(7.0, 1.5)),
            exit_code=int(rng.random() < 0.08),
            remark=excerpt(rng.lognormvariate(5.0, 0.8)),
        )
        for i in range(calls or 1 + int(rng.lognormvariate(3.5, 1.1)))
    ]
    return Session(
        str(uuid.UUID(int=rng.getrandbits(128), version=4)), start, cwd, excerpt(300), made
    )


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


def write_gemini(home: Path, session: Session) -> None:
    """Whole-file JSON, the one generation that the older export scripts can read too."""
    messages: list[Json] = [
        {
            "id": session.id,
            "timestamp": iso(session.time),
            "type": "user",
            "content": [{"text": session.prompt}],
        }
    ]
    for call in session.calls:
        name = {
            "id": f"run_shell_command_{int(call.time.timestamp() * 1000)}_0",
            "name": "run_shell_command",
        }
        trailer = f"\nExit Code: {call.exit_code}" * call.exit_code + "\nProcess Group PGID: 32"
        result = [
            {"functionResponse": name | {"response": {"output": f"Output: {call.output}{trailer}"}}}
        ]
        tool = name | {"args": {"command": call.command}, "result": result, "status": "success"}
        tool |= {"timestamp": iso(call.time), "resultDisplay": call.output, "displayName": "Shell"}
        tokens = {
            "input": 9000,
            "output": 80,
            "cached": 8000,
            "thoughts": 0,
            "tool": 0,
            "total": 9080,
        }
        reply = {
            "id": call.id,
            "timestamp": iso(call.time),
            "type": "gemini",
            "content": call.remark,
        }
        messages.append(reply | {"tokens": tokens, "model": "gemini-2.5-pro", "toolCalls": [tool]})
    header = {
        "sessionId": session.id,
        "projectHash": hashlib.sha256(session.cwd.encode()).hexdigest(),
    }
    header |= {
        "startTime": iso(session.time),
        "lastUpdated": iso(session.calls[-1].time),
        "kind": "main",
    }
    project = home / ".gemini/tmp" / Path(session.cwd).name
    save(project / ".project_root", session.cwd)
    file = f"chats/session-{session.time:%Y-%m-%dT%H-%M}-{session.id[:8]}.json"
    save(project / file, json.dumps(header | {"messages": messages}, ensure_ascii=False, indent=2))


def write_hermes(home: Path, session: Session) -> None:
    session_id = f"{session.time:%Y%m%d_%H%M%S}_{session.id[:6]}"
    rows: list[tuple[Any, ...]] = [
        ("user", session.prompt, None, None, None, session.time.timestamp(), None)
    ]
    for call in session.calls:
        call_id, time = f"call_{call.id}", call.time.timestamp()
        function = {"name": "terminal", "arguments": json.dumps({"command": call.command})}
        calls = json.dumps(
            [{"id": call_id, "call_id": call_id, "type": "function", "function": function}]
        )
        result = json.dumps({"output": call.output, "exit_code": call.exit_code, "error": None})
        rows.append(("assistant", call.remark, None, calls, None, time, "tool_calls"))
        rows.append(("tool", result, call_id, None, "terminal", time + 0.04, None))
    (home / ".hermes/sessions").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home / ".hermes/state.db")) as db, db:
        db.executescript("PRAGMA synchronous=OFF;" + HERMES_SCHEMA)
        db.execute(
            "INSERT INTO sessions (id, source, model, started_at, cwd)"
            " VALUES (?, 'cli', 'hermes-4', ?, ?)",
            (session_id, session.time.timestamp(), session.cwd),
        )
        db.executemany(
            "INSERT INTO messages (session_id, role, content, tool_call_id, tool_calls,"
            " tool_name, timestamp, finish_reason) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(session_id, *row) for row in rows],
        )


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


WRITERS: dict[str, Callable[[Path, Session], None]] = {
    "codex": write_codex,
    "gemini": write_gemini,
    "hermes": write_hermes,
    "claude": write_claude,
}


def make_text(rng: random.Random) -> str:
    words = VOCABULARY.split()
    return "\n".join(
        "    " * rng.randrange(3) + " ".join(rng.choices(words, k=7)) for _ in range(20_000)
    )


def make_history(
    home: Path,
    sessions: int,
    providers: Sequence[str] = tuple(WRITERS),
    calls: int | None = None,
    project: str = DEFAULT_PROJECT,
    seed: int = 1,
) -> dict[str, int]:
    """Write the sessions, and return the number of calls by provider."""
    rng = random.Random(seed)
    text = make_text(rng)
    counts = dict.fromkeys(providers, 0)
    for provider in islice(cycle(providers), sessions):
        session = make_session(rng, text, project, calls)
        WRITERS[provider](home, session)
        counts[provider] += len(session.calls)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a large synthetic home.")
    parser.add_argument("home", type=Path)
    parser.add_argument("--sessions", type=int, default=3000)
    parser.add_argument("--calls", type=int, help="in every session, in place of the long tail")
    parser.add_argument("--providers", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--project", default=DEFAULT_PROJECT)
    parser.add_argument("--seed", type=int, default=1)
    print(json.dumps(make_history(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
