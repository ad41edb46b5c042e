"""The built-in kinds of secret, and how each is recognised.

A secret is known by its prefix or by the name that it is given, never by looking random: hashes
and ids look random too, and an audit needs them.
"""

import re
from functools import cached_property

# A hint starts with plain characters, and ends at most this far after the start of its secret.
HINT_REACH = 96

# A word also starts after `\n` spelt out, `%3D` in a URL, and a terminal's colour code.
_START = r"(?<![A-Za-z0-9](?<!\\[nrt])(?<!%\w\w)(?<!\[[mK])(?<!\[\dm)(?<![\[;]\d\dm))"
_WORD = r"""[^\s"'`;&|<>()\\]"""
# A switch, a pattern or the path of a file is no secret, whatever it is called.
_HARMLESS = (
    rf"\[REDACTED:|(?i:true|false|yes|no|none|null|[01])(?!{_WORD})|\.[*+]"
    r"|(?:~|\.\.?|/home|/Users|/etc|/run|/tmp|/var)/"
)
# `$TOKEN`, `${{ secrets.X }}`, `<password>` and `***` stand for a secret, and are none.
_STAND_IN = r"[<{`]|%[s(]|\*(?!\w)"
_LITERAL = rf"(?!{_HARMLESS}|{_STAND_IN}|\$)"
# A quote with a space after it has closed a string, as in `grep "TOKEN=" .env`.
_QUOTED = (
    rf'"(?!\s){_LITERAL}(?P<double>(?:[^"\\\n]|\\.){{1,4096}}+)'
    rf'|\\"(?!\s){_LITERAL}(?P<escaped>(?:[^"\\\n]|\\[^"\n]){{1,4096}}+)'
    rf"|\$?'(?!\s|{_HARMLESS}|{_STAND_IN}|\$[A-Z_{{(])(?P<single>[^'\n]{{1,4096}}+)"
)
_ARGUMENT = rf"""(?:{_QUOTED}|{_LITERAL}(?P<bare>(?:{_WORD}|\\[^\w\s"'\\])++))"""
# What may stand between a program and its option: the words of the same command.
_OTHER_WORDS = (
    r"""\b(?>"[^"]{0,1024}+"|'[^']{0,1024}+'|[^\s|;&"'\\]{1,512}+|\\\r?\n|[ \t]++(?!-)"""
    r"""|[ \t"'\\]|&(?!&)){0,96}?"""
)
_HAS_DIGIT = r"(?=[^\s\d]{0,64}\d)"
_SECRET_NAME = (
    r"(?:token|secret|password|passwd|passphrase|credentials?"
    r"|(?:api|access|secret|private|auth|account|encryption|signing|master|subscription)[_-]?key)"
)
# Words such as "token" are everywhere, so these hints also ask for what makes one a name.
_NAME_HINTS = (
    *(
        rf"""{word}\w{{0,26}}+\\?["']?\]?[ \t]{{0,8}}+(?:[:=]|[\w/+]{{16}})"""
        for word in ("token", "secret", "pass", "credential", "key")
    ),
    *("pwd=", "_pat=", "_auth="),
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

    def spans(self, text: str, hinted: str) -> list[tuple[int, int]]:
        matches = self._regex.finditer(text) if self._any_hint.search(hinted) else ()
        return [match.span(match.lastgroup or 0) for match in matches]

    def _replace(self, match: re.Match[str]) -> str:
        start, end = match.span(match.lastgroup or 0)
        return match.string[match.start() : start] + self.marker + match.string[end : match.end()]


def _prefixed(kind: str, prefixes: str, rest: str) -> Rule:
    prefix = f"(?:{'|'.join(map(re.escape, prefixes.split()))})"
    hints = tuple(map(re.escape, prefixes.lower().split()))
    return Rule(kind, hints, f"(?={prefix}){_START}{prefix}{rest}")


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
    _prefixed("api_key", "sk-", r"(?=[\w-]{0,64}[A-Z])(?=[\w-]{0,64}\d)[\w-]{40,}"),
    _prefixed("github_token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"\w{20,}"),
    _prefixed("gitlab_token", "glpat- glrt- gldt-", r"[\w-]{20,}(?:\.[\w-]+)*"),
    _prefixed("slack_token", "xox", r"[a-z]-[\w-]{10,}"),
    _prefixed("slack_token", "xapp-", r"\d-[\w-]{10,}"),
    _prefixed("aws_key", "AKIA ASIA", r"[A-Z0-9]{16}\b"),
    _prefixed("google_key", "AIza ya29. GOCSPX-", r"[\w.-]{24,}"),
    _prefixed("stripe_key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", r"[A-Za-z0-9]{16,}"),
    _prefixed("api_key", "hf_ npm_ gsk_ xai- pplx- r8_ dop_v1_ lin_api_", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "pypi-AgE tskey- hvs. nvapi- AGE-SECRET-KEY-", r"[\w-]{24,}"),
    _prefixed("api_key", "shpat_ sbp_ ntn_", r"[A-Za-z0-9]{30,}"),
    _prefixed("api_key", "dckr_pat_ sb_secret_ sntrys_ glsa_ tvly- ATATT3", r"[\w=+/-]{24,}"),
    _prefixed("api_key", "SG.", r"[\w-]{16,}\.[\w-]{16,}"),
    Rule("jwt", ("eyj",), rf"(?=eyJ)(?<![_-]){_START}eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*"),
    Rule("bot_token", (":aa",), r"(?<!\d)\d{8,12}:AA[\w-]{30,}"),
    Rule(
        "webhook",
        ("hooks",),
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<path>[\w/-]{20,})",
    ),
    Rule(
        "authorization",
        ("authorization", "cookie:"),
        r"""(?i)authorization\\?["']?\s{0,3}[:=]\s{0,3}\\?["']?"""
        rf"(?:(?:bearer|basic|token|bot|key|api-?key) +|(?={_HAS_DIGIT}[\w.~+/-]{{16}}))"
        rf"{_LITERAL}(?P<value>(?:\d+\|)?{_WORD}+)"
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
        rf"""://(?:[^\s:/\["']{{0,256}}:(?!\d+\?){_LITERAL}(?P<value>[^\s/"']{{1,512}})"""
        rf"""|[\w.-]{{1,64}}:(?!\d*[/?]){_LITERAL}(?P<with_slash>[^\s@"']{{1,128}}+)(?<!/)"""
        rf"|(?P<token>{_HAS_DIGIT}\w{{20,256}}+))@(?!sha256:)",
    ),
    Rule(
        "password",
        ("curl",),
        rf"curl{_OTHER_WORDS} (?:-[a-zA-Z]{{0,4}}u|--user)[ =]?(?:"
        rf"""["'][^\s:"'\[]{{0,128}}:{_LITERAL}(?P<quoted>[^"'\\\n]+)"""
        rf"""|[^\s:"'\[]{{0,128}}:{_LITERAL}(?P<bare>{_WORD}+)"""
        rf"""|["']?(?P<key>{_HAS_DIGIT}[\w-]{{20,256}}+):(?!{_WORD}))""",
    ),
    Rule(
        "authorization",
        ("curl",),
        rf"""curl{_OTHER_WORDS} (?:-b|--cookie) ["']?[\w.-]{{1,64}}={_LITERAL}"""
        r"""(?P<cookie>(?:[^\s"'\\]|(?<=;) (?=[\w.-]+=)){8,}+)""",
    ),
    Rule(
        "password",
        ("sshpass", "mysql", "mariadb", "redis-cli", "docker login", "password '", "identified by"),
        rf"(?:sshpass -p ?|redis-cli{_OTHER_WORDS} -a |docker login{_OTHER_WORDS} -p "
        rf"|(?:mysql|mariadb)\w{{0,8}}+{_OTHER_WORDS} -p(?!\d+:\d|(?:rint0?|ath|rune|erm)\b)"
        rf"|(?:PASSWORD|(?i:with password|identified by)) (?=')){_ARGUMENT}",
    ),
    Rule(
        "password",
        ("sudo -s", "sudo -ks", "docker login", "podman login"),
        r"""(?:echo|printf)(?: -n| ["']?%s(?:\\n)?["']?)?+ """
        r"(?=[^|]{1,72}\| ?(?:sudo -k?S|(?:docker|podman) login)\b)"
        rf"""{_ARGUMENT}(?=["']? ?\|)""",
    ),
    Rule(
        "password",
        ("machine ",),
        rf"machine \S{{1,256}}+\s{{1,8}}+login \S{{1,256}}+\s{{1,8}}+password {_ARGUMENT}",
    ),
    Rule(
        "secret",
        ("signature=",),
        r"X-(?:Amz|Goog)-Signature=(?P<value>[0-9a-f]{32,}+)",
    ),
    Rule(
        "secret",
        ("token>", "secret>", "password>", "passphrase>", "key>"),
        rf"(?i)<[\w:-]{{0,32}}{_SECRET_NAME}>{_LITERAL}(?P<element>[^<\s]{{4,4096}}+)</",
    ),
    # An environment variable or an option, whatever it is set to.
    Rule(
        "secret",
        _NAME_HINTS,
        rf"(?:(?:{_SECRET_NAME.upper()}|(?:_|\b|SSH|DB)PASS|_PWD|;Pwd)="
        rf"|--(?!no-|skip-|ask-|with-)(?:[a-z]{{1,20}}-){{0,3}}(?:{_SECRET_NAME}|pass)"
        rf"(?:=| {{1,8}}+(?!-))(?!id=)){_ARGUMENT}",
    ),
    # A variable whose name is less clear, such as STRIPE_KEY or TOKEN_PROD, set to a long code.
    Rule(
        "secret",
        _NAME_HINTS,
        r"(?:(?:_KEY(?<!CACHE_KEY)(?<!PUBLIC_KEY)(?<!IDEMPOTENCY_KEY)|SECRET|TOKEN|PASSWORD)"
        r"(?:_[A-Z0-9]{1,12}){0,2}(?<!_ID)(?<!_NAME)(?<!_FILE)(?<!_PATH)"
        r"""(?:\\?["']\]?)?(?:=|: | = |:-)|(?:_PAT|_AUTH|_auth)=)\\?["']?(?:base64:)?"""
        rf"(?P<code>{_HAS_DIGIT}\w[\w+/=-]{{11,}}+)(?![.:])",
    ),
    # After a mere space, or under a vague name in a URL, a code must mix cases and digits.
    Rule(
        "secret",
        (*_NAME_HINTS, "sig="),
        rf"(?:(?i:{_SECRET_NAME})[ :]|[?&](?:key|sig)=)"
        r"(?P<code>(?=[\w+/]{0,32}[a-z][A-Z])(?=[\w+/]{0,32}\d)[\w+/]{16}[\w+/%=-]{4,}+)(?!\.\w)",
    ),
    # A key in code, JSON, YAML or a URL: only what is unlikely to be a variable or a type.
    Rule(
        "secret",
        _NAME_HINTS,
        rf"""(?i){_SECRET_NAME}(?:\\?["']\]?)?(?:"""
        r"[ \t]{0,8}(?::=|=>|: str(?:ing)? =|[:=])[ \t]{0,8}"
        rf"""(?=\\?["'](?!include\b|same-origin)[^\s"']{{6}})(?:{_QUOTED})"""
        r"|(?<=password): (?!string|secretstr|password|required)(?P<yaml>[a-z]{6,64}+)(?=\r?\n|$)"
        rf"|(?:=| = |: ){_LITERAL}(?P<code>(?=[^\s\d,\[]{{0,64}}\d){_WORD}{{8,4096}}+)(?!\()"
        rf"""|=(?!\w{{0,20}}{_SECRET_NAME})(?P<word>[\w!@#+-]{{6,256}}+)(?![^\s&;"']))""",
    ),
)
