"""Where a value ends, and whether it could be a secret.

The tests run from `anything` to `is_code`. The less the surrounding text says that a value is a
secret, the more the value itself has to look like one.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, cast

Span = tuple[int, int]
Test = Callable[[str], bool]


class _LazyPattern:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __getattr__(self, name: str) -> object:
        vars(self)[name] = method = getattr(re.compile(*self._arguments), name)
        return method


def regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiled on first use: most runs need few of these, and all take longer than a search."""
    return cast(re.Pattern[str], _LazyPattern(pattern, flags))


MARKER = re.compile(r"\[REDACTED:\w+\]")
# A value is judged by its start, and only a secret is read to its end. That keeps time linear.
JUDGED_LENGTH = 200


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SWITCHES = word_set(
    "true false yes no on off none null nil undefined ok auto empty unset n/a always never"
)
# What sentences are made of, and passphrases seldom are.
_PROSE = word_set(
    """a an the is are was be been not no must should can cannot will may do does has have of to for
    from in on at by with as or and if else it its this that your you please enter here when only
    also still now then too via into per but so we i required invalid incorrect wrong missing
    option options flag flags argument parameter support instead await new return import lambda"""
)
# What variables, types, labels and settings are named with.
_PROGRAMMING = word_set(
    """password passwords passwd passphrase pass pwd pw secret secrets token tokens key keys api
    apikey auth authorization credential credentials creds access refresh client private session
    bearer basic jwt csrf oauth str string text bytes byte int integer number bool boolean char
    varchar float any unknown object array list dict map buffer optional option type field input
    value val data raw hash hashed plain plaintext encrypted encoded decoded user username email
    name id new old current next confirm forgot reset change show hide login config settings env
    environment args params options opts props form body request req response res result payload
    header headers cookie file path default db database provider store manager service schema
    model error include omit same origin write read inherit hidden masked passed failed x get set
    stdin prompt temp tmp cached stored saved passwort kennwort contraseña senha mot de passe"""
)
# What is said of a password in a sentence, other than what it is.
_STATES = regex(
    r"\w+(?:ed|ing|ly|ble|ive|ful|less|ous|ory|ary|al|ent|ant|where|thing)|(?:in)?(?:valid|correct)"
    r"|(?:in)?secure|(?:too)?(?:short|long|weak|strong)\w*|blank|right|unique|random|simple|public"
    r"|stale|broken|known|shown|below|above|there|again|always|never|bcrypt|scrypt|plain\w*|\w+'t"
)

