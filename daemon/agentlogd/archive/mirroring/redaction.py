"""Redacting a stream of bytes: valid JSON stays valid, and only a secret's own bytes change.

The rules are for text as a person would see it. So each JSON string is decoded, JSON inside it is
decoded in turn, and what the rules replace is traced back to the bytes that spelt it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from agentlogd.privacy.verdict import Privacy

Redact = Callable[[str], str]

# A longer line is cut where no secret is near, so that memory does not grow with the file.
MAX_BLOCK_BYTES = 4 << 20
CUT_MARGIN_BYTES = 8 << 10
MAX_CUT_TRIES = 32
MAX_NESTING = 4
MIN_OPAQUE_LENGTH = 1024
MAX_CACHED_LENGTH = 256
CACHE_SIZE = 1 << 14
RECENT_TEXTS = 64
MAX_RECENT_LENGTH = 64 << 10
LONGEST_ESCAPE = len(r"\u0000")
PEM_MARKER = "[REDACTED:private_key]"
PEM_PROBE = "-----BEGIN PRIVATE KEY-----\na1b2\n-----END PRIVATE KEY-----"
# The ways in which the rules know a name to stand before its value.
PAIR_FORMS = (('"{}": "', '"'), ('{}="', '"'), ("{}: ", ""))
PROBES = ("a1b2c3d4e5f6g7h8", "Basic a1b2c3d4e5f6g7h8", "name=a1b2c3d4e5f6g7h8")

_BODY = r'[^"\\\n]*+(?:\\.?[^"\\\n]*+)*+'
# A string, with its key if it has one; or a stretch between strings. A torn string ends its line.
_UNIT = re.compile(rf'"{_BODY}(?:"[ \t]*+:[ \t]*+"{_BODY})?+"?|[^"\n]{{8,}}+')
_UNIT_PARTS = re.compile(rf'(?:"({_BODY})"[ \t]*+:[ \t]*+(?="))?"({_BODY})')
_JSON_SYNTAX = re.compile(r"(?:[\s\d,:\[\]{}.eE+-]++|true|false|null)*+")
_ESCAPE = re.compile(r"(?i)\\(?:ud[89ab]..\\ud[c-f]..|u....|.)")
_MARKER = re.compile(r"(\[REDACTED:\w+\])")
_BASE64 = re.compile(r"(?:data:[\w/.+-]++;base64,)?+[A-Za-z0-9+/]++=*+")
_URL_SAFE_BASE64 = re.compile(r"[\w-]++=*+", re.ASCII)
_CIPHERTEXT_KEY = re.compile(r"(?i)encrypted|signature")
_ID_KEY = re.compile(
    r"(?i)(?:parent|tool|session|call|use|message|request|thread|turn|agent|leaf|_)*+(?:uu)?id"
)
# A patch can be stored as a list of lines, which spreads one key over many strings.
_PEM_IN_LINES = re.compile(
    r'(PRIVATE KEY(?: BLOCK)?-----(?:\\[rn])*+")'
    r'((?:\s*+,\s*+"[+ -]?[A-Za-z0-9+/=]*+(?:\\[rn])*+")++)'
)
_PEM_LINE = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/=]{3,}")
_DECODER = json.JSONDecoder(strict=False)


class _Key(Struct, gc=False):
    spelt: str
    clean: str
    names_secret: bool
    is_id: bool


class StreamRedactor:
    def __init__(self, redact: Redact, without_patterns: Redact) -> None:
        self._redact = redact
        # A user's pattern for long hex numbers, say, must not take the ids that link records.
        self._without_patterns = without_patterns
        self._redacts_keys = redact(PEM_PROBE) != PEM_PROBE
        self._short_unit = lru_cache(CACHE_SIZE)(self._unit)
        self._key = lru_cache(CACHE_SIZE)(self._look_at_key)
        # Agents store a tool's output twice, and the same instructions in every session.
        self._recent_text = lru_cache(RECENT_TEXTS)(self._text)

    def blocks(self, chunks: Iterable[bytes], is_json: bool) -> Iterator[tuple[bytes, bytes]]:
        """Each block, and what it becomes. A block of JSON ends at a line's end if it can."""
        in_string = False
        for block in self._cut(chunks, is_json):
            opening = '"' if in_string else ""
            text = opening + block.decode(errors="surrogateescape")
            clean = self._json(text, 0) if is_json else self._text(text, 0)
            yield block, clean[len(opening) :].encode(errors="surrogateescape")
            in_string = is_json and _ends_in_string(text)

    def _cut(self, chunks: Iterable[bytes], at_lines: bool) -> Iterator[bytes]:
        rest = b""
        for chunk in chunks:
            rest += chunk
            end = rest.rfind(b"\n") + 1 if at_lines else 0
            if not end and len(rest) >= MAX_BLOCK_BYTES:
                end = self._harmless_cut(rest)
            if end:
                yield rest[:end]
                rest = rest[end:]
        if rest:
            yield rest

    def _harmless_cut(self, data: bytes) -> int:
        cut = len(data)
        for _ in range(MAX_CUT_TRIES):
            cut -= CUT_MARGIN_BYTES
            near = data[cut - CUT_MARGIN_BYTES : cut + CUT_MARGIN_BYTES].decode(errors="replace")
            near = near.replace("\\n", "\n").replace("\\t", "\t").replace("\\", "")
            if self._redact(near) == near:
                break
        if (backslash := data.rfind(b"\\", cut - LONGEST_ESCAPE, cut)) < 0:
            return cut
        return len(data[:backslash].rstrip(b"\\")) or cut - cut % 2

    def _json(self, text: str, depth: int) -> str:
        if self._redacts_keys and "PRIVATE KEY" in text:
            text = _PEM_IN_LINES.sub(lambda m: m[1] + _PEM_LINE.sub(PEM_MARKER, m[2]), text)
        changed = {}
        for unit in dict.fromkeys(_UNIT.findall(text)):
            redact = self._short_unit if len(unit) <= MAX_CACHED_LENGTH else self._unit
            if (clean := redact(unit, depth)) != unit:
                changed[unit] = clean
        return _UNIT.sub(lambda unit: changed.get(unit[0], unit[0]), text) if changed else text

    def _unit(self, unit: str, depth: int) -> str:
        if not (parts := _UNIT_PARTS.match(unit)):
            # Inside a string, the caller looks at this stretch along with all that surrounds it.
            return unit if depth or _JSON_SYNTAX.fullmatch(unit) else self._redact(unit)
        spelt_key, spelt = parts.groups("")
        key = self._key(spelt_key, depth)
        value = _decoded(spelt) if "\\" in spelt else spelt
        if value is None:
            clean = self._value(key, spelt, depth)
        elif (clean := self._value(key, value, depth)) == value:
            if key.clean == spelt_key:
                return unit
            clean = spelt
        else:
            clean = _respelt(spelt, value, clean)
        between = unit[1 + len(spelt_key) : parts.start(2)]
        return f'"{key.clean}{between}{clean}{unit[parts.end(2) :]}'

    def _look_at_key(self, key: str, depth: int) -> _Key:
        if not key:
            return _Key("", "", names_secret=False, is_id=False)
        clean = self._unit(f'"{key}"', depth)[1:-1]
        return _Key(key, clean, self._probe(key), bool(_ID_KEY.fullmatch(key)))

    def _value(self, key: _Key, value: str, depth: int) -> str:
        if key.names_secret:
            value = self._named_value(key.spelt, value)
        if (length := len(value)) >= MIN_OPAQUE_LENGTH and _is_opaque(key.spelt, value):
            return value
        if key.is_id:
            return self._without_patterns(value)
        may_recur = MAX_CACHED_LENGTH < length <= MAX_RECENT_LENGTH
        return self._recent_text(value, depth) if may_recur else self._text(value, depth)

    def _named_value(self, key: str, value: str) -> str:
        """What the rules make of a value once they see its name before it."""
        for form, closing in PAIR_FORMS:
            opening = form.format(key)
            pair = self._without_patterns(opening + value + closing)
            if not (pair.startswith(opening) and pair.endswith(closing)):
                continue
            clean = pair[len(opening) : len(pair) - len(closing)]
            # A rule stops at a quote or a line's end, but here the value's true end is known.
            if clean != value and (marker := _MARKER.match(clean)):
                return marker[0]
            value = clean
        return value

    def _text(self, text: str, depth: int) -> str:
        if '"' in text and depth < MAX_NESTING:
            if _is_json(text):
                return self._json(text, depth + 1)
            if "\\" in text:
                text = self._json(text, depth + 1)
        return self._redact(text)

    def _probe(self, key: str) -> bool:
        pairs = (form.format(key) + probe + end for form, end in PAIR_FORMS for probe in PROBES)
        return len(key) <= MAX_CACHED_LENGTH and any(
            self._without_patterns(pair) != pair for pair in pairs
        )


