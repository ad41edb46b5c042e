"""A secret, in each form in which it may have been stored."""

import json
from typing import Any

from agentlogd.core.errors import UsageError
from agentlogd.log.record import ERROR_GAP, MAX_ERROR_CHARACTERS, RawRecord
from agentlogd.privacy.forgotten import MIN_SECRET_LENGTH, SECRET_MARKER

MAX_SECRET_BYTES = 64 << 10
MIN_STUMP_LENGTH = 4
MARKER = SECRET_MARKER.decode()
# These never come from a transcript, and a record is broken without them.
OWN_KEYS = frozenset({"id", "ts", "hook", "series", "provider", "tool_status"})


class Secret:
    """It has no `repr` of its own, so that no traceback shows it."""

    def __init__(self, given: str) -> None:
        if len(given.encode(errors="replace")) > MAX_SECRET_BYTES:
            problem = f"the secret is longer than {MAX_SECRET_BYTES >> 10} KiB"
            raise UsageError(problem, "Give only the value, or forget the whole session.")
        value = given.strip().replace("\r\n", "\n")
        if len(value) < MIN_SECRET_LENGTH or value in MARKER:
            raise UsageError(
                f"the secret is under {MIN_SECRET_LENGTH} characters or would match ordinary text",
                "Give more of it on stdin, or forget the whole session.",
            )
        plain = {value, value.replace("\n", "\r\n")}
        # The longest first, since an escaped form may hold a plainer one.
        self.forms = sorted(_with_escapes(plain), key=len, reverse=True)
        # Inside a line of JSON, each form is escaped once more.
        stored = sorted(_with_escapes(set(self.forms)), key=len, reverse=True)
        self.stored_forms = [form.encode(errors="replace") for form in stored]

    def redact(self, text: str) -> str:
        may_be_cut = len(text) >= MAX_ERROR_CHARACTERS
        for form in self.forms:
            text = text.replace(form, MARKER)
        start, gap, end = text.partition(ERROR_GAP)
        if gap:
            text = self._without_stump(start) + gap + self._without_tail(end)
        return self._without_stump(text) if may_be_cut else text

    def redact_record(self, record: RawRecord) -> RawRecord:
        return {
            key: value if key in OWN_KEYS else self._redact_value(value)
            for key, value in record.items()
        }

    def redact_damaged(self, line: bytes) -> bytes:
        """A line that is no record may also have been torn in the middle of the secret."""
        for form in self.stored_forms:
            line = line.replace(form, SECRET_MARKER)
        text = line.decode(errors="surrogateescape")
        body = text.rstrip("\r\n")
        return (self._without_stump(body) + text[len(body) :]).encode(errors="surrogateescape")

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, list):
            return [*map(self._redact_value, value)]
        if isinstance(value, dict):
            return {self.redact(key): self._redact_value(item) for key, item in value.items()}
        return value

    def _without_stump(self, text: str) -> str:
        """Redact the beginning of the secret where a cut has left it at the very end."""
        for form in self.forms:
            start = text.find(form[:MIN_STUMP_LENGTH], max(len(text) - len(form), 0))
            while start >= 0:
                if form.startswith(text[start:]):
                    return text[:start] + MARKER
                start = text.find(form[:MIN_STUMP_LENGTH], start + 1)
        return text

    def _without_tail(self, text: str) -> str:
        """Redact the end of the secret where a cut has left it at the very start."""
        for form in self.forms:
            for length in range(min(len(form), len(text)), MIN_STUMP_LENGTH - 1, -1):
                if form.endswith(text[:length]):
                    return MARKER + text[length:]
        return text


def _with_escapes(forms: set[str]) -> set[str]:
    return forms | {
        json.dumps(form, ensure_ascii=only_ascii)[1:-1]
        for form in forms
        for only_ascii in (True, False)
    }