_WORDS = regex(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_RUNS = regex(r"[A-Za-z0-9]{12,}")
UUID = re.compile(r"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_CODE_LETTERS = regex(r"[\w+/=.~%:|,!@#$^&*-]{16,}", re.ASCII)
# Codes that are public by design: digests, public keys, and the ids of calls and messages.
_PUBLIC_CODE = regex(
    r"(?i:sha\d+|md5)[:-]|AAAA[BCE]|pk_|age1|(?:toolu|call|msg|req|resp|ses|prt|price|cus)_"
)
_TERMS_WITH_DIGITS = regex(
    r"(?i)(?:sha|utf|base|oauth|argon|md|ipv|python|http|int|float|bytes|pbkdf|aes|rsa|pkcs|gpt|ec"
    r"|auth|[hre]s|ed|(?<![a-z])[a-z])(?:[1-68]|0|16|32|64|12|128|256|384|512|509|25519|2048|4096)"
    r"(?!\d)(?:id\b)?|\b\d+(?:[smhdkx]|ms|px|th|st|nd|[kmg]b|fa|bit|xx)\b|k8s|i18n|e2e|1password|2fa"
)
_MIXED = regex(r"[A-Za-z]\d|\d[A-Za-z]|\w[!@#$%^&*+~]+\w|\w[!#$%^*]+$")
_NAME = regex(r"[a-z]{5,}\d{1,3}|[a-z]+(?:[-_.][a-z\d]{1,10})+")
_ADDRESS = regex(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}")
_NUMBER = regex(r"[-+~^<>=v]{0,2}\d[\d._,:x-]*(?:e-?\d+|[a-zA-Z%]{1,2})?")
_IDENTIFIER = regex(r"[&*!@:]{0,2}[A-Za-z_$][\w$]*+(?:(?:[?!]?\.|::|->)\w++)*+[?!]?")
_CALL = regex(r"[&*!@]?([A-Za-z_][\w.:?>-]*+)!?[(\[<{][^!@#%^&]*")
_STAND_IN = regex(
    r"""(?x)
    \$[{(@*?#]|\$\d$|\\+\$|\#\{|%[-.\d]*[sdvqr](?!\w)|%[({]|%\w+%|@\w+@|__\w+__$|=|\#[\da-fA-F]{6}$
    |!(?:Ref|Sub|GetAtt|secret|vault|env|ENV)\b|\{[{%]|<[%?<]|ENC[(\[]
    |\^?\.[*+{]|\^?\\[wWsSdb(|]|\^?\[\^|\[\w-\w                            # a pattern
    |[a-z][\w+.-]*://|(?:arn|env|file|fd|vault|ssm|keyring|secretref):|id=  # where to find it
    |[\w/-]+:latest$|(?:required|nullable)\|
    |(?:os|process|import|env|ENV|self|this|config|settings|var|local|secrets|args)\.[A-Za-z_]
    |[A-Z]{2,}[A-Z\d]*(?:_[A-Z\d]{1,12})+$|(?:PASS(?:WORD)?|TOKEN|SECRET|KEY|TEXT|STRING|VALUE)$
    """
)
_VARIABLE = regex(r"\$([A-Za-z_]\w*+)(?![!@#%^*])")
_TEMPLATE = regex(r"\$[{(]|\{\{|\{[A-Za-z_.]*\}|[-_:/ ]\$[A-Z_]{2}|\.\.\.|…|\*\*\*|(?i:x{5})")
_PLACEHOLDER = regex(
    r"(?i)(?<![a-z])(?:your|xxx|todo|tbd|dummy|fake|redacted|placeholder|example|sample"
    r"|(?:change|replace)[-_ ]?(?:me|this|with)|(?:insert|paste)[-_ ])|[-_ ]here$"
)
_PATH = regex(
    r"(?:~|\.\.?|[A-Z]:)[/\\]|/(?:home|Users|etc|run|tmp|var|opt|srv|usr|mnt|root|dev|app)(?:/|$)"
    r"|\.[a-z]+(?:[./]|$)|[\w./-]*\.(?:pem|key|crt|cer|der|p8|p12|pfx|jks|pub|gpg|asc|age|json"
    r"|ya?ml|toml|txt|env|ini|conf|cfg|xml|md|log|sh|py|[jt]sx?|go|rs|rb|php|java|c|h|html|sql|db"
    r"|csv|gz|zip|png|pdf|enc|keystore|properties|com|org|net|io|test|internal|local)(?::|$)|id_(?:rsa|ed25519|ecdsa)"
)
_FOLDERS = regex(r"[\w.@-]*(?:/[\w.@*-]*)+")

_OPENING = regex(r"""[bBrufNEL$@]?(\"{3}(?=\w)|'{3}(?=\w)|\\{0,7}["']|[“\u2018]|`(?=[^\s`]+`))""")
# A quote that closes a string, as in `grep "TOKEN=" .env` and `"token=" + token`.
_AFTER_CLOSING = regex(r"\s|[,)\];|}]|[+.>:](?![\w+/=]{16})")
_INSIDE = {
    '"': re.compile(r'(?:[^"\\\r\n]++|\\.)*+'),
    "'": re.compile(r"""(?:[^'\\\r\n]++|''(?=\w)|'\\''|'"'"'|\\'(?=\w)|\\)*+"""),
    '\\"': re.compile(r'(?:[^"\\\r\n]++|\\\\\\"(?=\w)|\\++(?!"))*+'),
    "\\'": re.compile(r"(?:[^'\\\r\n]++|\\++(?!'))*+"),
}
_INSIDE_OTHER = regex(r"[^`”\u2019\r\n]*+")
_LETTER = r"""[^\s"'`\\\x00-\x1f]|\\[^\snrt"'\\]"""
# What ends a word of a command or a list: an operator, a closing tag, or the next pair.
_NEXT = (
    r"&&|\|\||</|/>|>>|>[./&]|[;&,][A-Za-z_][\w.\[\]-]{0,40}=(?!=)|,[a-z_]{2,20}:"
    r"|;\w{1,20} \w{1,20}=|[;|][a-z]{2,12} "
)
IN_LINE = re.compile(rf"(?:(?!{_NEXT})(?:{_LETTER}))*+")
IN_URL = re.compile(rf"(?:(?![&<>])(?:{_LETTER}))*+")
TO_LINE_END = re.compile(rf"""(?:{_LETTER}|["'`\\](?=\w))*+(?=[ \t]*(?:[\r\n]|\Z)|[ \t]+\#)""")
PHRASE = re.compile(r"[a-z]{2,12}(?: [a-z]{2,12}){2,23}(?=[ \t]*(?:[\r\n]|\Z))")
_BRACKETS = regex(r"[(\[{]|[)\]}](?![^.,;:)\]}])|([)\]}])")


class Value(NamedTuple):
    """`text` is no longer than `JUDGED_LENGTH`; `shape` reads on from `start` to the real end."""

    text: str
    start: int
    quote: str
    shape: re.Pattern[str]

    def span(self, source: str) -> Span:
        whole = _read(source, self.start, len(source), self.shape)
        # A long value that seemed to fill its line may turn out not to.
        whole = whole or _read(source, self.start, len(source), IN_LINE)
        return self.start, self.start + len(whole)


def read_value(text: str, start: int, bare: re.Pattern[str] = IN_LINE, quote: str = "") -> Value:
    """The value at `start`: in quotes, or else of the shape `bare`. `quote` is one already open."""
    if not quote and (opening := _OPENING.match(text, start)):
        start, quote = opening.end(), opening[1]
        if _AFTER_CLOSING.match(text, start):
            return Value("", start, quote, bare)
    shape = _INSIDE.get(quote[-2:], _INSIDE.get(quote[-1], _INSIDE_OTHER)) if quote else bare
    return Value(_read(text, start, start + JUDGED_LENGTH, shape), start, quote, shape)


def _read(text: str, start: int, end: int, shape: re.Pattern[str]) -> str:
    match = shape.match(text, start, end)
    value = match[0] if match else ""
    if shape is TO_LINE_END:
        return value.rstrip(",;")
    if shape is not IN_LINE and shape is not IN_URL:
        return value
    depth = 0
    for bracket in _BRACKETS.finditer(value):
        if bracket[0] in "([{":
            depth += 1
        elif depth:
            depth -= 1
        elif not bracket[1]:
            value = value[: bracket.start()]
            break
    return value.rstrip(".,;:|")


def secret_span(source: str, value: Value, test: Test) -> Span | None:
    """Where the value is, if it passes `test` and does not merely stand for a secret."""
    text = value.text
    # A marker may have been cut short, along with the text.
    if "[REDACTED:" in text or "[REDACTED:".startswith(text):
        return None
    return value.span(source) if test(text) and not _stands_in(text, value.quote) else None


def half_redacted_span(source: str, value: Value) -> Span | None:
    """Where the value is, if one rule has taken a part of it and left the rest."""
    rest, markers = MARKER.subn("", value.text)
    if not markers or " " in rest or "[" in rest or not any(map(str.isalnum, rest)):
        return None
    return None if _STAND_IN.match(value.text) or _PATH.match(value.text) else value.span(source)


def _stands_in(value: str, quote: str) -> bool:
    """A switch, reference, placeholder, pattern or path is no secret, whatever it is called."""
    if value.lower() in _SWITCHES or not any(map(str.isalnum, value)):
        return True
    if _STAND_IN.match(value) or _PATH.match(value):
        return True
    if variable := _VARIABLE.match(value):
        return quote != "'" or variable[1].isupper() or _is_programming(variable[1])
    if value[0] in "<{[(":
        return value[-1] in ">}])" or not _is_mixed(value) or bool(_TEMPLATE.search(value))
    if not quote and (call := _CALL.fullmatch(value)) and not _is_mixed(call[1]):
        return True
    if _FOLDERS.fullmatch(value) and not _is_base64(value):
        is_named = value.islower() and "/" in value[:-1]
        return value[0] == "/" or is_named or not _is_mixed(value)
    if _TEMPLATE.search(value):
        return not _is_random(value)
    return bool(_PLACEHOLDER.search(value)) and not _is_mixed(value)


def anything(value: str) -> bool:
    return len(value) > 3 or not _NUMBER.fullmatch(value)


def is_argument(value: str) -> bool:
    """Neither the next option, nor a sentence that goes on after naming an option."""
    if value.startswith("-"):
        return not value.startswith("--") and is_code(value)
    return anything(value) and value not in _PROSE and value[0] not in "<>|&" and value[1:2] != ">"


def is_literal(value: str) -> bool:
    """Not a label, a message, a version or the name of a setting."""
    if len(value) < 4 or (_NUMBER.fullmatch(value) and not value.isdigit() and "." in value):
        return False
    if " " in value:
        words = value.lower().split()
        is_sentence = value[0].isupper() and not _is_mixed(value)
        return not is_sentence and _PROSE.isdisjoint(words) and not _is_programming(value)
    return is_unusual(value) or not (_is_programming(value) or value.lower() in _PROSE)


def is_no_identifier(value: str) -> bool:
    """Unquoted, it is a value in a file of settings rather than a variable or a type in code."""
    if not _IDENTIFIER.fullmatch(value) or is_unusual(value):
        return is_literal(value)
    words = words_of(value)
    is_reference = "." in value or ":" in value or not value[0].isalpha()
    is_named = words and (words[-1] in _PROGRAMMING or words[-1].isdigit())
    return len(value) > 4 and not is_reference and not is_named and is_literal(value)


def is_no_variable(value: str) -> bool:
    """As `is_no_identifier`, for a token: unlike a password, it is never `two_words`."""
    is_joined = value.isidentifier() and len(words_of(value)) > 1 and value[0].islower()
    return is_unusual(value) if is_joined else is_no_identifier(value)


def is_spoken_password(value: str) -> bool:
    """The last word of "the password is …", unless it says something about the password."""
    if not value.isalpha():
        return is_like_password(value)
    return len(value) > 5 and is_no_identifier(value) and not _STATES.fullmatch(value.lower())


def is_like_password(value: str) -> bool:
    """Unusual, or else a PIN or a string of words."""
    if is_unusual(value) or (value.isdigit() and len(value) > 5):
        return True
    words = words_of(value)
    is_joined = value[0].isupper() and value.isalpha() and len(words) > 1 and len(value) > 9
    is_dashed = value.count("-") > 2 or ("-" in value and value[-2:].isdigit() and value.istitle())
    return (is_joined or is_dashed) and _PROSE.isdisjoint(words) and words[-1] not in _PROGRAMMING


def is_unusual(value: str) -> bool:
    """No word or name: it mixes letters with digits or signs, or it is a code."""
    if len(value) < 6 or " " in value or value.startswith("--"):
        return False
    if _NUMBER.fullmatch(value) or _ADDRESS.fullmatch(value):
        return is_code(value)
    if value[-1].isdigit() and value[:-1].isalpha() and _is_programming(value[:-1]):
        return False
    return is_code(value) or (_is_mixed(value) and not _PUBLIC_CODE.match(value))


def is_no_name(value: str) -> bool:
    """Unusual, and not named as files and resources are: `worker12`, `db-creds-x7k2p`."""
    return len(value) > 7 and is_unusual(value) and (is_code(value) or not _NAME.fullmatch(value))


def is_pin(value: str) -> bool:
    return value.isdigit() and 3 < len(value) < 13


def is_code(value: str) -> bool:
    """Made by a machine: long, and random."""
    if not _CODE_LETTERS.fullmatch(value) or _PUBLIC_CODE.match(value):
        return False
    return bool(UUID.fullmatch(value)) or _is_random(value) or _is_base64(value)


def words_of(name: str) -> list[str]:
    """The words of `snake_case`, `camelCase` and the like, in lower case."""
    return [word.lower() for word in _WORDS.findall(name)]


def _is_programming(value: str) -> bool:
    return _PROGRAMMING.issuperset(words_of(value))


def _is_mixed(value: str) -> bool:
    return bool(_MIXED.search(_TERMS_WITH_DIGITS.sub("", value)))


def _is_random(value: str) -> bool:
    """It has a run of letters and digits that falls into pieces too short to be words."""
    for run in _RUNS.findall(value):
        pieces = len(_WORDS.findall(run))
        if len(run) < pieces * (5 if _is_mixed(run) and pieces > 3 else 2.8):
            return True
        if len(run) > 19 and run.isalpha() and sum(map(run.lower().count, "aeiou")) < len(run) / 4:
            return True
    return False


def _is_base64(value: str) -> bool:
    letters = value.replace("/", "").replace("+", "").rstrip("=")
    is_varied = letters.isalnum() and not letters.islower() and not letters.isupper()
    return len(letters) > 19 and is_varied and len(letters) < 3.3 * len(_WORDS.findall(letters))
