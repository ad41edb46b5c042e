"""The cause of a failure in one short line, so that equal failures can be counted together."""

import re

from agentlogd.core.text import one_line

MAX_CAUSE_CHARACTERS = 120
# These bound the work of every expression here, whatever the text.
MAX_CHARACTERS_AT_EACH_END = 4000
MAX_LINE_CHARACTERS = 300
GAP = "…"  # A line of its own in the log's `error`, where the middle was left out.

_MARKUP = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]|</?tool_use_error>")
# Lines that come with any failure, and say nothing of this one.
_FRAME = re.compile(
    r"[\W\d_]*$|[=_!-]{3,} |at \S.*[\d)]$|File \"|Traceback \(|(?:hint|note|help|warning):"
    r"|(?:exit code|exit status|process exited|command exited|wall time|chunk id)\b"
    r"|(?:output|stdout|stderr|script error):$|npm (?:warn|notice)|Node\.js v|\S+:\d+$|Try '"
    r"|npm (?:err!|error)(?:$| (?:code|errno|syscall|path|command|a complete log)\b)",
    re.I,
)
# Lines that only pass on the failure of something inside. They count if nothing else is left.
_ECHO = re.compile(
    r"g?make(?:\[\d+\])?: (?:\*\*\* \[|Leaving|Entering)|(?:collect2|clang): error: l"
    r"|error:? (?:could not compile|aborting due|test failed|failed to push|Command failed)"
    r"|FAIL\b|FAILED\b(?!.* - )|ERROR \S+$|failures:|test result:|Tests?(?: Suites)?:"
    r"|(?:Found )?\d+ (?:failed|passed|errors?)\b|ELIFECYCLE|npm (?:ERR!|error) Lifecycle"
)
_EXCEPTION = (
    r"(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Exit|Interrupt|Expired|NotFound|DoesNotExist)"
    r"(?: \[\w+\])?(?::.*|$)"
)
_PLACE = r"\S+(?::\d+(?::\d+)?|\(\d+,\d+\))"
_PYTEST_SUMMARY = r"(?:FAILED|ERROR) \S+\.py\b.*? - "
_FIRST, _LAST = 0, -1
# The first rule that fits any line gives the cause, as its group. A compiler's first complaint
# causes the others, while a test run or a traceback ends with what stopped it.
_RULES = [
    (which, re.compile(pattern))
    for which, pattern in (
        (_LAST, rf"^{_PYTEST_SUMMARY}(.+)(?<!\.\.\.)$"),  # Unless pytest has cut it short.
        (_LAST, rf"^E {{2,}}(assert .*|Failed: .*|fixture .*|{_EXCEPTION})"),
        (_LAST, rf"^{_PYTEST_SUMMARY}(.+)"),
        (_FIRST, r"^(panic: .*)"),  # Go, Rust
        (_FIRST, rf"^{_PLACE}(?::| -) (?:fatal )?(error\b.*)"),  # C, Java, TypeScript, mypy
        (_FIRST, r"^(error\[\w+\]: .*)"),  # Rust
        (_FIRST, r"^\S+\.go:\d+(?::\d+)?: (.+)"),
        (_FIRST, r"(undefined reference to .*)"),
        (_FIRST, r"^\d+:\d+ +(error .*)"),  # ESLint
        (_FIRST, rf"^(?:{_PLACE}: )?([A-Z]{{1,4}}\d{{3,4}} .*)"),  # Ruff, flake8
        (_LAST, rf"^(?:Caused by: |Uncaught |Exception in thread \S+ )?({_EXCEPTION})"),
        (_FIRST, r"^(CONFLICT .*)"),  # git
        (_FIRST, r"^! (\[(?:remote )?rejected\].*)"),
        (_FIRST, r"^(expect\(.*)"),  # Jest
        (_FIRST, r"^(.*: (?:command )?not found|.*command not found: .*)$"),
        (_FIRST, r"(?i)^((?:fatal|error):.*|npm (?:err!|error) .*)"),
        (
            _FIRST,
            r"(?i)^(.*\b(?:errors?|fatal|fail(?:s|ed|ure)?|denied|refused|rejected|blocked|invalid"
            r"|cannot|can't|could not|unable to|no such|no rule|not found|not exist|timed out"
            r"|timeout|killed|unrecognized|segmentation fault)\b.*)",
        ),
    )
]
# Rust gives a panic's message on the next line.
_RUST_PANIC = re.compile(r"^thread '[^\n]{0,200} panicked at [^\n]{1,300}:\n", re.M)
_PYTEST_DETAIL = re.compile(r"^(E {2,}[\w.]{1,100}: [^\n]*)(?:\nE\b[^\n]*)+", re.M)

