"""Entries as lines of JSON, and lines in chunks that fit a model's context.

Inside a JSON string, no text of a transcript can pass for a part of the prompt.
"""

import re
from collections.abc import Iterable, Iterator

import msgspec

from agentlogd.summarizer.entries import Entry, Said

# About 60,000 tokens: code and JSON take 3 to 3.5 bytes a token.
CHUNK_BYTES = 200_000
# A character takes at most 6 bytes in JSON, so a line stays under a quarter of a chunk.
PIECE_CHARACTERS = 8000

# Agent CLIs attach the file that `@path` names to the prompt, even with their tools off.
_MENTION = re.compile(rb"(?<![A-Za-z0-9])@")


def json_line(value: object) -> bytes:
    return _MENTION.sub(rb"\\u0040", msgspec.json.encode(value)) + b"\n"


def entry_lines(entry: Entry) -> Iterator[bytes]:
    """One line, or for a long entry several with the same `seq`."""
    head: dict[str, object]
    if isinstance(entry, Said):
        head, texts = {"seq": entry.seq, "role": entry.role}, {"text": entry.text}
    else:
        head = {"seq": entry.seq, "tool": entry.tool[:200], "status": entry.status}
        texts = {"input": entry.input, "output": entry.output}
    if sum(map(len, texts.values())) <= PIECE_CHARACTERS:
        yield json_line(head | {key: text for key, text in texts.items() if text})
        return
    for key, text in texts.items():
        for start in range(0, len(text), PIECE_CHARACTERS):
            yield json_line(head | {key: text[start : start + PIECE_CHARACTERS]})


def in_chunks(lines: Iterable[bytes], limit: int = CHUNK_BYTES) -> Iterator[list[bytes]]:
    """Every line once and in order, in runs of at most `limit` bytes."""
    chunk: list[bytes] = []
    size = 0
    for line in lines:
        if chunk and size + len(line) > limit:
            yield chunk
            chunk, size = [], 0
        chunk.append(line)
        size += len(line)
    if chunk:
        yield chunk
