"""What a shell command is for: its family, how it starts Python, and the files it reads or runs."""

import posixpath
import re
from dataclasses import dataclass

from agentlogd.core.shell import KEYWORDS, ShellStep, literal, parse

MAX_NESTED_SCRIPTS = 2
MAX_FAMILY_CHARACTERS = 200

_GIT_SUBCOMMANDS = """
    diff log add commit push pull fetch checkout status rebase merge stash show branch reset tag
    cherry-pick rev-parse rev-list hash-object update-index write-tree commit-tree update-ref
"""
_UV_VALUE_OPTIONS = """
    -p -w -f -i -P --python --with --with-editable --with-requirements --project --directory
    --package --extra --group --only-group --no-group --env-file --index --index-url
    --extra-index-url --default-index --cache-dir --config-file --color
"""
# The second words that make a family of their own.
SUBCOMMANDS = {
    "python": {"-m"},
    "python3": {"-m"},
    "uv": {"run", "tool", "add", "sync"},
    "git": set(_GIT_SUBCOMMANDS.split()),
}
# Programs that print files, and their options that take the next word as a value.
READERS = {
    "cat": set(),
    "head": {"-n", "-c", "--lines", "--bytes"},
    "tail": {"-n", "-c", "-b", "-s", "--lines", "--bytes", "--pid"},
    "nl": {"-b", "-d", "-f", "-h", "-i", "-l", "-n", "-s", "-v", "-w"},
    "sed": {"-e", "-f", "-l", "-ne", "-nf", "-Ene", "-nEe", "--expression", "--file"},
}
# Programs that run the command in their arguments, and their options that take a value.
WRAPPERS = {
    "command": set(),
    "env": {"-u", "-C"},
    "exec": {"-a"},
    "nice": {"-n"},
    "nohup": set(),
    "stdbuf": set(),
    "sudo": {"-u", "-g"},
    "time": {"-f", "-o"},
    "timeout": {"-k", "-s"},
    "xargs": {"-I", "-L", "-n", "-P", "-d"},
}
UV_VALUE_OPTIONS = set(_UV_VALUE_OPTIONS.split())
SHELLS = frozenset({"bash", "sh", "zsh", "dash"})
# Programs that run a script, besides the shells and Python, and their options that take a value.
INTERPRETERS = SHELLS | {"source", ".", "node", "ruby", "perl", "php", "tsx", "ts-node"}
INTERPRETER_VALUE_OPTIONS = {
    "-o",
    "-O",
    "-euo",
    "-eo",
    "-W",
    "-X",
    "-I",
    "-r",
    "--require",
    "--import",
}
# A program in one of these is built or installed. That it is absent now says nothing.
BUILT_FOLDERS = frozenset({".venv", "venv", ".tox", "node_modules", "target", "build", "dist"})
CHANGE_FOLDER = frozenset({"cd", "pushd", "popd"})

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_PYTHON = re.compile(r"python3?(?:\.\d+)?")
_SED_QUIET = re.compile(r"-[Ersuz]*n[Ersuz]*[ef]?|--quiet|--silent")
_SED_IN_PLACE = re.compile(r"-[Enrsuz]*i|--in-place")
_SED_SCRIPT_OPTION = re.compile(r"-[Enrsuz]*[ef]|--expression|--file")
# With one of these, the code is in the arguments or on standard input.
_NO_SCRIPT_OPTION = re.compile(r"-[a-zA-Z]{0,5}[cm]|-s?|--(?:eval|print|version|help|test)")
_INLINE_CODE_OPTION = re.compile(r"-[a-zA-Z]{0,5}[eEp]")  # Not for a shell, whose -e is another.
_OPENERS = r"\n;&|(){`!"
_RUNNERS = "|".join(map(re.escape, sorted({*INTERPRETERS, *WRAPPERS, *KEYWORDS, "uv"})))
# A command that is a path, runs another, or comes after an assignment.
_MAY_RUN_SCRIPT = re.compile(rf"[{_OPENERS}][ \t]*+(?:[^\s{_OPENERS}/=]*+[/=]|(?:{_RUNNERS})\s)")
_PATH = r"[\w./][\w./-]*+"
_LINES = r"(?:'\d+,\d+p'|\d+,\d+p)"
_FILTER = re.compile(rf"\| ?(?:(?:head|tail) -(?:n )?\d+|sed -n {_LINES})\Z")
_PLAIN_START = re.compile(rf"(?:cd {_PATH} && )*+({_PATH})(?: ++([\w./-]++(?![^\s;|&<>]))?|\Z)")
_PLAIN_READ = re.compile(rf"(?=(\w+))(?:cat|nl -ba|sed -n {_LINES}) (?!/dev/)({_PATH}) ?")


