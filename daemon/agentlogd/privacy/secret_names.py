"""Finding a secret by the name beside it, in any syntax.

Three things are weighed: how telling the name is, what links it to a value, and the value itself.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from agentlogd.privacy import secret_values as values
from agentlogd.privacy.secret_values import Span, Test, Value, regex, word_set

MAX_NAME_LENGTH = 64

_STEMS = (
    *(
        "pass(?!e[ds]|ing)",
        "pwd",
        "pw(?![a-z])",
        "psk",
        "pin(?<![a-z]pin)(?![a-z])",
        "secret",
        "_salt",
    ),
    *("token(?!i[sz])", "key(?!word|board|ring|id)", "cred(?!it)", "auth(?!or)", "cookie"),
    *("_pat(?![a-z])", r"_sk\b", "appid", r"sonar\.login"),
)
# The rest of a name, and the first sign of a link: not just the next plain word of a sentence.
_LINK_BEGINS = (
    r"""[\w.-]{0,40}+[\\"'`*\]]{0,9}+(?:[:=<>!?|\[]"""
    r"""|[(,]\s{0,40}+(?:\w?[\\"'`]|default|\w{0,9}value)"""
    r"|\)\)?(?:\.[fts]| [|?o])|\r?\n {0,40}+(?:- |value)"
    r"""|[ \t]{1,40}+(?:[^a-z\s&;(|]|\|(?:\|| \S{1,60}+ {1,20}\|| \S{60})"""
    r"""|[a-z]{10}|[a-z]{1,9}+[^a-z\s'",.)]|[a-z]{5,9}+(?:[\r\n]|$)"""
    r"|(?:is|was|to|for|of|on|should|will|here|provided|used|value|str(?:ing)?)[ :]))"
)
HINTS = (
    *(stem + _LINK_BEGINS for stem in _STEMS),
    # After an option, the next plain word is the value.
    *(f"-{word}[ ]" for word in ("password", "passwd", "passphrase", "pass", "token", "secret")),
    *("mnemonic=", "mnemonic:", "mnemonic [=i]", r"mnemonic\""),
    *("-key[ ]", "requirepass[ ]", "password's "),
)


class Name(Enum):
    PASSWORD = auto()  # Chosen by a person, so it may be any word.
    TOKEN = auto()  # API_KEY, client_secret
    AMBIGUOUS = auto()  # A parser has tokens too, and a cluster has secrets with names.
    VAGUE = auto()  # STRIPE_KEY, auth
    PIN = auto()  # Also a leg of a chip, and a fixed version.


class Link(Enum):
    VARIABLE = auto()  # NAME=value
    OPTION = auto()  # --name value
    QUOTED = auto()  # name = "value"
    BARE = auto()  # name: value
    SENTENCE = auto()  # the name is value.
    NEAR = auto()  # name value


# What a value has to pass after a password's name, a token's, and an ambiguous one.
# After a vague name it always has to be a code.
_TESTS: dict[Link, tuple[Test, Test, Test]] = {
    Link.VARIABLE: (values.anything, values.anything, values.is_unusual),
    Link.OPTION: (values.is_argument, values.is_argument, values.is_no_name),
    Link.QUOTED: (values.is_literal, values.is_literal, values.is_unusual),
    Link.BARE: (values.is_no_identifier, values.is_no_variable, values.is_unusual),
    Link.SENTENCE: (values.is_spoken_password, values.is_like_password, values.is_no_name),
    Link.NEAR: (values.is_like_password, values.is_no_name, values.is_no_name),
}
_DELIMITED = (Link.VARIABLE, Link.OPTION, Link.QUOTED)

