"""Replacing secrets in text by `[REDACTED:<kind>]`."""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import chain

from agentlogd.privacy.secret_rules import HINT_REACH, RULES, Rule, compile_hints, entry_pair
from agentlogd.privacy.secret_values import MARKER

SHORT_TEXT = 200
# A marker can change how the text beside it reads, so the rules are applied until nothing changes.
MAX_PASSES = 8
# How far a name may stand from its value, if they are on different lines.
CONTEXT_CHARACTERS = 200
# A search for these would have to stop at most letters, so they get one only where they occur.
OF_COMMON_LETTERS = ("asia", "auth")


@cache
def _any_hint(of_common_letters: bool) -> re.Pattern[str]:
    hints = (hint for rule in RULES for hint in rule.hints)
    return compile_hints(h for h in hints if h.startswith(OF_COMMON_LETTERS) == of_common_letters)


def _hint_searches(hinted: str) -> tuple[re.Pattern[str], ...]:
    for word in OF_COMMON_LETTERS:
        if word in hinted:
            return _any_hint(False), _any_hint(True)
    return (_any_hint(False),)


@cache
def _rules_by_pair() -> dict[str, set[int]]:
    numbers: dict[str, set[int]] = {}
    for number, rule in enumerate(RULES):
        for hint in rule.hints:
            numbers.setdefault(entry_pair(hint), set()).add(number)
    return numbers


def _rules_for(hinted: str) -> list[Rule]:
    """The few rules whose hints the text may have, in their order."""
    numbers: set[int] = set()
    for any_hint in _hint_searches(hinted):
        position = 0
        while hit := any_hint.search(hinted, position):
            position = hit.start() + 1
            for pair in (hinted[position - 2 : position], hinted[position - 1 : position + 1]):
                if untried := _rules_by_pair().get(pair, numbers) - numbers:
                    numbers |= {n for n in untried if RULES[n].has_hint_at(hinted, hit.start())}
    return [RULES[number] for number in sorted(numbers)]


def _has_hint(text: str) -> bool:
    hinted = text.lower()
    return any(any_hint.search(hinted) for any_hint in _hint_searches(hinted))


# Agents use the same commands and paths over and over.
_short_text_has_hint = lru_cache(maxsize=4096)(_has_hint)


class Redactor:
    """The built-in rules, after the user's own patterns and any other ways to find secrets."""

    def __init__(
        self, patterns: Iterable[str] = (), finders: Iterable[Callable[[str], str]] = ()
    ) -> None:
        self._finders = [*finders]
        self._patterns = [*map(re.compile, patterns)]

    def redact(self, text: str, limit: int | None = None) -> str:
        """`text` without its secrets, and then cut to `limit` characters."""
        for replace in self._finders:
            text = replace(text)
        for pattern in self._patterns:
            text = _apply_own(pattern, text, RULES)
        # Secrets beyond the cut do not matter, unless an earlier one shrinks and pulls them in.
        start = text if limit is None else text[: limit + HINT_REACH]
        if not (_has_hint if len(start) > SHORT_TEXT else _short_text_has_hint)(start):
            return text[:limit]
        text = _apply_built_in(text)
        for pattern in self._patterns:
            text = _apply_own(pattern, text, ())
        return text[:limit]

    def without_middle(self, text: str, head: int, tail: int) -> str:
        """Drop the lines that no secret in its `head` or `tail`, in characters, can depend on.

        That spares redacting what is cut anyway. A pattern of the user's might need any of it.
        """
        head_ends = text.find("\n", head + CONTEXT_CHARACTERS)
        tail_starts = text.rfind("\n", 0, max(len(text) - tail - CONTEXT_CHARACTERS, 0))
        if self._finders or self._patterns or not 0 <= head_ends < tail_starts:
            return text
        # A key in a block has no telling name on its own lines.
        return text if "-----" in text else text[:head_ends] + text[tail_starts:]


def _apply_built_in(text: str) -> str:
    for _ in range(MAX_PASSES):
        before, hinted = text, text.lower()
        for rule in _rules_for(hinted):
            text = rule.apply(text, hinted)
        if text == before:
            break
    return text


def _apply_own(pattern: re.Pattern[str], text: str, later_rules: Iterable[Rule]) -> str:
    """A match inside a longer secret is left: cut in two, that secret would not be recognised."""
    if not pattern.search(text):
        return text
    hinted, spared = text.lower(), bytearray(len(text))
    markers = [marker.span() for marker in MARKER.finditer(text)]
    for start, end in chain(markers, *(rule.spans(text, hinted) for rule in later_rules)):
        spared[start:end] = b"\1" * (end - start)
    return pattern.sub(
        lambda match: match[0] if all(spared[slice(*match.span())]) else "[REDACTED:custom]", text
    )