@dataclass(slots=True)
class Meaning:
    family: str = ""  # Empty if there is no command at all.
    runs_python3: bool = False
    runs_uv_python: bool = False
    # Absolute, starting with `~`, or relative to the call's directory.
    reads: tuple[str, ...] = ()
    # Whether success shows that every read worked, and whether failure shows that the read failed.
    reads_must_succeed: bool = False
    only_reads_one_file: bool = False
    scripts: tuple[str, ...] = ()  # That it runs. Written like `reads`.


def meaning_of(command: str) -> Meaning:
    return _meaning_of_idiom(command) or meaning_by_parsing(command)


def _meaning_of_idiom(command: str) -> Meaning | None:
    """Most commands read nothing, or one file in the usual way. That can be seen at a glance."""
    pipe = command.rfind("|")
    is_filtered = pipe > 0 and _FILTER.match(command, pipe) is not None
    start = command[:pipe] if is_filtered else command
    if not _may_read_or_run_python(start):
        plain = None if _MAY_RUN_SCRIPT.search(f";{start}") else _PLAIN_START.match(start)
        if plain and plain[1] != "cd" and plain[1] not in KEYWORDS:
            return Meaning(_family_name(plain[1], plain[2]))
    elif read := _PLAIN_READ.fullmatch(start):
        return Meaning(read[1], False, False, (read[2],), not is_filtered, not is_filtered)
    return None


def meaning_by_parsing(command: str) -> Meaning:
    steps = parse(command)
    meaning = Meaning(_family(steps))
    _follow(steps, "", meaning, MAX_NESTED_SCRIPTS)
    if meaning.reads and all(step.joint in ("", "&&") and not step.inner for step in steps):
        work = [step for step in steps if step.words[:1] != ["cd"]]
        meaning.reads_must_succeed = True
        meaning.only_reads_one_file = len(work) == len(meaning.reads) == 1
    return meaning


def _may_read_or_run_python(text: str) -> bool:
    # Several times faster than a regular expression.
    return (
        "sed" in text
        or "head" in text
        or "cat" in text
        or "tail" in text
        or "nl" in text
        or "python" in text
    )


def _family(steps: list[ShellStep]) -> str:
    for number, step in enumerate(steps, 1):
        words = _without_assignments(step.words)
        if not step.words and step.inner:
            return _family(step.inner)
        if not words or (words[0] == "cd" and number < len(steps) and steps[number].joint == "&&"):
            continue
        return _family_name(literal(words[0]) or words[0], words[1] if len(words) > 1 else None)
    return ""


def _family_name(program: str, argument: str | None) -> str:
    if program in SUBCOMMANDS and argument in SUBCOMMANDS[program]:
        return f"{program} {argument}"
    # A word that long is pasted data, and cutting it could keep a secret from being recognised.
    return program if len(program) <= MAX_FAMILY_CHARACTERS else ""


def _without_assignments(words: list[str]) -> list[str]:
    while words and "=" in words[0] and _ASSIGNMENT.match(words[0]):
        words = words[1:]
    return words