_PASSWORD = regex(
    r"\w*(?:password|passwd|passphrase|passcode)|pwd?|psk|mnemonic"
    r"|(?:ssh|db|store|key|require|root|admin|user|smtp|mail|ftp|mysql|pg|bind|wifi|src|dest)?pass"
    r"|(?:root|bind|db|admin|user)pwd?|masterauth"
)
_TOKEN = regex(r"\w*(?:token|secret)|credentials?|creds?")
_KEY_OWNERS = "api|access|secret|private|auth|account|encryption|signing|master|subscription|shared"
_SECRET_KEY = regex(rf"\w*(?:{_KEY_OWNERS}|license)keys?")
_VAGUE = regex(r"\w*key|keys|auth|pat|sk|salt|appid|cookie|tokens|secrets|passwords")
# After a telling word, these leave its meaning as it is: SECRET_KEY_BASE, PASSWORD_PROD.
_VARIANTS = word_set(
    """prod production dev staging stage test local live old new value string str base b data
    plain text confirm confirmation hex v"""
)
# After a telling word, these make the name one of something else: TOKEN_FILE, key_id.
_ATTRIBUTES = word_set(
    """id ids name names file path dir url uri endpoint type ref arn hash digest sha fingerprint
    length len size count limit ttl field header prefix pattern regex policy version sock stdin
    algorithm method mode provider user username host domain py js ts tsx go rs json yml yaml md"""
)
# Just before a telling word, these do the same: eos_token, public_key, first_pass.
_OTHER_SENSES = word_set(
    """no skip ask with use has is show max min num eos bos pad unk sep cls mask stop start end
    special page next continuation starting pagination sync cancellation cancel design existing pull
    public pub publishable site host recv gpg cache idempotency partition sort primary foreign row
    object dedup dedupe routing lookup unique project issue storage translation ssh kms first second
    single multi render low high forward backward should proxy fastcgi uwsgi grpc gpio led"""
)
# With a password these are owners, not other senses: SSH_PASSWORD, PROXY_PASSWORD.
_OWNERS = word_set("site host gpg cache primary project storage ssh kms proxy sync object public")
_SWITCHES = word_set("no skip ask with use has is show min max")

