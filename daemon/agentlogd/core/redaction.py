"""Replacing secrets in text by `[REDACTED:<kind>]`.

A secret is known by its prefix or by the name that it is given, never by looking random: hashes
and ids look random too, and an audit needs them.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial

# A hint starts with a plain character, and ends at most this far after the start of its secret.
HINT_REACH = 32

_START = r"(?<![A-Za-z0-9])"
_NOT_REDACTED = r"(?!\[REDACTED:)"
# `$TOKEN`, `${{ secrets.X }}`, `<password>` and `***` stand for a secret, and are none.
_LITERAL = _NOT_REDACTED + r"(?![$<{*`]|%[s(])"
_QUOTED = (
    rf'\\?"{_LITERAL}(?P<double>(?:[^"\\\n]|\\[^"\n]){{1,4096}}+)'
    rf"|'{_LITERAL}(?P<single>[^'\n]{{1,4096}}+)"
)
_WORD = r"""[^\s"'`;&|<>()\\]"""
_SECRET_NAME = (
    r"(?:token|secret|password|passwd|passphrase|credentials?"
    r"|(?:api|access|secret|private|auth|account|encryption|signing|master)[_-]?key)"
)
# Words such as "token" are everywhere, so these hints also ask for what makes one a name.
_NAME_HINTS = (
    *(
        rf"""{word}\w{{0,26}}+\\?["']?[ \t]{{0,8}}+[:=]"""
        for word in ("token", "secret", "pass", "credential", "key", "_pwd")
    ),
    r"--[a-z_-]{0,64}(?:token|secret|pass|credential|key)",
)


class Rule:
    """A kind of secret: the pattern's named group that matched, or else its whole match.

    The pattern is tried only on text in which, once in lower case, one of the `hints` is found.
    """

    def __init__(self, kind: str, hints: tuple[str, ...], pattern: str) -> None:
        self.marker = f"[REDACTED:{kind}]"
        self.hints = hints
        self._pattern = pattern

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(self._pattern)

    @cached_property
    def _any_hint(self) -> re.Pattern[str]:
        return re.compile("|".join(self.hints))

    def apply(self, text: str, hinted: str) -> str:
        return self._regex.sub(self._replace, text) if self._any_hint.search(hinted) else text

    def _replace(self, match: re.Match[str]) -> str:
        start, end = match.span(match.lastgroup or 0)
        return match.string[match.start() : start] + self.marker + match.string[end : match.end()]


def _prefixed(kind: str, prefixes: str, rest: str) -> Rule:
    alternatives = "|".join(map(re.escape, prefixes.split()))
    return Rule(
        kind, tuple(map(re.escape, prefixes.lower().split())), f"{_START}(?:{alternatives}){rest}"
    )


RULES = (
    Rule(
        "private_key",
        ("-----begin",),
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:"
        r"(?:[^-]|-(?!----))++-----END [A-Z0-9 ]{0,40}-----"
        r"|(?:\s|\\[rn]|[\w-]+: [^\n\\]*+)*+[A-Za-z0-9+/]{20}[A-Za-z0-9+/=\s\\]*)",
    ),
    _prefixed("anthropic_key", "sk-ant-", r"[\w-]{16,}"),
    _prefixed("openai_key", "sk-", r"(?:(?:proj|svcacct|admin|or-v1)-[\w-]{16,}|[A-Za-z0-9]{20,})"),
    _prefixed("github_token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    _prefixed("gitlab_token", "glpat- glrt- gldt-", r"[\w-]{20,}(?:\.[\w-]+)*"),
    _prefixed("slack_token", "xox", r"[a-z]-[\w-]{10,}"),
    _prefixed("slack_token", "xapp-", r"\d-[\w-]{10,}"),
    _prefixed("aws_key", "AKIA ASIA", r"[A-Z0-9]{16}\b"),
    _prefixed("google_key", "AIza ya29. GOCSPX-", r"[\w.-]{24,}"),
    _prefixed("stripe_key", "sk_live_ sk_test_ rk_live_ whsec_", r"[A-Za-z0-9]{16,}"),
    _prefixed("api_key", "hf_ npm_ gsk_ xai- pplx- r8_ dop_v1_ lin_api_", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "pypi-AgE tskey- hvs. nvapi- AGE-SECRET-KEY-", r"[\w-]{24,}"),
    _prefixed("api_key", "SG.", r"[\w-]{16,}\.[\w-]{16,}"),
    Rule("jwt", ("eyj",), r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
    Rule("bot_token", (":aa",), r"(?<!\d)\d{8,12}:AA[\w-]{30,}"),
    Rule(
        "webhook",
        ("hooks",),
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<path>[\w/-]{20,})",
    ),
    Rule(
        "authorization",
        ("authorization", "cookie:"),
        r"""(?i)authorization\\?["']?\s{0,3}[:=]\s{0,3}\\?["']?(?:bearer|basic|token|bot) +"""
        rf"{_LITERAL}(?P<value>{_WORD}+)"
        rf"""|cookie: *[\w.-]{{1,64}}={_LITERAL}(?P<cookie>[^"'\\\n]{{8,}})""",
    ),
    Rule(
        "authorization",
        ("bearer",),
        r"(?i)bearer +(?P<value>(?=[a-z._~+/-]{0,64}\d)[\w.~+/-]{12,}=*|[\w.~+/-]{24,}=*)",
    ),
    Rule(
        "password",
        ("://",),
        rf"""://[^\s:/\["']{{0,256}}:{_LITERAL}(?P<value>[^\s/"']{{1,512}})@""",
    ),
    Rule(
        "password",
        ("curl", "sshpass", "mysql"),
        rf"""(?:curl\b[^\n|;]{{0,512}}? (?:-u|--user)[ =]?["']?[^\s:"']{{0,128}}:"""
        rf"""|sshpass -p ?["']?|mysql\w{{0,8}} (?:[^\n|;]{{0,512}}? )?-p["']?)"""
        rf"{_LITERAL}(?P<value>{_WORD}+)",
    ),
    # An environment variable or an option, whatever it is set to.
    Rule(
        "secret",
        _NAME_HINTS,
        rf"(?:(?:{_SECRET_NAME.upper()}|_PASS|_PWD)="
        rf"|--(?:[a-z]{{1,20}}-){{0,3}}{_SECRET_NAME}(?:=| (?!-)))"
        rf"(?:{_QUOTED}|{_LITERAL}(?P<bare>{_WORD}+))",
    ),
    # A variable whose name is less clear, such as STRIPE_KEY or TOKEN_PROD, set to a long code.
    Rule(
        "secret",
        _NAME_HINTS,
        r"(?:(?<!CACHE)(?<!PUBLIC)_KEY|SECRET|TOKEN|PASSWORD)(?:_[A-Z0-9]{1,12}){0,2}"
        r"""(?<!_ID)(?<!_NAME)(?<!_FILE)(?<!_PATH)=\\?["']?"""
        r"(?P<code>(?=[^\s\d]{0,64}\d)\w[\w+/=-]{11,}+)(?![.:])",
    ),
    # A key in code, JSON, YAML or a URL: only what is unlikely to be a variable or a type.
    Rule(
        "secret",
        _NAME_HINTS,
        rf"""(?i){_SECRET_NAME}(?:\\?["'])?(?:"""
        rf"""[ \t]{{0,8}}[:=][ \t]{{0,8}}(?=\\?["'][^\s"']{{6}})(?:{_QUOTED})"""
        rf"|(?:=| = |: ){_LITERAL}(?P<code>(?=[^\s\d,\[]{{0,64}}\d){_WORD}{{8,4096}}+)(?!\()"
        rf"""|=(?!\w{{0,20}}{_SECRET_NAME})(?P<word>[\w!@#+-]{{6,256}}+)(?![^\s&;"']))""",
    ),
)


@cache
def _any_hint() -> re.Pattern[str]:
    """Finds what any rule's hints would. Grouping them by first letter halves the time."""
    rests: dict[str, list[str]] = {}
    for hint in dict.fromkeys(hint for rule in RULES for hint in rule.hints):
        rests.setdefault(hint[0], []).append(hint[1:])
    return re.compile("|".join(f"{first}(?:{'|'.join(rests[first])})" for first in rests))


class Redactor:
    """The built-in rules, after the user's own patterns and any other ways to find secrets."""

    def __init__(
        self, patterns: Iterable[str] = (), finders: Iterable[Callable[[str], str]] = ()
    ) -> None:
        self._own = [*finders, *map(_own_pattern, patterns)]

    def redact(self, text: str, limit: int | None = None) -> str:
        """`text` without its secrets, and then cut to `limit` characters."""
        for replace in self._own:
            text = replace(text)
        # Secrets beyond the cut do not matter, unless an earlier one shrinks and pulls them in.
        if not _any_hint().search((text if limit is None else text[: limit + HINT_REACH]).lower()):
            return text[:limit]
        hinted = text.lower()
        for rule in RULES:
            text = rule.apply(text, hinted)
        return text[:limit]


def _own_pattern(pattern: str) -> Callable[[str], str]:
    return partial(re.compile(pattern).sub, "[REDACTED:custom]")
