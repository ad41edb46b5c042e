"""What the agents' writers share."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def iso(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def jsonl(records: list[Json]) -> str:
    return "".join(compact(record) + "\n" for record in records)


def save(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
