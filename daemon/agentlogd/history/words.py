"""Text as FTS5 must see it, and whatever the user types as an FTS5 query.

FTS5 ends a word only at a space or a sign, and drops the signs. So text and query are both given a
gap around each character of a script without spaces, and a stand-in for the signs of C++ and C#.
"""

import re
import unicodedata

GAP = "\u200b"
# To FTS5, a character for private use is a word. BOUNDARY keeps a phrase within one step.
BOUNDARY, PLUSES, SHARP, MARK_START, MARK_END = "\uf8f0\uf8f1\uf8f2\uf8f3\uf8f4"
STAND_INS = {"++": PLUSES, "#": SHARP}
NEAR_WORDS = 20
MAX_TERMS = 64
FILLERS = frozenset({"a", "an", "the", "that", "this", "with", "about", "of", "in", "to", "for"})

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. It is compiled on use, as that takes long.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af]+)"
)
_RESERVED = re.compile("[\uf8f0-\uf8f4\ud800-\udfff]")
_SIGNS = re.compile(r"\+\+(?<=[A-Za-z]\+\+)|#(?<=\b[CFcf]#)(?!\w)")
_TERM = re.compile(r'["“”]([^"“”]*)["“”]|([^\s"“”]+)')
_HAS_WORD = re.compile(r"[^\W_]")


def searchable(text: str) -> str:
    if not text.isascii():
        text = _RESERVED.sub("\ufffd", unicodedata.normalize("NFC", text))
        text = re.sub(_UNSPACED, lambda run: GAP + GAP.join(run[0]) + GAP, text)
    if "++" in text or "#" in text:
        text = _SIGNS.sub(lambda sign: GAP + STAND_INS[sign[0]] + GAP, text)
    return text.replace("\0", " ")


def readable(text: str) -> str:
    """The reverse of `searchable`."""
    for sign, stand_in in STAND_INS.items():
        text = text.replace(stand_in, sign)
    return text.replace(GAP, "")


def queries(typed: str) -> list[str]:
    """FTS5 queries from strict to loose: the words in a row, near each other, and anywhere."""
    terms = [match for match in _TERM.finditer(typed) if _HAS_WORD.search(match[0])][:MAX_TERMS]
    phrases = [*map(_phrase, terms)]
    if len(phrases) < 2:
        return phrases
    telling = [_phrase(term) for term in terms if term[0].lower() not in FILLERS] or phrases
    needed = " ".join(dict.fromkeys(telling))
    return [" + ".join(phrases), f"NEAR({needed}, {NEAR_WORDS})", needed]


def _phrase(term: re.Match[str]) -> str:
    """In quotes, nothing is syntax to FTS5. A final star asks for words that begin like this."""
    return f'"{searchable(term[1] or term[2])}"' + "*" * term[0].endswith("*")