_QUOTE = r"""\\{0,7}["'`]"""
_CLOSED = rf"(?:{_QUOTE}|\*\*)?+\]?+"
_STRING = rf"(?=[bBrufNL@]?{_QUOTE})"
_TYPE = r"(?:: ?&?[\w.\[\]| ]{1,32}?|[ ]str(?:ing)?|\[\d*\])"
_LINK = regex(
    rf"""(?ix)
     (?P<pair>{_CLOSED}(?:[\s,]|\\n){{1,40}}+{_CLOSED}(?:parameter)?value{_CLOSED}
            [ ]{{0,20}}[:=][ ]?
        |</\w{{1,8}}>\s{{0,40}}+<(?:value|string)>
        |"[ ]\{{[^{{}}]{{0,160}}?\bdefault[ ]{{1,20}}=[ ]
        |{_QUOTE}?(?:[ ]--?[\w-]{{1,20}}[ ][\w./-]{{1,60}}){{0,3}}?[ ](?:--value|--body|-b)[ =])
    |(?P<fallback>:[-=](?![ ])|{_CLOSED}\)?[ ](?:\|\||\?\?|\?:|or)[ ]{_STRING})
    |(?P<tight>=(?![=>~ \t])(?:base64:)?)
    |(?P<compared>{_CLOSED}[ ]?(?:[=!]==?[ ]?|\.equals\(){_STRING})
    |(?P<assigned>{_CLOSED}{_TYPE}?[ \t]{{0,40}}+(?::=|=>|\?=|<-|=(?![=~]))[ \t]{{0,8}}+
        (?:(?:crypt|md5|password|secretstr|secret|str|string::from|\[\]byte)\({_STRING})?)
    |(?P<colon>{_CLOSED}[ ]?:(?!:)(?:\*\*)?+[ \t]{{0,40}}+(?P<below>(?:[>|]-?)?\r?\n\s{{0,40}}+)?)
    |(?P<listed>{_QUOTE}(?:,\s{{0,40}}+(?:default=)?|[ ]){_STRING}|\r?\n[ ]{{0,40}}+-[ ])
    |(?P<called>(?:\]?{_QUOTE}\){{1,2}}\.(?:fill|type|send_?keys))?\({_STRING})
    |(?P<element>"?>(?:(?=[^<\s]{{1,200}}+</)|<!\[CDATA\[))
    |(?P<cell>{_CLOSED}[ ]{{1,40}}+\|[ ](?=\S{{1,200}}+[ ]{{1,40}}+\|))
    |(?P<sentence>'s[ ]|{_CLOSED}(?:[ ](?:for|of|on|to|is|was|provided|used|here|value)
            (?:[ ][\w@.'/%-]{{1,40}}(?<!:)){{0,5}}?)??
        (?:[ ](?:is|was|to|(?:should|will)[ ]be|=|-|->)(?:[ ](?:now|still|just|set[ ]to))?:?|:)
        \s{{1,4}}+)
    |(?P<space>{_QUOTE}?[ \t]{{1,40}}+)
    """
)
# "The password is set for root: …" has a link before the right one.
_LATER_LINK = regex(r"(?P<sentence>(?: [\w@.'/%-]{1,40}+){2,6}+: )")
_NAME_START = regex(r"[\w.-]*+")
_NAME_END = regex(r"(?:[\w-]|\.(?=\w)){0,48}+")
_AT_LINE_START = regex(r"(?:\A|\n)[ \t]*+(?:[-+#>] ?|export |ENV )?[ \t]*+\Z")
_AFTER_SETTER = regex(r"(?:\b(?:ENV|SET|ARG|define|setx?|setenv|set -\w+) |(?:\A|\n)[ \t]*)\Z")
# `-e "PASSWORD=two words"`, as against `sh -c "PASSWORD=x make"`.
_OPENS_ASSIGNMENT = regex(r"""(?:-e |--env |echo |=)(["'])\Z""")
_SPACED = regex(r"[^\s=$\\]++(?: [^\s=$\\]++)+")
_AFTER_SEARCH = regex(r"(?:\b(?:e?grep|rg|ag)(?: -[\w-]+)*| -[SG]|--grep) ?[\"']?\Z")
_AFTER_CALL = regex(r"\w\(\s*\\?[\"']#?\Z")
_CALL_ENDS = regex(r"\\?[\"']\s?\)")
_AFTER_DECLARATION = regex(r"(?:,|\b(?:const|let|var|val|mut|if|while)) \Z")
_SETTER = regex(r"(?i)(?:^|\.)(?:set|with|password\(|api_?key\(|fill|type|send)")
_CLAUSE_ENDS = regex(r"""[ \t]*(?:[\r\n#]|\\n|\Z)|[.,;!"'`](?:\s|\Z)| and\b""")
_AFTER_CHANGE = regex(r"(?i)\b(?:(?:re)?set|changed?|updated?) (?:[\w']+ ){0,3}\Z")
_USER_AND_PASSWORD = regex(r"[\w.@-]{1,64}[:/]([^\s/:]+)")
_FOUR_GROUPS = regex(r"[a-z]{4}(?: [a-z]{4}){3}")
_CODE_FOLLOWS = regex(r"[,;)]| *[)}=|?+]")
_GPG_ID = regex(r"(?:0x)?(?:[A-F\d]{16}|[A-F\d]{40})")


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> Name | None:
    """Goes by the last telling word of the name."""
    words = ["", *values.words_of(name)]
    for place in range(len(words) - 1, 0, -1):
        before, word = words[place - 1 : place + 1]
        if not (kind := _kind_of_word(before, word, name)):
            continue
        after = {word for word in words[place + 1 :] if not word.isdigit()}
        if after & _ATTRIBUTES or _has_other_sense(before, word, kind):
            return None
        if after <= _VARIANTS:
            return kind
        return Name.AMBIGUOUS if kind is Name.PASSWORD and name.isupper() else Name.VAGUE
    return Name.VAGUE if name.endswith("sonar.login") else None


def _kind_of_word(before: str, word: str, name: str) -> Name | None:
    if word == "pin":
        return Name.PIN
    if _PASSWORD.fullmatch(word):
        return Name.PASSWORD
    if _SECRET_KEY.fullmatch(before + word) and "key" in word:
        return Name.VAGUE if name.endswith("signingkey") else Name.TOKEN
    if _TOKEN.fullmatch(word):
        is_plain = word == "token" and not before and not name.startswith("-")
        is_stored = word == "secret" and (name.startswith("-") or before == "tls")
        is_ambiguous = is_plain or word.startswith("cred") or (is_stored and before != "client")
        return Name.AMBIGUOUS if is_ambiguous and not name.isupper() else Name.TOKEN
    return Name.VAGUE if _VAGUE.fullmatch(word) else None


