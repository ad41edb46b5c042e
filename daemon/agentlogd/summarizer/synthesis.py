"""From a whole session to one checked reply: redact, shrink, chunk, take notes, synthesise."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core.config import Config
from agentlogd.core.errors import UsageError
from agentlogd.core.grouping import in_chunks
from agentlogd.privacy.verdict import load_privacy
from agentlogd.summarizer import requests
from agentlogd.summarizer.inputs import (
    CHUNK_BYTES,
    InputStep,
    Redact,
    entry_lines,
    json_line,
    redact_text,
    redact_value,
    size_of,
    with_texts,
)
from agentlogd.summarizer.requests import PRESETS, Notes, SummarizerError, build_prompt, run_program
from agentlogd.summarizer.shrinking import shrink
from agentlogd_exporters.decoding import SHAPE_ERRORS, loads

R = TypeVar("R", bound=Struct)
T = TypeVar("T")

MAX_WORDS_OF_NOTES = 1000
CHUNK_BYTES_FOR_A_WORD_OF_NOTES = 40
LINES_AT_EACH_END = 50

# The parts of a msgspec error that come from the schema. The others may quote the reply.
_MISFIT = re.compile(r"\AObject missing required field `\w+`|at `\$[\w.\[\]]*`\Z")


class Summary(Struct, Generic[R]):
    reply: R
    bytes_in: int  # The text of all entries, before shrinking and after.
    bytes_out: int
    chunks: int
    requests: int


class Summarizer(Struct, frozen=True):
    command: list[str]
    timeout: float  # For each request.
    redact: Redact
    chunk_bytes: int = CHUNK_BYTES

    def summarize(
        self,
        entries: Iterable[InputStep],
        instructions: str,
        reply_type: type[R],
        objection: Callable[[R], str | None] = lambda _: None,
    ) -> Summary[R]:
        """Summarise all of `entries`, which are read once. Raises SummarizerError.

        The model is shown `instructions` and the JSON schema of `reply_type`. `objection` may
        refuse a reply that fits the schema, in words that quote nothing of it. The reply is
        redacted, and still untrusted text.
        """
        return _Job(self, instructions, reply_type, objection).run(entries)


def load_summarizer(config: Config) -> Summarizer | None:
    """The configured summarizer, or None if there is none."""
    settings = config.summarizer
    if settings.preset and settings.command:
        problem = "the config has both summarizer.preset and summarizer.command"
        raise UsageError(problem, "Keep one of them.")
    command = PRESETS[settings.preset] if settings.preset else settings.command
    if not command:
        return None
    return Summarizer(command, settings.timeout, load_privacy(config).redact, settings.chunk_size)


class _RefusedError(Exception):
    """Why a reply is no good, in words that quote nothing of it."""


class _Job(Struct, Generic[R]):
    summarizer: Summarizer
    instructions: str
    reply_type: type[R]
    objection: Callable[[R], str | None]
    bytes_in: int = 0
    bytes_out: int = 0
    chunks: int = 0
    requests: int = 0

    def run(self, entries: Iterable[InputStep]) -> Summary[R]:
        chunks = in_chunks(self._lines(entries), self.summarizer.chunk_bytes)
        first = list(islice(chunks, 2))
        if not first:
            raise SummarizerError("the session has nothing to summarise", "Leave it as it is.")
        if len(first) == 1:
            self.chunks = 1
            opening, sections = requests.WHOLE, {"SESSION": first[0]}
        else:
            opening, sections = requests.SYNTHESIS, self._digest(first[0], chain(first, chunks))
        prompt = build_prompt(opening, self.instructions, self.reply_type, sections)
        reply = self._ask(prompt, self._accept_reply)
        return Summary(reply, self.bytes_in, self.bytes_out, self.chunks, self.requests)

    def _lines(self, entries: Iterable[InputStep]) -> Iterator[bytes]:
        redact = partial(redact_text, self.summarizer.redact)

        def redacted() -> Iterator[InputStep]:
            for position, entry in enumerate(entries):
                self.bytes_in += size_of(entry)
                numbered = replace(entry, seq=position) if entry.seq is None else entry
                yield with_texts(numbered, redact)

        for entry in shrink(redacted()):
            # Again, since taking colour codes out can put a secret together.
            entry = with_texts(entry, redact)
            self.bytes_out += size_of(entry)
            yield from entry_lines(entry, self.summarizer.chunk_bytes)

    def _digest(self, first: list[bytes], chunks: Iterable[list[bytes]]) -> dict[str, list[bytes]]:
        """What stands for a session that is too long for one prompt.

        It is half notes, and a quarter each of the session's two ends.
        """
        size = self.summarizer.chunk_bytes
        words = min(size // CHUNK_BYTES_FOR_A_WORD_OF_NOTES, MAX_WORDS_OF_NOTES)
        notes: list[bytes] = []
        last: deque[bytes] = deque(maxlen=LINES_AT_EACH_END)
        for chunk in chunks:
            self.chunks += 1
            opening = requests.PART.format(number=self.chunks, words=words)
            notes.append(self._take_notes(opening, {"PART": chunk}, len(notes)))
            last.extend(chunk)
        # Any two notes fit one chunk, so each round at least halves their number.
        while sum(map(len, notes)) > size // 2:
            opening = requests.MERGE.format(words=words * 3 // 2)
            notes = [
                self._take_notes(opening, {"NOTES": group}, index)
                for index, group in enumerate(in_chunks(notes, size))
            ]
        return {
            "FIRST ENTRIES": next(in_chunks(first[:LINES_AT_EACH_END], size // 4)),
            "NOTES": notes,
            "LAST ENTRIES": next(in_chunks(reversed(last), size // 4))[::-1],
        }

    def _take_notes(self, opening: str, sections: dict[str, list[bytes]], index: int) -> bytes:
        def accept(value: Any) -> bytes:
            # A model that does the final task for its part has described that part too.
            shape = Notes if "local_actions" in value else self.reply_type
            notes = msgspec.to_builtins(_converted(value, shape))
            line = json_line({"chunk_index": index} | notes)
            if len(line) > self.summarizer.chunk_bytes // 2:
                raise _RefusedError("the notes are far too long")
            return line

        return self._ask(build_prompt(opening, self.instructions, Notes, sections), accept)

    def _accept_reply(self, value: Any) -> R:
        reply = _converted(value, self.reply_type)
        if objection := self.objection(reply):
            raise _RefusedError(objection)
        return reply

    def _ask(self, prompt: bytes, accept: Callable[[Any], T]) -> T:
        """A refused reply gets one more try, since the requests before it have been paid for."""
        try:
            return accept(self._request(prompt))
        except _RefusedError as refusal:
            prompt += f"\nAn earlier answer was refused: {refusal}.\n".encode()
        try:
            return accept(self._request(prompt))
        except _RefusedError as refusal:
            raise SummarizerError(
                f"the summarizer's reply was refused twice: {refusal}",
                "Check that the command prints the JSON object that its prompt asks for.",
            ) from None

    def _request(self, prompt: bytes) -> Any:
        self.requests += 1
        printed = run_program(self.summarizer.command, prompt, self.summarizer.timeout)
        try:
            # Models like to put a code fence or a sentence around their JSON.
            value = loads(printed[printed.index(b"{") : printed.rindex(b"}") + 1])
            return redact_value(self.summarizer.redact, value)
        except SHAPE_ERRORS:
            raise _RefusedError("it is not one JSON object") from None


def _converted(value: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        where = " ".join(_MISFIT.findall(str(error)))
        raise _RefusedError(f"it does not fit the schema ({where or 'as a whole'})") from None
