"""What can be said of a session without a model: its turns, findings, files and failures."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, cast, get_args

from agentlogd.core import projects
from agentlogd.core.causes import MAX_CAUSE_CHARACTERS, cause_line, cause_of
from agentlogd.core.text import one_line
from agentlogd.history import CallStep, MessageStep, Step
from agentlogd.wiki.manifest import LAYOUT, FailureCount, PageEntry, PageSummary, RequestOutcome
from agentlogd.wiki.topics import Conversation, Topic, digest_steps

Sequel = Literal["failed again", "passed", "not run again"]

# A project's page adds up this much of each session.
MAX_CHANGES = 50
MAX_FAILURES = 10
MAX_TITLE_CHARACTERS = 120
MAX_PATH_CHARACTERS = 200
MAX_FINDINGS = 3
SHORTEST_FINDING = 30
SHORTEST_REMARK_ON_A_FAILURE = 80
SEARCHED_CHARACTERS = 4000

# A program and its subcommand, after any `cd folder &&` or `NAME=value`.
_PROGRAM = re.compile(r"\s*(?:cd \S+ *(?:&&|;) *|\w+=\S* +)*(\S+(?: (?:-m )?[a-z][a-z-]*(?!\S))?)")
_CHECK = re.compile(
    r"(?:\S*/)?(?:python[\d.]* -m |npx )?"
    r"(?:pytest|unittest|tox|jest|vitest|rspec|make|mypy|tsc|ruff|eslint)\b"
    r"|(?:\S*/)?(?:npm|pnpm|yarn|bun|cargo|go|dotnet|mvn|gradlew?) (?:test|build|check|lint)$"
)
# The exit code of `pytest | tail` or `make; ls` is not the check's.
_HIDES_EXIT_CODE = re.compile(r"[|;\n]")
_EXPLAINS = re.compile(
    r"\b(?:because|cause[ds]?|culprit|due to|turns out|found (?:it|the|that)|that explains"
    r"|(?:is|'s) why|(?:problem|issue|bug|reason|failure|error) (?:is|was|comes|lies))\b",
    re.I,
)
_ANNOUNCES = re.compile(r"\W*(?:(?:now|next|first|ok),? )?(?:let me|let's|i'll|i will)\b", re.I)


@dataclass
class Turn:
    """A request, and what the agent did until the next one."""

    ts: str
    request: str = ""
    calls: list[CallStep] = field(default_factory=list)
    answer: str = ""  # Empty if the agent said nothing after its last call.


@dataclass
class Lines:
    """What some edits came to."""

    edits: int = 0
    counted: int = 0  # Those whose lines are known.
    added: int = 0
    removed: int = 0

    def count(self, call: CallStep, *, with_lines: bool = True) -> None:
        self.edits += 1
        if with_lines and (call.lines_added, call.lines_removed) != (None, None):
            self.counted += 1
            self.added += call.lines_added or 0
            self.removed += call.lines_removed or 0


@dataclass
class FailedCall:
    call: CallStep
    sequel: Sequel  # How the last run of the very same call ended.
    # A later run of the same test runner or build tool with other arguments, which passed.
    variant: str | None = None


@dataclass
class Failure:
    """All that failed for one cause."""

    cause: str  # Without paths and numbers. Empty if the output names none.
    wording: str  # With them, if they were the same each time.
    times: int
    calls: list[FailedCall]  # Each call once.

    @property
    def rank(self) -> tuple[int, int]:
        return min(get_args(Sequel).index(each.sequel) for each in self.calls), -self.times


@dataclass
class LastCheck:
    """The last run of a test, a build or a linter."""

    call: CallStep
    is_outdated: bool  # Files were edited after it.


@dataclass
class TopicExtract:
    turns: list[Turn]
    reporting: Turn  # The one whose answer tells how the work ended.
    findings: list[str]
    subagents: list[list[Turn]]
    changes: dict[str, Lines]  # The most edited file first.
    all_changes: Lines
    failures: list[Failure]
    last_check: LastCheck | None
    branches: list[str]
    stopped: Counter[str]  # Cancelled calls, by reason.
    folder: str | None  # The project's.
    untitled: str


def extract(topic: Topic, conversations: list[Conversation]) -> TopicExtract:
    (main, steps), *others = conversations
    own = [step for step in steps if not step.subagent] or steps
    delegated = [step for step in steps if step.subagent] if len(own) < len(steps) else []
    # Sub-agents that share their parent's id can be told apart only by their requests.
    subagents = [[turn] for turn in _turns(delegated)]
    subagents += [_turns(steps) for _, steps in others if steps]
    folder = _project_folder(main.cwd, topic.project)
    placed = [
        (s.cwd, step) for s, steps in conversations for step in steps if type(step) is CallStep
    ]
    if others:
        placed.sort(key=lambda item: item[1].ts)
    calls = [call for _, call in placed]
    changes: dict[str, Lines] = defaultdict(Lines)
    all_changes = Lines()
    for cwd, call in placed:
        if _is_change(call) and call.files:
            all_changes.count(call)
            for path in call.files:
                # A patch of several files has one figure for them all.
                changes[short_path(path, cwd, folder)].count(call, with_lines=len(call.files) == 1)
    turns = _turns(own)
    reporting = _reporting_turn(turns)
    return TopicExtract(
        turns=turns,
        reporting=reporting,
        findings=_findings(own, besides=reporting.answer),
        subagents=subagents,
        changes=dict(sorted(changes.items(), key=lambda item: (-item[1].edits, item[0]))),
        all_changes=all_changes,
        failures=_failures(calls),
        last_check=_last_check(calls),
        branches=[*dict.fromkeys(call.branch for call in calls if call.branch)],
        stopped=Counter(c.reason or "cancelled" for c in calls if c.tool_status == "cancelled"),
        folder=folder,
        untitled=digest_steps(conversations),
    )


def make_entry(
    topic: Topic,
    found: TopicExtract,
    title: str,
    outcome: RequestOutcome | None,
    summary: PageSummary | None = None,
) -> PageEntry:
    in_project = [item for item in found.changes.items() if not item[0].startswith("/")]
    del in_project[MAX_CHANGES:]
    return PageEntry(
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
        changes={path: lines.edits for path, lines in in_project},
        failures=[
            FailureCount(_program(each.calls[-1].call), each.cause, each.times)
            for each in found.failures
            if each.cause
        ][:MAX_FAILURES],
        lines={path: (n.counted, n.added, n.removed) for path, n in in_project if n.counted},
        summary=summary,
        layout=LAYOUT,
    )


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


def _reporting_turn(turns: list[Turn]) -> Turn:
    """The last that changed a file or met a failure, and not the thanks or the commit after it."""
    working = [turn for turn in turns if turn.calls]
    eventful = [
        turn
        for turn in working
        if any(_is_change(call) or call.tool_status == "error" for call in turn.calls)
    ]
    if not working:
        return max(turns, key=lambda turn: len(turn.answer))
    last = (eventful or working)[-1]
    # Work that was interrupted is often reported on in the next turn.
    return next((t for t in working[working.index(last) :] if t.answer), last)


def _findings(steps: list[Step], besides: str) -> list[str]:
    """The agent's messages that most likely name a cause, in order."""
    best = sorted(item for item in _scored_messages(steps) if item[2] != besides)[-MAX_FINDINGS:]
    return [*dict.fromkeys(text for _, _, text in sorted(best, key=lambda item: item[1]))]


