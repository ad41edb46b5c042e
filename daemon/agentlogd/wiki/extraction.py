"""What can be said of a session without a model: its turns, files and failures."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentlogd.core import projects
from agentlogd.core.text import one_line
from agentlogd.history import CallStep, MessageStep, Step
from agentlogd.wiki.manifest import Entry, Failure, Outcome
from agentlogd.wiki.topics import Conversation, Topic, digest_steps

# A project's page adds up this much of each session.
MAX_CHANGES = 50
MAX_FAILURES = 10
MAX_TITLE_CHARACTERS = 120
MAX_ERROR_CHARACTERS = 140
MAX_PATH_CHARACTERS = 200

# A program and its subcommand, after any `cd folder &&` or `NAME=value`.
_PROGRAM = re.compile(r"\s*(?:cd \S+ *(?:&&|;) *|\w+=\S* +)*(\S+(?: (?:-m )?[a-z][a-z-]*(?!\S))?)")
_PREAMBLE = re.compile(r"(?:exit code|process exited|command exited|wall time|output:$)", re.I)
_TROUBLE = re.compile(r"error|exception|fatal|fail|panic|denied|not found|no such", re.I)
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")


@dataclass
class Turn:
    """A request, and what the agent did until the next one."""

    ts: str
    request: str = ""
    calls: list[CallStep] = field(default_factory=list)
    answer: str = ""  # Empty if the agent said nothing after its last call.


@dataclass
class Extract:
    turns: list[Turn]
    subagents: list[list[Turn]]
    changes: Counter[str]
    failures: list[Failure]
    untitled: str


def extract(topic: Topic, conversations: list[Conversation]) -> Extract:
    (main, steps), *others = conversations
    own = [step for step in steps if not step.subagent] or steps
    delegated = [step for step in steps if step.subagent] if len(own) < len(steps) else []
    # Sub-agents that share their parent's id can be told apart only by their requests.
    subagents = [[turn] for turn in _turns(delegated)]
    subagents += [_turns(steps) for _, steps in others if steps]
    root = _project_folder(main.cwd, topic.project)
    calls = [
        (s.cwd, step) for s, steps in conversations for step in steps if type(step) is CallStep
    ]
    changes = Counter(
        _short_path(path, cwd, root)
        for cwd, call in calls
        if call.tool in ("Write", "Edit") and call.tool_status not in ("error", "cancelled")
        for path in call.files
    )
    sums = tally(_failure(call) for _, call in calls if call.tool_status == "error")
    failures = [failure for failure, _ in sums]
    return Extract(_turns(own), subagents, changes, failures, digest_steps(conversations))


def make_entry(topic: Topic, found: Extract, title: str, outcome: Outcome | None) -> Entry:
    in_project = [(path, n) for path, n in ranked(found.changes) if not path.startswith("/")]
    return Entry(
        provider=topic.main.provider,
        session_id=topic.main.session_id,
        content=topic.content,
        untitled=found.untitled,
        steps=topic.steps,
        calls=sum(session.calls for session in topic.sessions),
        failed_calls=sum(session.failures for session in topic.sessions),
        started_at=topic.main.started_at,
        ended_at=topic.ended_at,
        hosts=topic.hosts,
        project=topic.project,
        title=one_line(title, MAX_TITLE_CHARACTERS) or "Untitled session",
        outcome=outcome,
        changes=dict(in_project[:MAX_CHANGES]),
        failures=found.failures[:MAX_FAILURES],
    )


def ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def tally(failures: Iterable[Failure]) -> list[tuple[Failure, int]]:
    """Add up those that differ only in numbers. Gives each sum, and how many went into it."""
    alike: dict[tuple[str, str], list[Failure]] = {}
    for failure in failures:
        alike.setdefault((failure.call, _NUMBER.sub("0", failure.error)), []).append(failure)
    sums = [
        (Failure(group[-1].call, group[-1].error, sum(each.times for each in group)), len(group))
        for group in alike.values()
    ]
    return sorted(sums, key=lambda item: (-item[1], -item[0].times, item[0].call, item[0].error))


def _turns(steps: list[Step]) -> list[Turn]:
    turns: list[Turn] = []
    for step in steps:
        is_request = isinstance(step, MessageStep) and step.role == "user"
        if is_request or not turns:
            turns.append(Turn(step.ts))
        turn = turns[-1]
        if isinstance(step, CallStep):
            turn.calls.append(step)
            turn.answer = ""
        elif is_request:
            turn.request = step.text
        else:
            turn.answer = step.text
    return turns


def _failure(call: CallStep) -> Failure:
    program = _PROGRAM.match(call.cmd or "") if call.tool == "Bash" else None
    lines = [line.strip() for line in (call.error or "").split("\n")]
    lines = [line for line in lines if line and not _PREAMBLE.match(line)]
    bare = f"exit code {call.exit_code}" if call.exit_code else ""
    error = next(filter(_TROUBLE.search, lines), lines[-1] if lines else bare)
    what = program[1] if program else call.tool
    return Failure(one_line(what, MAX_ERROR_CHARACTERS), one_line(error, MAX_ERROR_CHARACTERS), 1)


def _project_folder(cwd: str | None, project: str) -> str | None:
    """By names alone, since the folder may be another host's."""
    named = (f for f in projects.lineage(cwd or "") if projects.folder_name(f) == project)
    return next(named, cwd)


def _short_path(path: str, cwd: str | None, root: str | None) -> str:
    """Relative to the project, so that it is one file in every checkout."""
    path = posixpath.normpath(posixpath.join(cwd or "", path))
    return one_line(path.removeprefix(f"{root}/") if root else path, MAX_PATH_CHARACTERS)
