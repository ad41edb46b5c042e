"""Replacing secrets in text by `[REDACTED:<kind>]`."""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import chain

from agentlogd.privacy.secret_rules import HINT_REACH, RULES, Rule

SHORT_TEXT = 200

_PLAIN_START = re.compile(r"(?:\\\W|[\w :/='-])+")
_RAREST_FIRST = "zqjxkvbwg:-=p_cyfuhmdlrsinoate./' "
_MARKER = re.compile(r"\[REDACTED:\w+\]")


@cache
def _any_hint() -> re.Pattern[str]:
    """Finds what any rule's hints would, in a fraction of the time.

    The engine hurries past characters that begin no alternative. So each hint is entered at its
    rarest character, and then looks back for what comes before that.
    """
    rests: dict[str, list[str]] = {}
    for hint in dict.fromkeys(hint for rule in RULES for hint in rule.hints):
        plain = _PLAIN_START.findall(hint)[0]
        word = plain.replace("\\", "")
        place = min(range(len(word)), key=lambda n: _RAREST_FIRST.find(word[n]))
        rest = f"{re.escape(word[place + 1 :])}(?<={plain}){hint.removeprefix(plain)}"
        rests.setdefault(re.escape(word[place]), []).append(rest)
    return re.compile("|".join(f"{first}(?:{'|'.join(rests[first])})" for first in rests))


def _has_hint(text: str) -> bool:
    return bool(_any_hint().search(text.lower()))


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
        hinted = text.lower()
        for rule in RULES:
            text = rule.apply(text, hinted)
        for pattern in self._patterns:
            text = _apply_own(pattern, text, ())
        return text[:limit]


def _apply_own(pattern: re.Pattern[str], text: str, later_rules: Iterable[Rule]) -> str:
    """A match inside a longer secret is left: cut in two, that secret would not be recognised."""
    if not pattern.search(text):
        return text
    hinted, spared = text.lower(), bytearray(len(text))
    markers = [marker.span() for marker in _MARKER.finditer(text)]
    for start, end in chain(markers, *(rule.spans(text, hinted) for rule in later_rules)):
        spared[start:end] = b"\1" * (end - start)
    return pattern.sub(
        lambda match: match[0] if all(spared[slice(*match.span())]) else "[REDACTED:custom]", text
    )
