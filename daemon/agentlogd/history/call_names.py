"""The names under which a call is counted: its tool, command, files, cause of failure and so on."""

import posixpath
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from agentlogd.core import projects
from agentlogd.core.causes import cause_of
from agentlogd.core.shell import KEYWORDS, ShellStep, literal, parse
from agentlogd.core.text import one_line
from agentlogd.history.queries import StoredStep
from agentlogd.log.record import CallRecord

MAX_NAME_CHARACTERS = 120
# What only prepares for the command that matters.
PRELUDES = KEYWORDS | {"cd", "pushd", "export", "set", "unset", "source", ".", "echo", "[", "[["}
# These run the command in their arguments.
WRAPPERS = frozenset({"command", "env", "exec", "nice", "nohup", "sudo", "time", "timeout"})
_WITH_SUBCOMMANDS = """
    apt apt-get aws az bazel brew bun bundle bunx cargo composer conda deno docker dotnet gcloud gh
    git go gradle gradlew helm just kubectl make mix mvn node npm npx pip pip3 pnpm podman poetry
    rake swift systemctl terraform uv uvx yarn bash sh python python3
"""
# The word after one of these belongs to the name, as in `npm run build`.
TAKES_A_WORD = frozenset({*_WITH_SUBCOMMANDS.split(), "run", "exec", "compose", "pr", "issue"})
OPTIONS_WITH_A_VALUE = frozenset({"-C", "-j", "-n", "-u", "--prefix", "--filter", "--with"})

_PLAIN_START = re.compile(r"(?:cd [\w./~-]++ && )?([\w./-]++)(?: |\Z)")
_WORD = re.compile(r"[\w@./][\w@./:+-]*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_MESSAGE_OPTION = re.compile(r"-[a-z]*m|--message")
_HEREDOC_START = re.compile(r"<<-? ?['\"]?\w++['\"]?[^\n]*+\n\s*+([^\n]++)")


def names_of(call: StoredStep, cwd: str, locate: Callable[[str], str]) -> list[tuple[str, str]]:
    """Each with its kind. `locate` gives the name under which a folder is known."""
    names = [("tool", call.tool or "")]
    if call.text:
        names.append(("command", command_name(call.text)))
        is_done = call.status == "success" and not call.background
        if is_done and "commit" in call.text and (subject := commit_subject(call.text)) is not None:
            names.append(("commit", subject))
    if call.status == "error":
        names.append(("error", failure_name(call)))
    if call.files and not call.search_root:
        base = posixpath.join(projects.as_posix(cwd), projects.as_posix(call.workdir or ""))
        names += {("file", file_name(base, path, locate)) for path in call.files.split("\n")}
    if call.skill_name:
        names.append(("skill", call.skill_name))
    if call.mcp_server:
        names.append(("server", call.mcp_server))
    return names


def failure_name(call: StoredStep | CallRecord) -> str:
    if cause := call.error and _cause_of(call.error):
        return cause
    return call.reason or (f"exit code {call.exit_code}" if call.exit_code else "no message")


_cause_of = lru_cache(maxsize=4096)(cause_of)


def file_name(base: str, path: str, locate: Callable[[str], str]) -> str:
    if "://" in path or path.startswith("~"):
        return path
    whole = posixpath.normpath(posixpath.join(base, projects.as_posix(path)))
    folder, name = posixpath.split(whole)
    return posixpath.join(locate(folder), name)


@lru_cache(maxsize=4096)
def command_name(command: str) -> str:
    """`npm test` for `cd app && CI=1 npm test -- cart | tail`."""
    if plain := _PLAIN_START.match(command):  # Most need no parsing.
        program = posixpath.basename(plain[1])
        if not (plain[1] in PRELUDES or program in WRAPPERS or program in TAKES_A_WORD):
            return one_line(program, MAX_NAME_CHARACTERS)
    commands = [words for step in _flattened(parse(command)) if (words := _unwrapped(step.words))]
    telling = [words for words in commands if words[0] not in PRELUDES] or commands
    return one_line(" ".join(_name_words(telling[0])) if telling else command, MAX_NAME_CHARACTERS)


def commit_subject(command: str) -> str | None:
    """The first line of the message, if the command's success shows that it made a commit."""
    steps = parse(command)
    for number, step in enumerate(steps, 1):
        words = _unwrapped(step.words)
        is_commit = words and _name_words(words) == ["git", "commit"]
        if not is_commit or {"--dry-run", "--help", "-h"} & {*words} or step.joint == "||":
            continue
        if any(later.joint != "&&" for later in steps[number:]):
            continue  # A later command decides how the whole ends.
        messages = [word for option, word in pairwise(words) if _MESSAGE_OPTION.fullmatch(option)]
        text = literal(messages[0]) if messages else None
        if text is None and (heredoc := _HEREDOC_START.search(command, command.find("commit"))):
            text = heredoc[1]
        return one_line((text or "").strip().partition("\n")[0], MAX_NAME_CHARACTERS)
    return None


def _flattened(steps: list[ShellStep]) -> list[ShellStep]:
    """With the steps of each subshell in its place."""
    return [s for step in steps for s in ([step] if step.words else _flattened(step.inner or []))]


def _unwrapped(words: list[str]) -> list[str]:
    """From the program that really runs."""
    for number, word in enumerate(words):
        is_argument = number and (word[0] == "-" or word[0].isdigit())
        if not (word in WRAPPERS or is_argument or _ASSIGNMENT.match(word)):
            return words[number:]
    return []


def _name_words(words: list[str]) -> list[str]:
    name = [posixpath.basename(literal(words[0]) or words[0])]
    rest = iter(words[1:])
    for word in rest:
        if name[-1] not in TAKES_A_WORD and name[-1] != "-m":
            break
        if word in OPTIONS_WITH_A_VALUE or (word == "-c" and name == ["git"]):
            next(rest, None)
        elif word == "-m" or _WORD.fullmatch(word):
            name.append(posixpath.basename(word) or word)
        elif not word.startswith("-"):
            break
    return name
