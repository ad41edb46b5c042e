"""The details of a call. The usual decoder steps over them, so its line is decoded again."""

import re
from typing import Any

from agentlogd_exporters.claude.records import Block
from agentlogd_exporters.decoding import load_object, loads
from agentlogd_exporters.details import Details, file_diff, plain_text
from agentlogd_exporters.events import ToolCall
from agentlogd_exporters.values import objects, text

_EXIT_CODE = re.compile(r"\AExit code -?\d{1,10}\n")  # The record has it.


def give_call(details: Details, call: ToolCall, index: int | None) -> None:
    """`index` is that of its block. A `call-started` line has none."""
    if details.wants(call.key):
        line = _whole_line(details)
        use = line if index is None else line["message"]["content"][index]
        details.arguments(call, use.get("input"))


def give_result(details: Details, key: str, block: Block) -> None:
    if details.wants(key):
        output = plain_text(loads(block.content))
        details.output(key, _EXIT_CODE.sub("", output) if block.is_error is True else output)
        result = load_object(_whole_line(details).get("toolUseResult"))
        if hunks := [*map(_hunk, objects(result.get("structuredPatch")))]:
            path = text(result.get("filePath"))
            details.diff(key, file_diff(path, path, "\n".join(hunks)))


def _whole_line(details: Details) -> dict[str, Any]:
    line = load_object(details.line)
    return load_object(line["data"]["message"]) if line["type"] == "progress" else line


def _hunk(stored: dict[str, Any]) -> str:
    old, new = (f"{stored.get(f'{n}Start')},{stored.get(f'{n}Lines')}" for n in ("old", "new"))
    lines = stored.get("lines")
    return "\n".join([f"@@ -{old} +{new} @@", *filter(text, lines if type(lines) is list else ())])