_EXTENSIONS = (
    "c|cc|cpp|cs|css|csv|go|h|hpp|html|java|js|json|jsonl|jsx|kt|lock|log|md|mjs|o|php|png|py|rb"
    "|rs|sh|sql|swift|toml|ts|tsx|txt|xml|yaml|yml"
)
_IN_PATH = r"[^\s'\"`‘’:,;()\[\]<>]"  # noqa: RUF001
_BAD_PATH = (
    "No such file or directory|Permission denied|(?:Is|Not) a directory|File exists"
    "|Read-only file system|Directory not empty"
)
# What differs from one time to the next, in the order in which it is set aside.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^AssertionError: (?=assert )|^[\w/]*sh: (?:-c: |eval: )?(?:(?:line )?\d+: )?", ""),
        (
            r"^(?:[\w/]*sh:\d+: )?command not found: (\S+)|^(\S+): not found$",
            r"\1\2: command not found",
        ),
        (r"^npm ERR!", "npm error"),
        (r"^(g?make)\[\d+\]", r"\1"),
        (r"\.? (?:Did you mean|Available tools:|Note: ).*", ""),
        (r"\b[a-z]{2,10}://[^\s'\"`)]+", "<url>"),
        (rf"'[^']+'(?=: (?:{_BAD_PATH}))|(?<=: )[^:' ]+(?=: (?:{_BAD_PATH}))", "<path>"),
        (rf"({_BAD_PATH}): '[^']+'", r"\1: <path>"),
        (r"(['\"`])(?:~|\.{0,2}|[A-Z]:)[/\\][^'\"`]*\1", "<path>"),
        (
            rf"(?<!{_IN_PATH})(?:(?:~|\.{{0,2}}|[A-Z]:)[/\\]{_IN_PATH}+|[\w.-]+/[\w.-]+/{_IN_PATH}*"
            rf"|{_IN_PATH}+\.(?:{_EXTENSIONS})\b(?![(\w]))(?::\d+)*",
            "<path>",
        ),
        (r"['\"`]<path>['\"`]", "<path>"),
        (r"\b\d{4}-\d\d-\d\d(?:[T ][\d:.,_]+Z?)?|\b\d\d:\d\d:\d\d(?:\.\d+)?", "<time>"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-fA-F]+", "<id>"),
        (r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b|\b[a-z]+_(?=[a-zA-Z]*\d)[^\W_]{12,}", "<id>"),
        # Not the digits of a name or a code, such as utf-8, TS2322 and an HTTP status.
        (
            r"(?<![\w.])(?<![a-zA-Z]-)(?!(?:(?<=HTTP )|(?<=[Ee]rror )|(?<=error: )|(?<=status )"
            r"|(?<=code ))[45]\d\d\b)\d+(?:[.,]\d+)*(?:(?:ms|s|m|h)\b)?",
            "N",
        ),
        (r"[.:]+$", ""),
    )
]


def cause_of(error: str) -> str:
    """The line of `error` that names its cause, without paths, numbers, ids and times.

    Empty if there is no such line, as when a command printed only figures.
    """
    cause = cause_line(error)
    for pattern, replacement in _REWRITES:
        cause = pattern.sub(replacement, cause)
    return one_line(cause, MAX_CAUSE_CHARACTERS)


def cause_line(error: str) -> str:
    """That line as it stands, for showing one failure."""
    telling = [line for line in _lines(error) if not _FRAME.match(line)]
    return _pick(telling) or (telling[-1] if telling else "")


def _lines(error: str) -> list[str]:
    if len(error) > 2 * (end := MAX_CHARACTERS_AT_EACH_END):
        error = f"{error[:end]}\n{GAP}\n{error[-end:]}"
    error = _MARKUP.sub("", error).replace("\r\n", "\n")
    error = _PYTEST_DETAIL.sub(r"\1", _RUST_PANIC.sub("panic: ", error))
    # Of a line that was drawn over, such as a progress bar, the last state counts.
    return [line.rpartition("\r")[2].strip()[:MAX_LINE_CHARACTERS] for line in error.split("\n")]


def _pick(lines: list[str]) -> str | None:
    own = [line for line in lines if not _ECHO.match(line)]
    for which, pattern in _RULES:
        if found := [match[1] for match in map(pattern.search, own) if match]:
            return found[which]
    return own[-1] if own else None
