"""Putting chosen records straight into a log, and indexing them."""

import json
from itertools import count

from agentlogd.core.config import load_config
from agentlogd.history import index_other_host, update_index
from agentlogd.log.record import make_id

NOON = "2026-01-05T12:00:00.000Z"
_serial = count()


def _record(fields):
    name = make_id("", "test", str(next(_serial))).hex()
    return {"v": 1, "id": name, "ts": NOON, "provider": "claude", "session_id": "one"} | fields


def spent(**fields):
    tokens = dict.fromkeys(("input", "cache_read", "cache_write", "output", "reasoning"), 0)
    return _record(tokens | {"model": "claude-sonnet-4-5", "project": "shop"} | fields)


def call(cmd=None, **fields):
    usual = {"hook": "PostToolUse", "tool": "Bash", "tool_status": "success", "cwd": "/work/shop"}
    return _record(usual | {"cmd": cmd} | fields)


def failed(cmd, error, **fields):
    return call(cmd, tool_status="error", error=error, **fields)


def edit(file, added=1, **fields):
    return call(tool="Edit", file=str(file), lines_added=added, lines_removed=0, **fields)


def index(home, *records, host=None):
    """As this machine's, or as another host's."""
    output = home.path / host if host else home.output
    for record in records:
        kind = "session" if "hook" in record else "usage"
        path = output / record["provider"] / f"{kind}_{record['ts'][:10].replace('-', '')}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")
    config = load_config()
    return index_other_host(config, host, output, []) if host else update_index(config)