def _follow(
    steps: list[ShellStep], folder: str | None, meaning: Meaning, scripts_left: int
) -> None:
    """Go through one shell's steps. `folder` is None once a `cd` has led who knows where."""
    for step in steps:
        if step.inner:
            _follow(step.inner, folder, meaning, scripts_left)
        command, arguments = _command(step.words)
        program = _name(command)
        # The `%` of `xargs -I % cat %` only stands for a path.
        base = None if "xargs" in step.words else folder
        meaning.scripts += _script_paths(base, command, arguments)
        if program in READERS:
            for word in _files_printed(program, arguments):
                if (path := _resolve(base, word)) and not path.startswith("/dev/"):
                    meaning.reads += (path,)
        elif program in CHANGE_FOLDER:
            target = next(iter(_operands(arguments, set())), "~" if program == "cd" else "-")
            folder = _resolve(folder, target)
        elif program == "uv":
            meaning.runs_uv_python |= bool(_PYTHON.fullmatch(_name(_run_by_uv(arguments)[0])))
        elif program in SHELLS:
            if scripts_left and (script := _inline_script(arguments)):
                _follow(parse(script), base, meaning, scripts_left - 1)
        elif program.startswith("python3") and _PYTHON.fullmatch(program):
            meaning.runs_python3 = True


def _command(words: list[str]) -> tuple[str, list[str]]:
    """The word for the program that really runs, and its arguments."""
    while words := _without_assignments(words):
        name = _name(words[0])
        if name not in WRAPPERS or words[1:2] == ["-v"]:
            return words[0], words[1:]
        words = _after_options(words[1:], WRAPPERS[name])[name == "timeout" :]
    return "", []


def _name(command: str) -> str:
    return command.rpartition("/")[2].strip("'\"")


def _script_paths(folder: str | None, command: str, arguments: list[str]) -> tuple[str, ...]:
    paths = filter(None, (_resolve(folder, word) for word in _scripts(command, arguments)))
    return tuple(path for path in paths if BUILT_FOLDERS.isdisjoint(path.split("/")[:-1]))


def _scripts(command: str, arguments: list[str]) -> list[str]:
    """The word for the file that a command runs, if there is one."""
    program = _name(command)
    if program == "uv":
        if any(word.startswith(("--directory", "--package")) for word in arguments):
            return []  # It may run in another folder.
        command, arguments = _run_by_uv(arguments)
        if (program := _name(command)).endswith(".py"):
            return [command]
    if program not in INTERPRETERS and not _PYTHON.fullmatch(program):
        return [command] if "/" in command else []
    operands = _after_options(arguments, INTERPRETER_VALUE_OPTIONS)
    options = arguments[: len(arguments) - len(operands)]
    is_inline = any(map(_NO_SCRIPT_OPTION.fullmatch, options)) or (
        program not in SHELLS and any(map(_INLINE_CODE_OPTION.fullmatch, options))
    )
    # A bare word may be a subcommand, or a script that is found on PATH.
    return [] if is_inline else [word for word in operands[:1] if "/" in word or "." in word]


def _after_options(words: list[str], takes_value: set[str]) -> list[str]:
    position = 0
    while position < len(words) and words[position].startswith("-"):
        position += 2 if words[position] in takes_value else 1
    return words[position:]


def _operands(arguments: list[str], takes_value: set[str]) -> list[str]:
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            operands += words
        elif word in takes_value:
            next(words, None)
        elif word == "-" or not word.startswith(("-", "+")):
            operands.append(word)
    return operands


def _files_printed(program: str, arguments: list[str]) -> list[str]:
    files = _operands(arguments, READERS[program])
    if program != "sed" or not files:
        return files
    options = [word for word in arguments if word.startswith("-")]
    if options == ["-n"]:
        return files[1:]
    if not any(map(_SED_QUIET.fullmatch, options)) or any(map(_SED_IN_PLACE.match, options)):
        return []
    return files if any(map(_SED_SCRIPT_OPTION.match, options)) else files[1:]


def _resolve(folder: str | None, word: str) -> str | None:
    path = literal(word.removeprefix("<"))
    if not path or path == "-":
        return None
    if folder == "" or path.startswith(("/", "~")):
        return path
    return folder and posixpath.join(folder, path)


def _run_by_uv(arguments: list[str]) -> tuple[str, list[str]]:
    words = _after_options(arguments, UV_VALUE_OPTIONS)
    return _command(_after_options(words[1:], UV_VALUE_OPTIONS) if words[:1] == ["run"] else [])


def _inline_script(arguments: list[str]) -> str | None:
    match arguments:
        case ["-c" | "-lc" | "-ic" | "-ec", script, *_] | [_, "-c", script, *_]:
            return literal(script)
    return None
