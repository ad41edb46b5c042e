"""A secret, in each form in which it may have been stored."""

import json
import re
from typing import Any

from agentlogd.core.errors import UsageError
from agentlogd.log.record import MAX_ERROR_CHARACTERS, RawRecord
from agentlogd.privacy.forgotten import MIN_SECRET_LENGTH, SECRET_MARKER

MAX_SECRET_BYTES = 64 << 10
MIN_PART_LENGTH = 4
# The older hook cut a command at 150 bytes. Most texts of this size are whole, so it takes more of
# the secret to tell that one ends in it.
SHORTEST_CUT_BYTES = 140
MIN_DOUBTFUL_PART_LENGTH = 8
# The hash of a shorter part could be guessed, and would give that much of the secret away.
MIN_REMEMBERED_PART_LENGTH = 12
MAX_REMEMBERED_PARTS = 16
MARKER = SECRET_MARKER.decode()
# These never come from a transcript, and a record is broken without them.
OWN_KEYS = frozenset({"id", "ts", "hook", "series", "provider", "tool_status"})

# Where text was taken out: by redaction, from the middle of an error, or to shorten a line.
_CUT = re.compile(r"(\[REDACTED:\w{1,40}\]|\n…\n|\\n…\\n|…|\.\.\.\[truncated\])")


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
        self.forms = _longest_first(_with_escapes(plain))
        # Inside a line of JSON, each form is escaped once more.
        stored = _longest_first(_with_escapes(set(self.forms)))
        self.stored_forms = [form.encode(errors="replace") for form in stored]
        self._searched = _longest_first({*stored, " ".join(value.split())})
        self._parts_at_cuts: set[str] = set()

    @property
    def parts_found(self) -> list[str]:
        """Each with the cut beside it, by which a copy of that text is known, as in the archive."""
        return sorted(self._parts_at_cuts)[:MAX_REMEMBERED_PARTS]

    def redact(self, text: str) -> str:
        if len(text) >= MAX_ERROR_CHARACTERS:
            return self._redact(text, MIN_PART_LENGTH)
        may_be_cut = len(text.encode(errors="replace")) >= SHORTEST_CUT_BYTES
        return self._redact(text, MIN_DOUBTFUL_PART_LENGTH if may_be_cut else None)

    def redact_record(self, record: RawRecord) -> RawRecord:
        return {
            key: value if key in OWN_KEYS else self._redact_value(value)
            for key, value in record.items()
        }

    def redact_damaged(self, line: bytes) -> bytes:
        """A line that is no record may also have been torn in the middle of the secret."""
        text = line.decode(errors="surrogateescape")
        body = text.rstrip("\r\n\0")
        clean = self._redact(body, MIN_PART_LENGTH) + text[len(body) :]
        return clean.encode(errors="surrogateescape")

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, list):
            return [*map(self._redact_value, value)]
        if isinstance(value, dict):
            return {self.redact(key): self._redact_value(item) for key, item in value.items()}
        return value

    def _redact(self, text: str, least_at_end: int | None) -> str:
        """The whole secret goes anywhere, and a part of it where it touches a cut.

        Elsewhere a part stays: it may be a common word, such as the host in a database's address.
        """
        for form in self._searched:
            text = text.replace(form, MARKER)
        pieces = ["", *_CUT.split(text), ""]
        for index in range(1, len(pieces), 2):
            before, piece, after = pieces[index - 1 : index + 2]
            least = MIN_PART_LENGTH if after else least_at_end
            if before and least and len(piece) >= least and self._is_middle(piece):
                head, tail = len(piece), 0
            else:
                head = self._length_of_end(piece) if before else 0
                tail = self._length_of_start(piece[head:], least) if least else 0
            end = len(piece) - tail
            pieces[index] = MARKER * bool(head) + piece[head:end] + MARKER * bool(tail)
            if head >= MIN_REMEMBERED_PART_LENGTH:
                self._parts_at_cuts.add(before + piece[:head])
            if after and tail >= MIN_REMEMBERED_PART_LENGTH:
                self._parts_at_cuts.add(piece[end:] + after)
        return "".join(pieces)

    def _is_middle(self, piece: str) -> bool:
        return any(piece in form for form in self._searched)

    def _length_of_start(self, piece: str, least: int) -> int:
        """How much of the secret's start the piece ends in."""
        return max(_overlap(piece, form, least) for form in self._searched)

    def _length_of_end(self, piece: str) -> int:
        """How much of the secret's end the piece starts with."""
        return max(_overlap(form, piece, MIN_PART_LENGTH) for form in self._searched)


def _overlap(first: str, second: str, least: int) -> int:
    """The length of the longest end of `first` that `second` starts with, or 0 below `least`."""
    start = max(len(first) - len(second), 0) - 1
    while len(second) >= least and (start := first.find(second[:least], start + 1)) >= 0:
        if second.startswith(first[start:]):
            return len(first) - start
    return 0


def _longest_first(forms: set[str]) -> list[str]:
    """An escaped form may hold a plainer one."""
    return sorted(forms, key=lambda form: (-len(form), form))


def _with_escapes(forms: set[str]) -> set[str]:
    return forms | {
        json.dumps(form, ensure_ascii=only_ascii)[1:-1]
        for form in forms
        for only_ascii in (True, False)
    }
