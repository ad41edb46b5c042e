"""The floor: read a home's transcripts and parse them with orjson, and nothing else."""

import sys
from pathlib import Path

import orjson

home = Path(sys.argv[1])
for path in [*home.glob(".claude/projects/*/*.jsonl"), *home.glob(".codex/sessions/*/*/*/*.jsonl")]:
    with path.open("rb", buffering=1 << 16) as file:
        for line in file:
            orjson.loads(line)
for path in home.glob(".gemini/tmp/*/chats/*.json"):
    orjson.loads(path.read_bytes())