def _scored_messages(steps: list[Step]) -> Iterator[tuple[int, int, str]]:
    """By their words and, in any language, by their place: after a failure, or before a fix."""
    starts = [place for place, step in enumerate(steps) if isinstance(step, MessageStep)]
    has_failed = has_looked = has_edited = False
    for place, end in pairwise([*starts, len(steps)]):
        message = cast(MessageStep, steps[place])
        calls = cast(list[CallStep], steps[place + 1 : end])
        text, edits = message.text[:SEARCHED_CHARACTERS], any(map(_is_change, calls))
        is_announcement = _ANNOUNCES.match(text) and ". " not in text and "\n" not in text
        if message.role != "assistant":
            has_failed = has_looked = has_edited = False
        elif len(text) >= SHORTEST_FINDING and not is_announcement:
            leads_to_fix = edits and (has_failed or (has_looked and not has_edited))
            weighs_failure = has_failed and len(text) >= SHORTEST_REMARK_ON_A_FAILURE
            if score := 2 * bool(_EXPLAINS.search(text)) + leads_to_fix + weighs_failure:
                yield score, place, message.text
        for call in calls:
            has_failed = call.tool_status == "error" or (has_failed and not _is_change(call))
        has_looked, has_edited = has_looked or bool(calls), has_edited or edits


