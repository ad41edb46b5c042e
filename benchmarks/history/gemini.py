"""A session as a Gemini CLI chat file."""

import hashlib
import json
from pathlib import Path

from benchmarks.history.sessions import Session
from benchmarks.history.writing import Json, iso, save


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
