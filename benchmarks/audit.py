"""The audit of a large repository log, against merely parsing that log.

Of the calls, 55% are shell commands, and about four in five of those occur only once.
"""

import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from benchmarks.harness import MB, Row, agentlogd, measure, scratch_home

PROVIDERS = ("codex", "claude", "gemini", "hermes")
DAYS = 100
CALLS_PER_SESSION = 60
FILES = 20_000
MISSING_FILES = 2_000
TARGET_SECONDS_PER_MILLION = 15
TARGET_BYTES = 300 * MB
TOOLS = {"Bash": 55, "Read": 25, "Edit": 10, "Grep": 8, "Write": 2}
COMMANDS = {
    "git status --short": 9,
    "uv run pytest -q": 5,
    "git diff --stat HEAD~{n} -- {file}": 7,
    'git commit -m "Fix {name} in {file}"': 3,
    "ls -la {file}": 5,
    "rg -n '{name}|{name}_test' src": 13,
    'rg -n "{name}" src 2>/dev/null | head -{n}': 8,
    "sed -n '{n},{m}p' {file}": 16,
    "nl -ba {file} | sed -n '{n},{m}p'": 6,
    "cat {file}": 5,
    "cd src && uv run pytest -q -k {name} 2>&1 | tail -{n}": 7,
    "python3 -m scripts.report --only {name}": 3,
    "uv run python scripts/check.py {file} --limit {n}": 3,
    "python3 - <<'PY'\nimport json\nfor row in json.load(open('{file}')):\n    {name}(row)\nPY": 5,
    'for f in $(git ls-files {file}); do echo "$f"; head -{n} "$f"; done': 2,
    "(cd src && make {name}) && cat {file} || echo failed $?": 3,
}
PARSE_ONLY = """
import glob, sys, orjson
for path in glob.glob(sys.argv[1] + "/logs/orchestrator/*/*.jsonl"):
    for line in open(path, "rb"):
        orjson.loads(line)
"""


def file_name(number: int) -> str:
    return f"src/package_{number % 200}/module_{number}.py"


def make_repository(root: Path) -> None:
    subprocess.run(["git", "init", "--quiet", str(root)], check=True)
    for number in range(FILES - MISSING_FILES):
        path = root / file_name(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def make_call(rng: random.Random, root: Path) -> dict[str, Any]:
    [tool] = rng.choices([*TOOLS], [*TOOLS.values()])
    file = file_name(rng.randrange(FILES))
    call: dict[str, Any] = {"tool": tool, "native_tool": tool.lower(), "tool_status": "success"}
    if rng.random() < 0.08:
        call |= {"tool_status": "error", "exit_code": 1, "error": f"{file}: it did not work"}
    if tool != "Bash":
        return call | {"file": f"{root}/{file}"}
    [command] = rng.choices([*COMMANDS], [*COMMANDS.values()])
    line, name = rng.randrange(1, 900), f"handler_{rng.getrandbits(32):x}"
    return call | {"cmd": command.format(file=file, name=name, n=line, m=line + 80)}


def write_logs(root: Path, records: int) -> None:
    rng = random.Random(0)
    files = DAYS * len(PROVIDERS)
    for number in range(files):
        provider = PROVIDERS[number % len(PROVIDERS)]
        day = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number // len(PROVIDERS))
        path = root / f"logs/orchestrator/{provider}/session_{day:%Y%m%d}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for index in range(len(range(number, records, files))):
                session = f"{number:018x}{index // CALLS_PER_SESSION:018x}"
                record = {
                    "v": 1,
                    "id": f"{rng.getrandbits(128):032x}",
                    "ts": f"{day + timedelta(seconds=index):%Y-%m-%dT%H:%M:%S}.000Z",
                    "hook": "post",
                    **make_call(rng, root),
                    "tool_call_id": f"call_{rng.getrandbits(96):024x}",
                    "provider": provider,
                    "host": "laptop",
                    "session_id": session,
                    "model": "model-1",
                    "project": root.name,
                    "repo": root.name,
                    "cwd": str(root),
                    "native_session_file": f"/home/dev/.{provider}/sessions/{session}.jsonl",
                }
                record[f"{provider}_tool"] = record["native_tool"]
                file.write(orjson.dumps(record) + b"\n")


def measure_audit(records: int) -> list[Row]:
    with scratch_home() as home:
        make_repository(root := home / "demo")
        write_logs(root, records)
        parsing = measure([sys.executable, "-c", PARSE_ONLY, root], home)
        cost = agentlogd(home, "audit", "--repo", root, "--json", watch_memory=True)
    providers = json.loads(cost.stdout)["providers"].values()
    if (counted := sum(figures["post_records"] for figures in providers)) != records:
        raise SystemExit(f"the audit counted {counted:,} of {records:,} records")
    work = f"Audit {records:,} records"
    limit = TARGET_SECONDS_PER_MILLION * records / 1e6
    ratio = cost.cpu_seconds / parsing.cpu_seconds
    took = f"{cost.seconds:.1f} s ({cost.cpu_seconds:.1f} s of CPU, {ratio:.1f} times the baseline)"
    baseline = f"{parsing.cpu_seconds:.1f} s of CPU to parse the log"
    memory = f"{cost.peak_bytes / MB:.0f} MB"
    return [
        Row(work, took, baseline, f"under {limit:g} s", cost.seconds < limit),
        Row(f"{work}, memory", memory, "", "under 300 MB", cost.peak_bytes < TARGET_BYTES),
    ]