def _has_result(call: CallStep) -> bool:
    """A call in the background has only been started, so it proves nothing."""
    return call.tool_status == "error" or (call.tool_status == "success" and not call.background)


def _is_check(call: CallStep) -> bool:
    return bool(call.cmd and _CHECK.match(_program(call)))


def _is_sure_pass(call: CallStep) -> bool:
    return call.tool_status == "success" and not _HIDES_EXIT_CODE.search((call.cmd or "").strip())


def _last_check(calls: list[CallStep]) -> LastCheck | None:
    for place, call in reversed([*enumerate(calls)]):
        if _has_result(call) and _is_check(call):
            is_known = call.tool_status == "error" or _is_sure_pass(call)
            return LastCheck(call, any(map(_is_change, calls[place + 1 :]))) if is_known else None
    return None


def _failures(calls: list[CallStep]) -> list[Failure]:
    """What was tried again comes first, since it mattered, and then the most frequent."""
    ended = [(place, call) for place, call in enumerate(calls) if _has_result(call)]
    last_run = {_identity(call): (place, call) for place, call in ended}
    last_of_program = {_program(call): call for _, call in ended if call.cmd}

    def with_sequel(first_place: int, call: CallStep) -> FailedCall:
        place, last = last_run[_identity(call)]
        if last.tool_status == "success":
            return FailedCall(call, "passed")
        failed = FailedCall(call, "failed again" if place > first_place else "not run again")
        if _is_check(call):
            variant = last_of_program[_program(call)]
            failed.variant = variant.cmd if _is_sure_pass(variant) else None
        return failed

    alike: dict[str, list[tuple[int, CallStep]]] = defaultdict(list)
    for place, call in ended:
        if call.tool_status == "error":
            alike[cause_of(call.error or "")].append((place, call))
    failures = []
    for cause, group in alike.items():
        first_runs: dict[tuple[str, str], tuple[int, CallStep]] = {}
        for place, call in group:
            first_runs.setdefault(_identity(call), (place, call))
        wordings = {cause_line(call.error or "") for _, call in group}
        wording = wordings.pop() if len(wordings) == 1 else cause
        each_once = [with_sequel(*run) for run in first_runs.values()]
        failures.append(Failure(cause, wording, len(group), each_once))
    return sorted(failures, key=lambda failure: failure.rank)


def _identity(call: CallStep) -> tuple[str, str]:
    return call.tool, " ".join(call.subject.split())


def _program(call: CallStep) -> str:
    program = _PROGRAM.match(call.cmd or "") if call.tool == "Bash" else None
    return one_line(program[1] if program else call.tool, MAX_CAUSE_CHARACTERS)


def _is_change(call: CallStep) -> bool:
    return call.tool in ("Write", "Edit") and call.tool_status not in ("error", "cancelled")


def _project_folder(cwd: str | None, project: str) -> str | None:
    """By names alone, since the folder may be another host's."""
    named = (f for f in projects.lineage(cwd or "") if projects.folder_name(f) == project)
    return next(named, cwd)


def short_path(path: str, cwd: str | None, folder: str | None) -> str:
    """Relative to the project's folder, so that it is one file in every checkout."""
    path = posixpath.normpath(posixpath.join(cwd or "", path))
    return one_line(path.removeprefix(f"{folder}/") if folder else path, MAX_PATH_CHARACTERS)