def _has_other_sense(before: str, word: str, kind: Name) -> bool:
    if len(word) > 5 and kind is Name.PASSWORD:
        return before in _SWITCHES
    if "key" not in word and before in _OWNERS:
        return False
    return before in _OTHER_SENSES or word.removesuffix("key") in _OTHER_SENSES


def named_value(text: str, position: int) -> Span | None:
    """The secret that follows the name which `position` lies in, if there is one."""
    behind = text[max(0, position - MAX_NAME_LENGTH) : position][::-1]
    start = position - _end_of(_NAME_START, behind, 0)
    end = _end_of(_NAME_END, text, position)
    # The `n` of a line break that is spelt out is no part of the name.
    start += text[start - 1 : start + 1] in ("\\n", "\\t")
    name, before = text[start:end], text[max(0, start - MAX_NAME_LENGTH) : start]
    if not (kind := _kind_of(name)) or before.endswith("[REDACTED:"):
        return None
    if match := _LINK.match(text, end):
        if span := _linked_value(match, kind, name, before):
            return span
        if match.lastgroup == "sentence" and (match := _LATER_LINK.match(text, end)):
            return _linked_value(match, kind, name, before)
    return None


def _linked_value(match: re.Match[str], kind: Name, name: str, before: str) -> Span | None:
    text, value = match.string, _value_after(match, name, before)
    if not value.text or not (link := _link_of(match, name, before, value)):
        return None
    if "[REDACTED:" in value.text:
        is_delimited = link in _DELIMITED or value.shape is values.TO_LINE_END
        is_whole = is_delimited and kind is not Name.VAGUE
        return values.half_redacted_span(text, value) if is_whole else None
    if name == "key" and not before.endswith(("?", "&")) and values.UUID.fullmatch(value.text):
        return None  # The key of a row.
    if name.lower() == "pass" and match.lastgroup in ("space", "sentence"):
        kind = Name.AMBIGUOUS  # Mostly the verb.
    return values.secret_span(text, value, _test_for(kind, link, name))


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _value_after(link: re.Match[str], name: str, before: str) -> Value:
    text, start, syntax = link.string, link.end(), link.lastgroup
    if syntax == "tight" and before.endswith(("?", "&")):
        return values.read_value(text, start, values.IN_URL)
    value = values.read_value(text, start)
    if value.quote or syntax not in ("tight", "colon", "assigned", "sentence"):
        return value
    if syntax == "tight" and (opened := _OPENS_ASSIGNMENT.search(before)):
        rest = values.read_value(text, start, quote=opened[1])
        if _SPACED.fullmatch(rest.text) and values.is_literal(rest.text):
            return rest
    is_setting = syntax != "sentence" and bool(_AT_LINE_START.search(before))
    # Words after `PASSWORD=x` are more likely a command than the rest of the password.
    if (phrase := values.read_value(text, start, values.PHRASE)).text and (
        name.lower().endswith(("phrase", "mnemonic"))
        or _FOUR_GROUPS.fullmatch(phrase.text)
        or (is_setting and syntax != "tight" and name.lower().endswith("password"))
    ):
        return phrase if values.is_literal(phrase.text) else value
    if not is_setting:
        return value
    # A setting on a line of its own ends with the line, whatever signs it holds.
    whole = values.read_value(text, start, values.TO_LINE_END)
    is_list = syntax == "tight" and not name.isupper() and "=" in whole.text[len(value.text) :]
    return whole if whole.text and not is_list and "&&" not in whole.text else value


def _link_of(link: re.Match[str], name: str, before: str, value: Value) -> Link | None:
    syntax, is_option = link.lastgroup, name.startswith("-")
    if syntax in ("tight", "fallback"):
        if value.quote == "`":
            return None
        if name.isupper():
            return Link.VARIABLE
        return Link.OPTION if name.startswith("--") else _in_settings(link, name, value)
    if syntax == "colon":
        return _after_colon(link, name, before, value)
    if syntax in ("assigned", "pair"):
        if not value.quote and _AFTER_DECLARATION.search(before):
            return Link.NEAR
        return _in_settings(link, name, value)
    if syntax in ("compared", "called", "element"):
        return Link.QUOTED if syntax != "called" or _SETTER.search(name + link[0]) else Link.NEAR
    if before.endswith(("$", "/", "{")) or _AFTER_SEARCH.search(before):
        return None
    if is_option and syntax in ("listed", "space"):
        is_declared = _AFTER_CALL.search(before)  # option("--api-key", "api_key")
        return Link.NEAR if is_declared else Link.OPTION
    return _beside(link, name, before, value)


