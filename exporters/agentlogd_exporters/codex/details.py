"""The details of a call, from its result or from Codex's own report."""

from contextlib import suppress

from msgspec import Raw

from agentlogd_exporters.codex.records import Report, whole
from agentlogd_exporters.codex.results import HEADER_STARTS, JSON_STARTS
from agentlogd_exporters.codex.tools import CIPHERTEXT_START
from agentlogd_exporters.decoding import SHAPE_ERRORS, load_object, loads
from agentlogd_exporters.details import Details, file_diff, hunk, plain_text
from agentlogd_exporters.values import text


def shown_arguments(arguments: dict[str, object]) -> dict[str, object]:
    """Without keystrokes, which may be a password, and without what is encrypted."""
    return {
        name: value
        for name, value in arguments.items()
        if name != "chars" and not (text(value) or "").startswith(CIPHERTEXT_START)
    }


def output_in(result: Raw, is_json: bool) -> str:
    """Without the header, whose facts are in the record. A server or a cell answers in JSON."""
    words = plain_text(loads(result))
    if words.startswith(JSON_STARTS):
        return plain_text(load_object(words).get("output", words))
    _, marker, body = words.partition("\nOutput:")
    words = body.lstrip("\n") if marker and words.startswith(HEADER_STARTS) else words
    return "\n".join(map(_decoded, words.split("\n"))) if is_json else words


def _decoded(line: str) -> str:
    if line.startswith(('{"', '[{"')):
        with suppress(*SHAPE_ERRORS):
            return plain_text(loads(line))
    return line


def give_report(details: Details, key: str, report: Report) -> None:
    if not details.wants(key):
        return
    printed = whole(report.aggregated_output) or whole(report.stdout) + whole(report.stderr)
    answer = load_object(report.result)
    answer = load_object(answer.get("Ok")) or answer
    details.output(key, printed or answer.get("content") or answer.get("Err"))
    diffs = []
    for path, change in load_object(report.changes).items():
        match change:
            case {"unified_diff": str(hunks)}:
                diffs.append(file_diff(path, text(change.get("move_path")) or path, hunks))
            case {"type": "add", "content": str(content)}:
                diffs.append(file_diff(None, path, hunk("", content)))
            case {"type": "delete", "content": str(content)}:
                diffs.append(file_diff(path, None, hunk(content, "")))
    details.diff(key, "\n".join(diffs))
