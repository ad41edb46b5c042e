"""Whether a summary is about its session. A weak model can fill the schema with anything."""

import re
from collections.abc import Iterable

from agentlogd.wiki.manifest import PageSummary

STEM_LETTERS = 5
SHORTEST_TELLING_WORD = 4
FEWEST_TO_JUDGE_BY = 2
ONE_SHARED_IN = 6

# Kana, Han and Hangul are taken two characters at a time.
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{2}|[^\W\d_\u3040-\u9fff\uac00-\ud7af]{2,}")
_COMMON = frozenset(
    word[:STEM_LETTERS]
    for word in re.findall(
        r"\w+",
        """about after again agent also another asked assistant been before being could does done
        each from going have hello here into just like made make more need only other over please
        request same session should some still such task than thanks that their them then there
        these they this those user very want wanted were what when where which while will with work
        would your""",
    )
)


def telling_words(texts: Iterable[str]) -> set[str]:
    """Their beginnings, so that `importer` meets `imports`."""
    words = (word.casefold() for text in texts for word in _WORD.findall(text))
    long = (word for word in words if len(word) >= SHORTEST_TELLING_WORD or word >= "\u3040")
    return {word[:STEM_LETTERS] for word in long} - _COMMON


def objection(of_session: set[str], summary: PageSummary) -> str | None:
    """`of_session` has the session's telling words. With hardly any, no summary can be faulted."""
    if not ("".join(summary.actions).strip() and summary.result.strip()):
        return "no field may be empty"
    if any(len(_WORD.findall(text)) < 2 for text in (summary.title, summary.request)):
        return "the title and the request must be phrases, and no placeholders"
    of_summary = telling_words([summary.text])
    needed = max(min(len(of_session), len(of_summary)) // ONE_SHARED_IN, 1)
    if len(of_session) >= FEWEST_TO_JUDGE_BY and len(of_session & of_summary) < needed:
        return "it is not about this session, whose own words and names it must use"
    return None
