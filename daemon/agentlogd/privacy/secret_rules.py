"""The built-in kinds of secret, and how each is recognised.

A secret is known by its prefix or by the name that it is given, never by looking random: hashes
and ids look random too, and an audit needs them.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from agentlogd.privacy import secret_names, secret_values
from agentlogd.privacy.secret_values import (
    MARKER,
    Span,
    Test,
    is_argument,
    is_like_password,
    is_literal,
    is_unusual,
)

# A hint starts with plain characters, and ends at most this far after the start of its secret.
HINT_REACH = 96

_PLAIN_START = re.compile(r"(?:\\\W|[\w :/=@<&'-])+")
# By how seldom each occurs in commands and prose, adjusted by timing the search.
_RAREST_FIRST = ":zqcjk@x<?&vby_fg-p3uh=mdwlirsnoate012456789./()' "

# A word also starts after `\n` spelt out, `%3D` in a URL, and a terminal's colour code.
_START = r"(?<![A-Za-z0-9](?<!\\[nrt])(?<!%\w\w)(?<!\[[mK])(?<!\[\dm)(?<![\[;]\d\dm))"
_WORD = r"""[^\s"'`;&|<>()\\]"""
_HAS_DIGIT = r"(?=[^\s\d]{0,64}\d)"
# `$TOKEN`, `${{ secrets.X }}`, `<password>` and `***` stand for a secret, and are none.
_LITERAL = r"(?!\[R|[<{`$]|%[s(]|\*(?!\w)|(?i:pass(?:word)?|pwd|secret|token|x+|your\w*)@)"
# What may stand between a program and its option: the words of the same command.
_OTHER_WORDS = (
    r"""\b(?>"[^"]{0,1024}+"|'[^']{0,1024}+'|[^\s|;&"'\\]{1,512}+|\\\r?\n|[ \t]{1,64}+(?!-)"""
    r"""|[ \t"'\\]|&(?!&)){0,96}?"""
)
# What parts two arguments, in a command or in a list: before an option, and before its value.
_THEN = r"""(?: |\\?["'],\s{0,24}\\?["'])"""
_IS = r"""(?:[ =]|\\?["'],\s{0,24}(?=\\?["']))"""
_ARGUMENT = r"""(?:[^\s|;&"']{1,512}+|"[^"\n]{0,512}+"|'[^'\n]{0,512}+')"""
_STRING = r"""\\?["'][^"'\n]{0,128}+["']"""
# A user's name before a password, with the quote that the two may share.
_USER = r"""(?P<quote>\\?["'])?+[^\s:,%"'\[]{0,128}+"""
_ECHO = r"""(?:echo|printf)(?: -ne?| -e| ["']?%s(?:\\n)?["']?)?+ """
_LOGINS = (
    "log in",
    "login",
    "logged in",
    "sign in",
    "creds",
    "credentials",
    "account",
    "/password",
)
_NAMED_AFTERWARDS = [
    f"{link} {name}"
    for link in ("as", "as the", "is the", "is my", "for the")
    for name in ("password", "api key", "token")
]
_THEN_A_PAIR = r"[: ][\w :`@.+-]{1,120}?(?: / |[\w`][/:][^\s/])"
_SECRET_READERS = (
    *("sudo -S", "sudo -kS", "-stdin", "with-token", "passphrase-fd", "docker login"),
    *("podman login", "secret put", "secret set", "secret create", "secrets create", "kinit"),
)
_READER = f"(?:{'|'.join(_SECRET_READERS)})"
# After a long value the reader is out of a hint's reach, so the length has to do.
_LONG_ECHO = r"""(?:-n |\S{0,2}%s\S{0,4} )?+["']?+[\w+/.-]{32}"""


def _entered(hint: str) -> tuple[str, int]:
    """A hint's plain start, and the place of the character at which a search enters it."""
    word = _PLAIN_START.findall(hint)[0].replace("\\", "")
    costs = [*map(_RAREST_FIRST.find, word)]
    costs[-1] += 4  # With no character after it to check, every hit has to look back.
    return word, costs.index(min(costs))


def entry_pair(hint: str) -> str:
    """The character at which a search enters the hint, with the next one or else the previous."""
    word, place = _entered(hint)
    return word[min(place, len(word) - 2) :][:2]


def compile_hints(hints: Iterable[str]) -> re.Pattern[str]:
    """Finds what any of the hints would, in a fraction of the time.

    The engine hurries past characters that begin no alternative. So each hint is entered at its
    rarest character, where the match starts, and then looks back for what comes before that.
    """
    branches = []
    for hint in dict.fromkeys(hints):
        word, place = _entered(hint)
        branches.append((word[place:], f"(?<={re.escape(word)}){_PLAIN_START.sub('', hint, 1)}"))
    return re.compile(_tree(branches))


def _tree(branches: list[tuple[str, str]]) -> str:
    """A pattern for any of the words, each followed by its own pattern. Like starts are shared."""
    by_first: dict[str, list[tuple[str, str]]] = {}
    for word, rest in branches:
        by_first.setdefault(word[:1], []).append((word[1:], rest))
    ended = [rest for _, rest in by_first.pop("", [])]
    commonest_first = sorted(by_first, key=_RAREST_FIRST.find, reverse=True)
    choices = [re.escape(first) + _tree(by_first[first]) for first in commonest_first] + ended
    return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"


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
        return compile_hints(self.hints)

    def has_hint_at(self, hinted: str, position: int) -> bool:
        return bool(self._any_hint.match(hinted, position))

    def apply(self, text: str, hinted: str) -> str:
        pieces, position = [], 0
        for start, end in self.spans(text, hinted):
            # Where another rule has taken a part of the value, it knew the kind better.
            earlier = MARKER.search(text, start, end)
            pieces += [text[position:start], earlier[0] if earlier else self.marker]
            position = end
        return "".join(pieces) + text[position:]

    def spans(self, text: str, hinted: str) -> list[Span]:
        return [*self._find(text)] if self._any_hint.search(hinted) else []

    def _find(self, text: str) -> Iterator[Span]:
        return (match.span(match.lastgroup or 0) for match in self._regex.finditer(text))


class _ValueRule(Rule):
    """The pattern leads up to a value, which is a secret if it passes `test`.

    A group named `quote` says that the value ends with that quote, opened before it.
    """

    def __init__(self, kind: str, hints: tuple[str, ...], pattern: str, test: Test) -> None:
        super().__init__(kind, hints, pattern)
        self._test = test

    def _find(self, text: str) -> Iterator[Span]:
        position = 0
        while match := self._regex.search(text, position):
            quote = match.groupdict().get("quote") or ""
            value = secret_values.read_value(text, match.end(), quote=quote)
            position = max(match.end(), match.start() + 1)
            if span := secret_values.secret_span(text, value, self._test):
                position = span[1]
                yield span


class _NameRule(Rule):
    """A value beside a telling name. Each hint lies in such a name."""

    def spans(self, text: str, hinted: str) -> list[Span]:
        # No other letter grows longer in lower case, which would shift the positions.
        lowered, position, spans = text.replace("İ", "I").lower(), 0, []
        while match := self._any_hint.search(lowered, position):
            position = match.start() + 1
            if span := secret_names.named_value(text, match.start()):
                position = span[1]
                spans.append(span)
        return spans


def _password(hints: str, pattern: str, test: Test = is_argument) -> Rule:
    return _ValueRule("password", tuple(hints.split(", ")), pattern, test)


def _option(programs: str, option: str, test: Test = is_argument) -> Rule:
    """A short option that takes a password in these programs, and means other things elsewhere."""
    names = programs.split(", ")
    pattern = rf"(?:{'|'.join(names)})[a-z]{{0,8}}+{_OTHER_WORDS}{_THEN}{option}"
    return _password(programs, pattern, test)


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
    _prefixed("api_key", "dp.st. dp.pt. dp.ct. dp.sa.", r"(?:[\w-]{1,35}\.)?[A-Za-z0-9]{40,}"),
    _prefixed("api_key", "SG.", r"[\w-]{16,}\.[\w-]{16,}"),
    Rule("jwt", ("eyj",), rf"(?=eyJ)(?<![_-]){_START}eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*"),
    Rule("bot_token", (":aa",), r"(?<!\d)\d{8,12}:AA[\w-]{30,}"),
    Rule(
        "webhook",
        ("hooks",),
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<path>[\w/-]{20,})",
    ),
    _ValueRule(
        "authorization",
        ("authorization",),
        r"""(?i)authorization(?:\\?["']\]?)?\s{0,3}(?:=>|[:=,])\s{0,3}\\?["'`]?"""
        r"(?:bearer|basic|token|bot|key|api-?key|ssws|oauth|ntlm|negotiate|splunk) +(?:token=)?",
        lambda value: is_argument(value) and (is_literal(value) or len(value) < 4),
    ),
    _ValueRule(
        "authorization",
        ("authorization", "bearer"),
        r"""(?i)authorization(?:\\?["']\]?)?\s{0,3}(?:=>|[:=,])\s{0,3}"""
        r"""(?:\\?["']?[a-z-]{2,24} (?=[\w+/=-]{16}))?|bearer +(?:["'] ?\+ ?)?""",
        secret_values.is_no_name,
    ),
    Rule(
        "authorization",
        ("cookie", "curl"),
        rf"""(?:(?i:cookie)\\?["']?: {{0,3}}\\?["']?"""
        rf"""|curl{_OTHER_WORDS}{_THEN}(?:-b|--cookie){_IS}["']?)"""
        rf"""[\w.-]{{1,64}}={_LITERAL}"""
        rf"""(?P<cookie>(?:[^\s"'\\]|(?<=;) (?=[\w.-]{{1,64}}=)){{8,}}+)""",
    ),
    Rule(
        "password",
        (r"://[^\s/]{0,80}@", r"://[^\s/:]{0,256}+:(?!\d{1,5}(?:[/\s]|$))", r"://\w{20}"),
        rf"""://(?:[^\s:/\["']{{0,256}}+:(?!\d+\?){_LITERAL}(?P<value>[^\s/"']{{1,512}})"""
        rf"""|[\w.-]{{1,64}}:(?!\d{{0,5}}[/?]){_LITERAL}(?P<with_slash>[^\s@"']{{1,128}}+)(?<!/)"""
        rf"|(?P<token>{_HAS_DIGIT}\w{{20,256}}+))@(?!sha256:)",
    ),
    # Go's and Oracle's ways to write a connection.
    Rule(
        "password",
        (r"@tcp\(", r"@unix\(", "sqlplus", "expdp", "impdp"),
        rf""":(?<=\w:){_LITERAL}(?P<go>[^\s:"']{{1,80}})@(?:tcp|unix)\("""
        rf"""|(?:sqlplus|expdp|impdp)(?: -\w)? \w{{1,64}}/"""
        rf"""{_LITERAL}(?P<oracle>[^\s@"']{{1,128}}+)""",
    ),
    Rule(
        "password",
        ("curl",),
        rf"""curl{_OTHER_WORDS} (?:-[a-zA-Z]{{0,4}}u|--user)[ =]?["']?"""
        rf"(?P<key>{_HAS_DIGIT}[\w-]{{20,256}}+):(?!{_WORD})",
    ),
    _option("curl", rf"(?:-[a-zA-Z]{{0,4}}u|-U|--(?:proxy-)?user){_IS}?{_USER}:"),
    _option("smbclient, rpcclient, lftp", rf"(?:-[uU]|--user){_IS}?{_USER}[%,]"),
    _option("mysql, mariadb", r"""-p(?![\s"']{2}|\s|\d+:\d|(?:rint0?|ath|rune|erm)\b|["'][,\]])"""),
    _option("sshpass", rf"-p{_IS}?(?<!ssh -p )"),
    _option("redis-cli, valkey-cli", rf"(?:-a|AUTH|auth){_IS}"),
    _option("mongo, keychain", rf"-p{_IS}", is_literal),
    _option("sqlcmd, bcp, isql, ipmitool, mosquitto_, ssh-keygen", rf"-P{_IS}"),
    _option("ssh-keygen", rf"-N{_IS}"),
    _option(
        "ldapsearch, ldapadd, ldapmodify, ldapdelete, ldapwhoami, ldappasswd, "
        "add-generic-password, add-internet-password",
        rf"-w{_IS}",
    ),
    _option("openssl", rf"""(?:-[kK]{_IS}|-pass\w{{0,4}}{_IS}(?P<quote>["'])?pass:)"""),
    _option("freerdp", "/p:"),
    _option("7z", r"-p(?!\s)"),
    _password(r"zip (?:-\w{1,4} ){0,3}-\w{0,3}p[ ]", r"zip (?:-\w{1,4} ){0,3}-[a-z]{0,3}P "),
    _option("nuget, snmpwalk, snmpget", rf"-[kcAX]{_IS}", is_unusual),
    # Any program: `login -p`, a `-p` that follows a user, and `-a user:password`.
    _password(r"login -, login [\w.:/$-]{1,80} -", rf"login{_OTHER_WORDS} -p {{1,4}}", is_literal),
    _password(
        r"""-u[^\n]{0,90}?[ "']-p""",
        rf"""-(?<![^\s"']-)(?:[uU]|-user(?:name)?){_OTHER_WORDS}{_THEN}-[pP]{_IS}""",
        is_like_password,
    ),
    _password(
        r"""-a [^\s:]{1,64}:, --auth, --user[ =][^\s:]{1,64}:, --cred, -auth[ =]""",
        rf" (?:-[aA]|--auth|--user|--creds?|--credentials|--basic-auth)[ =]{_USER}:",
        is_like_password,
    ),
    _ValueRule(
        "secret",
        ("secret set ", "secret create ", "secrets set ", "secrets create ", "--secret-string"),
        rf"(?:secrets? (?:set|create){_OTHER_WORDS} (?:--value|--body|-b)|--secret-string){_IS}",
        is_argument,
    ),
    # Programs that take it by its position.
    _password(
        "htpasswd, rabbitmqctl, mysqladmin, vault login, securestring, mc alias, "
        "wpa_passphrase, encrypt_string",
        rf"htpasswd -(?=\w{{0,6}}b)(?:\w{{0,6}}n\w{{0,6}}+|\w{{1,6}}+(?: -\w)*+ {_ARGUMENT})"
        rf" {_ARGUMENT} "
        rf"|rabbitmqctl (?:add_user|change_password) {_ARGUMENT} "
        rf"|wpa_passphrase {_ARGUMENT} |encrypt_string (?=[\"'])"
        rf"|mysqladmin{_OTHER_WORDS} password |vault login (?![\w-]{{1,20}}=)"
        rf"|ConvertTo-SecureString (?:-String )?|mc alias set(?: {_ARGUMENT}){{3}} ",
    ),
    _password(
        r"machine \S{1,256}+\s{1,8}+login",
        r"machine \S{1,256}+\s{1,8}+login \S{1,256}+\s{1,8}+password {1,8}+",
    ),
    _password(":5432:", r":5432:[\w*-]{1,64}+:[\w*.-]{1,64}+:"),  # .pgpass
    # What is fed to a program that reads a secret.
    _password(
        ", ".join([*map(str.lower, _SECRET_READERS), f"echo {_LONG_ECHO}", f"printf {_LONG_ECHO}"]),
        rf"{_ECHO}(?=.{{0,80}}?{_READER}|{_LONG_ECHO})"
        rf"(?={_ARGUMENT} ?\|[^|\n;&]{{0,100}}?{_READER})",
    ),
    _password("chpasswd", rf"{_ECHO}(?=[^|\n]{{1,72}}\| ?(?:sudo )?chpasswd){_USER}:"),
    _password("<<<", r"(?:sudo -k?S|-stdin|--with-token)\b[^<\n|;]{0,100}+<<< ?"),
    _password(
        "identified ",
        r"(?i)identified (?:with \w{1,40} )?by (?!password\b)",
        is_literal,
    ),
    _password(
        r"password\)\s{1,8}values",
        rf"(?i)password\)\s{{1,8}}values ?\((?:(?:{_STRING}|\w{{1,20}}), ?){{0,8}}(?={_STRING}\))",
        is_literal,
    ),
    _password(
        r"password,[\w,\s]{1,80}\)\s{1,8}values",
        r"(?i)password,[\w,\s]{1,80}\)\s{1,8}values ?\("
        rf"(?:(?:{_STRING}|\w{{1,20}}), ?){{0,8}}?"
        rf"(?='(?![^']{{0,64}}@\w+\.)[^'\s]{{0,64}}?[a-z]\d)",
        is_unusual,
    ),
    _password(
        r"superuser\(, create_user\(",
        rf"create_(?:super)?user\((?:{_STRING}, ?){{1,2}}(?={_STRING}\))",
        is_like_password,
    ),
    # A function that takes a user and then a password.
    _password(
        r"auth[ ]?=[ ]?[(\[], auth\(, login\(, credential\(, credentials\(, authenticate\(",
        rf"(?i)(?:auth ?= ?[(\[]|(?:auth|login|credentials?|authenticate)\()"
        rf"""(?:{_STRING}|[\w.]{{1,40}}), ?(?=\\?["'])""",
        is_literal,
    ),
    _password(
        r"getconnection\(, mysqli, new pdo\(",
        rf"(?:getConnection|mysqli(?:_connect)?|new PDO)\((?:(?:{_STRING}|[\w.$]{{1,40}}), ?){{2}}"
        r"""(?=\\?["'])""",
        is_literal,
    ),
    _ValueRule(
        "secret",
        (r"jwt\.", r"bcrypt\."),
        r"""bcrypt\.(?:hash|compare|checkpw)\w{0,4}\((?=b?\\?["'])"""
        r"""|jwt\.(?:sign|verify|encode|decode)\((?:\{[^{}]{0,128}\}|\w{1,40}), ?(?=\\?["'])""",
        is_literal,
    ),
    # A sentence that gives a user and a password, or that names the value after giving it.
    _password(
        ", ".join(word + _THEN_A_PAIR for word in _LOGINS),
        rf"(?i)\b(?:{'|'.join(_LOGINS)})(?::|(?: [a-z]{{1,12}}){{0,4}}?:?) "
        r"`?[\w.@+-]{1,64}+`?(?: / |[/:](?!/))",
        is_like_password,
    ),
    _password(
        ", ".join(_NAMED_AFTERWARDS),
        rf"(?i)(?<!\S)(?=\S{{6,72}}+ "
        rf"(?:{'|'.join(_NAMED_AFTERWARDS)})(?![\w-]| (?!and|for|to)\w))",
        is_like_password,
    ),
    Rule(
        "secret",
        ("signature=", "sig=", r"\?code=", "&code="),
        r"X-(?:Amz|Goog)-Signature=(?P<value>[0-9a-f]{32,}+)"
        rf"|[?&](?:sig|code)=(?P<code>{_HAS_DIGIT}[\w+/%=-]{{20,}}+)",
    ),
    _NameRule("secret", secret_names.HINTS, ""),
)