def stream_redactor(privacy: Privacy) -> StreamRedactor:
    return StreamRedactor(privacy.redact, Privacy([], [], privacy.forgotten).redact)


def transcript_redactor(privacy: Privacy, redacts: bool) -> StreamRedactor | None:
    return stream_redactor(privacy) if redacts else forgotten_only_redactor(privacy)


def forgotten_only_redactor(privacy: Privacy) -> StreamRedactor | None:
    """For a host that has turned redaction off: it takes out only the forgotten secrets."""
    forgotten = privacy.forgotten
    return StreamRedactor(forgotten.redact, forgotten.redact) if forgotten.secrets else None


def _is_opaque(key: str, value: str) -> bool:
    """An image or ciphertext. It would take long, and by chance look like a secret somewhere."""
    is_ciphertext = _CIPHERTEXT_KEY.search(key) and _URL_SAFE_BASE64.fullmatch(value)
    return bool(is_ciphertext or _BASE64.fullmatch(value))


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and bool(_DECODER.decode(text))
    except (ValueError, RecursionError):
        return False


def _ends_in_string(text: str) -> bool:
    line = text[text.rfind("\n") + 1 :]
    return line.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1


def _decoded(spelt: str) -> str | None:
    try:
        return str(_DECODER.decode(f'"{spelt}"'))
    except ValueError:
        return None


def _respelt(spelt: str, value: str, clean: str) -> str:
    """`clean` in the spelling of `spelt`, whose meaning is `value`. Markers need no escapes."""
    pieces = _MARKER.split(clean)
    offset_of = _offsets(spelt)
    position = 0
    for index in range(0, len(pieces), 2):
        kept = pieces[index]
        is_last = index == len(pieces) - 1
        start = len(value) - len(kept) if is_last else value.find(kept, position)
        if start < position or not value.startswith(kept, start):
            return json.dumps(clean)[1:-1]  # A user's pattern has matched inside a marker.
        position = start + len(kept)
        pieces[index] = spelt[offset_of(start) : offset_of(position)]
    return "".join(pieces)


def _offsets(spelt: str) -> Callable[[int], int]:
    """From a character's index to where it is spelt. Ask in ascending order."""
    escapes = _ESCAPE.finditer(spelt)
    escape, surplus = next(escapes, None), 0

    def offset_of(index: int) -> int:
        nonlocal escape, surplus
        while escape and escape.start() < index + surplus:
            surplus += len(escape[0]) - 1
            escape = next(escapes, None)
        return index + surplus

    return offset_of
