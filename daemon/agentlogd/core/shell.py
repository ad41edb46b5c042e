"""Taking a shell command apart, without running any of it.

tree-sitter's Bash grammar does the parsing. It is too slow for a million commands, so one that is
no more than words, quotes, variables and `&&`, `||`, `|` or `;` is split by a regular expression.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# The grammar needs quadratic time for some nonsense, so only the start of a long command is read.
MAX_CHARACTERS = 8192
MAX_OPERATORS = 200
MAX_DEPTH = 250
# Added to a command that was cut off, so that its last word is not taken for a whole path.
CUT_MARK = "*"
JOINTS = frozenset({"&&", "||", "|", "|&", ";", "&", "\n"})
OPENING_KEYWORDS = frozenset({"if", "for", "select", "while", "until", "case"})
KEYWORDS = OPENING_KEYWORDS | {"then", "elif", "else", "fi", "do", "done", "esac", "function"}

_VARIABLE = r"\$(?:\w++|\?|\{\w++\})"
_WORD = rf"""(?:[\w./:=,@%+~*?^-]++|'[^']*+'|"(?:[^"\\$`]++|\\.|{_VARIABLE})*+"|{_VARIABLE})++"""
_TOKEN = re.compile(rf" *+(?:\d?>>?(?:&\d| *{_WORD})|({_WORD}|&&|\|\||\|(?!&)|[;\n])|(.))")
_HEREDOC = re.compile(
    r"""((?<!<)<<-? ?(['"]?)([A-Za-z_]\w*+)\2.*+\n?)(?:(?!\t*\3$).*+\n)*+(\t*\3$)?""", re.M
)
_WITHIN_LIMIT = re.compile(rf"(?:[^|&;()<>`{{\[\0]*+.?){{{MAX_OPERATORS}}}", re.S)
_NEEDS_SHELL = re.compile(r"""['"\\$`*?\[{(]""")
_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\$`]|\\.)*+)"|\\(.)|([^'"\\$`*?\[{(]+)|(.)""", re.S)
_ESCAPE_IN_QUOTES = re.compile(r'\\([$`"\\])')
_HOME_VARIABLE = re.compile(r'^("?)\$(?:HOME|\{HOME\})(?="?/|"?$)')

_PARSER = Parser(Language(tree_sitter_bash.language()))
_COMMANDS = frozenset({"command", "declaration_command", "unset_command"})
_ASSIGNMENTS = frozenset({"variable_assignment", "variable_assignments"})
_OWN_SHELLS = frozenset({"subshell", "command_substitution", "process_substitution"})
_OPENING_WORDS = OPENING_KEYWORDS | {"[", "[["}


@dataclass(slots=True)
class ShellStep:
    """One simple command. A subshell has no words, and a loop or test only its opening word."""

    # As written, with their quotes. A file on standard input is one word, `<file`.
    words: list[str]
    joint: str  # The operator before it.
    # What runs in a shell of its own: the subshell's body, or the substitutions in the words.
    inner: list["ShellStep"] | None = None


def parse(command: str) -> list[ShellStep]:
    """The steps in their written order. The caller must not change them."""
    if "<<" in command:
        command = _HEREDOC.sub(_without_body, command)
    if len(command) > MAX_CHARACTERS:
        command = command[:MAX_CHARACTERS] + CUT_MARK
    return split_plain(command) or parse_with_grammar(command)


def literal(word: str) -> str | None:
    """What a word stands for, or None if it takes a running shell to say. `$HOME` becomes `~`."""
    if not _NEEDS_SHELL.search(word):
        return word
    pieces = []
    for single, double, escaped, bare, other in _PIECE.findall(_HOME_VARIABLE.sub(r"\1~", word)):
        if other:
            return None
        pieces.append(single or escaped or bare or _ESCAPE_IN_QUOTES.sub(r"\1", double))
    return "".join(pieces)


def split_plain(command: str) -> list[ShellStep] | None:
    """The steps of a plain command; None for any other."""
    steps: list[ShellStep] = []
    words: list[str] = []
    joint = ""
    for token, unknown in _TOKEN.findall(command):
        if unknown:
            return None
        if token in JOINTS:
            if words:
                words, joint = [], ";" if token == "\n" else token
        elif words:
            if token:
                words.append(token)
        elif token in KEYWORDS:
            return None
        elif token:
            steps.append(ShellStep(words := [token], joint))
    return steps


@lru_cache(maxsize=2048)
def parse_with_grammar(command: str) -> list[ShellStep]:
    if len(command) > MAX_OPERATORS and (start := _WITHIN_LIMIT.match(command)):
        command = command if start.end() == len(command) else start[0] + CUT_MARK
    source = command.encode(errors="replace")
    return _StepCollector(source).through(_PARSER.parse(source).root_node, 0)


def _without_body(heredoc: re.Match[str]) -> str:
    """A heredoc's text is data. Without it, most commands are short and have been seen before."""
    return heredoc[1] + heredoc[4] if heredoc[4] else heredoc[0]


class _StepCollector:
    """Collects the steps of one shell."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._steps: list[ShellStep] = []
        self._joint = ""

    def through(self, node: Node, depth: int) -> list[ShellStep]:
        if depth > MAX_DEPTH:
            return self._steps
        for child in node.children:
            kind = child.type
            if kind in _COMMANDS:
                self._add_command(child, depth)
            elif kind in JOINTS:
                self._joint = kind
            elif kind in _OWN_SHELLS:
                self._add([], _StepCollector(self._source).through(child, depth + 1))
            elif kind in _ASSIGNMENTS:
                self._add([self._text(child)], self._substitutions(child, depth))
            elif kind in _OPENING_WORDS:
                self._add([kind], None)
            elif kind == "file_redirect":
                if self._steps and self._steps[-1].words:
                    self._steps[-1].words += self._redirected_words(child)
            elif kind != "function_definition" and child.child_count:
                self.through(child, depth + 1)
        return self._steps

    def _add_command(self, node: Node, depth: int) -> None:
        words = [self._text(child) for child in node.children if "redirect" not in child.type]
        self._add(words, self._substitutions(node, depth))

    def _add(self, words: list[str], inner: list[ShellStep] | None) -> None:
        self._steps.append(ShellStep(words, self._joint, inner))
        self._joint = ";"  # The tree has no node for the end of a line.

    def _substitutions(self, node: Node, depth: int) -> list[ShellStep] | None:
        text = self._source[node.start_byte : node.end_byte]
        if b"(" not in text and b"`" not in text:
            return None
        return _StepCollector(self._source).through(node, depth + 1) or None

    def _redirected_words(self, node: Node) -> list[str]:
        """The grammar hangs any arguments that follow a redirection on to it."""
        words = [self._text(child) for child in node.children_by_field_name("destination")]
        is_input = words and node.children[0].type == "<"
        return [f"<{words[0]}", *words[1:]] if is_input else words[1:]

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")