def _in_settings(link: re.Match[str], name: str, value: Value) -> Link:
    if value.quote:
        return Link.QUOTED
    is_code = _CODE_FOLLOWS.match(link.string, value.start + len(value.text))
    if (
        name.startswith(("self.", "this."))
        or (is_code and link.lastgroup != "tight")
        or (is_code and name[0].islower())
    ):
        return Link.NEAR
    return Link.BARE


def _after_colon(link: re.Match[str], name: str, before: str, value: Value) -> Link | None:
    is_tight = link[0] == ":"
    if name == "PASS" or (before.endswith(("/", ":", "$")) and (is_tight or not value.quote)):
        return None
    ends = _CLAUSE_ENDS.match(link.string, value.start + len(value.text))
    if link["below"]:
        is_key = link.string.startswith((":", '":'), value.start + len(value.text))
        return Link.NEAR if ends and not is_key else None
    if value.quote:
        return Link.QUOTED
    if value.shape is not values.IN_LINE:
        is_variable = name.isupper() and "_" in name and not is_tight
        return Link.QUOTED if is_variable else _in_settings(link, name, value)
    is_code = _CODE_FOLLOWS.match(link.string, value.start + len(value.text))
    return Link.SENTENCE if ends and not is_tight and not is_code else Link.NEAR


def _beside(link: re.Match[str], name: str, before: str, value: Value) -> Link | None:
    """Nothing but a space, a comma or words of a sentence link the two."""
    syntax = link.lastgroup
    if name == "PASS" or (name == "passwd" and not value.quote):
        return None
    if syntax == "listed":
        ends = _CALL_ENDS.match(link.string, value.start + len(value.text))
        is_stated = (ends and _AFTER_CALL.search(before)) or "," not in link[0]
        return Link.QUOTED if is_stated and value.quote else Link.NEAR
    if value.shape is values.PHRASE:
        return Link.QUOTED
    if value.quote and name.lower() != "pass":
        is_stated = " " not in value.text or syntax == "sentence" or value.quote == "'"
        return Link.QUOTED if is_stated else Link.NEAR
    if not _CLAUSE_ENDS.match(link.string, value.start + len(value.text)):
        return Link.NEAR
    if syntax == "sentence":
        verb = link[0].split()[-1]
        is_stated = bool(_AFTER_CHANGE.search(before)) if verb == "to" else verb not in ("-", "be")
        return Link.SENTENCE if is_stated and name != "pass" else Link.NEAR
    is_setting = "_" in name or name.lower() in ("requirepass", "masterauth", "rootpw")
    return Link.BARE if is_setting and _AFTER_SETTER.search(before) else Link.NEAR


def _test_for(kind: Name, link: Link, name: str) -> Test:
    if kind is Name.PIN:
        return values.is_pin
    if kind is Name.VAGUE:
        return _is_login if name.lower().endswith("auth") else _is_key
    test = _TESTS[link][kind.value - 1]
    if kind is Name.PASSWORD:
        return test
    # A token that is a short number is a count, or an index into a vocabulary.
    return lambda value: test(value) and not (value.isdigit() and len(value) < 12)


def _is_login(value: str) -> bool:
    pair = _USER_AND_PASSWORD.fullmatch(value)
    return values.is_like_password(pair[1]) if pair else _is_key(value)


def _is_key(value: str) -> bool:
    """A code, but not the id of a GPG key nor a name that ends in a hash, as a cache's keys do."""
    is_name = value.count("-") in (2, 3) and value.partition("-")[0].isalpha() and value.islower()
    return values.is_code(value) and not _GPG_ID.fullmatch(value) and not is_name
