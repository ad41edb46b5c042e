"""Planning the repairs that the user picked, and making them for as long as the invariant holds."""

import json
import shutil
import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Literal

import msgspec
from msgspec import Struct

from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.units import format_time
from agentlogd.privacy.verdict import load_privacy
from agentlogd.review import ox
from agentlogd.review.ledger import (
    FAILURE_PREFIXES,
    TRANSCRIPT,
    OxProject,
    OxSession,
    Raw,
    ledgers_of,
    local_recordings,
    read_entries,
    read_raw,
    read_session,
    session_folders,
)
from agentlogd.review.problems import FailureMode, Invariant, Problem, StepFailedError
from agentlogd.review.scoring import (
    LONG_SESSION_ENTRIES,
    Bucket,
    RepairHistory,
    Review,
    Score,
    is_generic,
    is_short,
    is_statistics,
    score,
    visible_problems,
)
from agentlogd.summarizer import (
    Summarizer,
    SummarizerError,
    SummarizerMissingError,
    SummarizerTimeoutError,
    load_summarizer,
)
from agentlogd_exporters.agent import UnreadableError

MAX_DETAIL_LENGTH = 400
WEBSITE_NOTE = "ox's website can show the old summaries for another 30 minutes"


class Action(StrEnum):
    REMOVE = "remove"
    REPAIR = "repair"
    REGENERATE = "regenerate"
    SKIP = "skip"


ACTIONS = {
    Bucket.REMOVAL: Action.REMOVE,
    Bucket.META_REPAIR: Action.REPAIR,
    Bucket.POOR_SUMMARY: Action.REGENERATE,
    Bucket.POOR_TITLE: Action.REGENERATE,
}


class RepairStep(Struct):
    scored: Score
    action: Action
    why: str


def pick(review: Review, names: list[str], bucket: Bucket | None, top: int | None) -> list[Score]:
    """The sessions named, or those of a bucket. Only its bucket picks one for removal."""
    if names:
        return [_named(review, name, bucket) for name in dict.fromkeys(names)]
    buckets = [bucket] if bucket else [each for each in ACTIONS if each is not Bucket.REMOVAL]
    picked = [scored for scored in review.scores if scored.bucket in buckets]
    return sorted(picked, key=lambda scored: -scored.session.entries)[:top] if top else picked


def _named(review: Review, name: str, bucket: Bucket | None) -> Score:
    scored = next((each for each in review.scores if each.session.name == name), None)
    if scored is None:
        problem = f"{review.ledger.path} has no session named {name}"
        raise UsageError(problem, "Give whole names, as `agentlogd review` prints them.")
    if bucket and scored.bucket is not bucket:
        problem = f"{name} is in the bucket {scored.bucket}, not in {bucket}"
        raise UsageError(problem, "Leave it out. Nothing was done.")
    # A command that regenerated yesterday must not remove today, after a 404 moved the session.
    if not bucket and scored.bucket is Bucket.REMOVAL:
        problem = f"{name} can only be removed ({scored.reasons}), so nothing was done"
        raise UsageError(problem, "Leave it out, or remove it with `--bucket removal NAME`.")
    return scored


def plan_step(project: OxProject, scored: Score) -> RepairStep:
    # A healthy session can only be picked by name, by someone who finds its title wrong.
    action = ACTIONS.get(scored.bucket, Action.REGENERATE)
    if scored.bucket is Bucket.DRAFT:
        return RepairStep(scored, Action.SKIP, "it is a draft, still being recorded")
    if scored.bucket is Bucket.UNREADABLE:
        return RepairStep(scored, Action.SKIP, "its meta.json cannot be read")
    if scored.session.name.startswith("-"):
        return RepairStep(scored, Action.SKIP, "ox would take its name for an option")
    if action is Action.REMOVE and (danger := _danger_of_removing(project, scored)):
        return RepairStep(scored, Action.SKIP, danger)
    return RepairStep(scored, action, scored.reasons or "picked by name")


def _danger_of_removing(project: OxProject, scored: Score) -> str | None:
    """ox removes every session whose name contains the one given, here and in the ledger."""
    name = scored.session.name
    shared = [folder for ledger in ledgers_of(project) for folder in session_folders(ledger.path)]
    for folder in [*shared, *local_recordings(project)]:
        if folder.name != name and name.casefold() in folder.name.casefold():
            return f"its name is part of {folder.name}, which ox would remove too"
        if folder.name != name:
            continue
        if (folder / ".recording.json").exists():
            return "it is still being recorded on this machine"
        if "R4" in scored.rules and read_raw(folder)[0] is Raw.CONTENT:
            return f"ox would remove {folder} too, which may be the last copy of its transcript"
    return None


class StepResult(Struct):
    session: str
    action: Action
    why: str
    status: str = "not_started"  # Or "done", or "failed".
    bucket: Bucket | None = None  # Afterwards.
    bytes_in: int | None = None
    bytes_out: int | None = None
    chunks: int | None = None


class RepairOutcome(Struct):
    results: list[StepResult]
    problems: list[Problem] = []
    notes: list[Problem] = []  # Worth knowing, but no step failed for them.
    stopped: bool = False
    raw_not_pointer_before: int = 0
    raw_not_pointer_after: int = 0


class _StopError(Exception):
    """No further step may run."""


class RepairRun:
    def __init__(
        self, config: Config, project: OxProject, review: Review, steps: list[RepairStep]
    ) -> None:
        """Checks all that can be known before the user is asked, and changes nothing."""
        privacy = load_privacy(config)
        self._project = project
        self._steps = steps
        self._redact = privacy.redact
        self._history = RepairHistory.load()
        self._invariant = Invariant(review.ledger.path)
        self._pushed: list[tuple[OxSession, StepResult]] = []
        self._is_excluded = privacy.excludes_folder(str(project.folder))
        self._summarizer = None if self._is_excluded else load_summarizer(config)
        breaches = self._invariant.check()
        count = self._invariant.raw_not_pointer
        self.outcome = RepairOutcome(
            [StepResult(step.scored.session.name, step.action, step.why) for step in steps],
            breaches,
            [problem for problem in review.problems if problem.mode is FailureMode.EMPTY_STUB],
            bool(breaches),
            count,
            count,
        )

    def require_tools(self) -> None:
        if not shutil.which("ox"):
            raise AgentlogdError("ox was not found, so nothing was done", "Add it to PATH.")
        if self._summarizer or all(step.action is not Action.REGENERATE for step in self._steps):
            return
        if self._is_excluded:
            problem = f"{self._project.folder} is excluded, so no summarizer may see its sessions"
            raise UsageError(problem, "Take it out of exclude_projects to regenerate them.")
        next_step = 'Set preset = "claude", or a command, under [summarizer] in the config.'
        raise UsageError("regenerating needs a summarizer, and none is configured", next_step)

    def run(self, report: Callable[[StepResult], None]) -> None:
        """Fills in `outcome`, and calls `report` after each step."""
        # Another batch may have ended while the user was asked.
        self._history = RepairHistory.load()
        try:
            self._guard()
            for step, result in zip(self._steps, self.outcome.results, strict=True):
                try:
                    self._attempt(step, result)
                finally:
                    report(result)
                self._guard()
        except _StopError:
            self.outcome.stopped = True
        self.outcome.raw_not_pointer_after = self._invariant.raw_not_pointer
        self._look_again()

    def _guard(self) -> None:
        if breaches := self._invariant.check():
            self.outcome.problems += breaches
            raise _StopError

    def _attempt(self, step: RepairStep, result: StepResult) -> None:
        result.status = "failed"
        try:
            self._act(self._still_planned(step), step.action, result)
            result.status = "done"
        except StepFailedError as error:
            self._fail(result, error.mode, error.detail, error.next_step)
        except SummarizerError as error:
            hangs = isinstance(error, SummarizerTimeoutError)
            mode = FailureMode.SUMMARIZER_HANGS if hangs else FailureMode.SUMMARIZER_FAILED
            self._fail(result, mode, error.problem, error.next_step)
            if isinstance(error, SummarizerMissingError):
                raise _StopError from None

    def _fail(self, result: StepResult, mode: FailureMode, detail: str, next_step: str) -> None:
        detail = self._redact(detail, MAX_DETAIL_LENGTH)
        self.outcome.problems.append(Problem(mode, result.session, detail, next_step))

    def _still_planned(self, step: RepairStep) -> OxSession:
        """The session as it is now. ox pulls the team's changes while a batch runs."""
        session = read_session(step.scored.session.folder)
        now = plan_step(self._project, score(session, self._history))
        for plan in (step, now):
            if plan.action is Action.SKIP:
                raise StepFailedError(FailureMode.REFUSED, plan.why)
        if (now.action, now.scored.bucket) != (step.action, step.scored.bucket):
            raise StepFailedError(FailureMode.REFUSED, "it has changed since the plan was made")
        return session

    def _act(self, session: OxSession, action: Action, result: StepResult) -> None:
        if action is Action.REMOVE:
            ox.remove(self._project.folder, session)
            return
        try:
            if self._summarizer:
                self._regenerate(self._summarizer, session, result)
        except StepFailedError as error:
            # With an empty manifest ox downloads nothing, and that is what has to be said.
            if not (action is Action.REPAIR and error.mode is FailureMode.NO_TRANSCRIPT):
                raise
        session = read_session(session.folder)
        result.bucket = score(session, self._history).bucket
        if result.bucket is Bucket.META_REPAIR:
            raise StepFailedError(FailureMode.MANIFEST_EMPTY, _manifest_hint(session))

    def _regenerate(self, summarizer: Summarizer, session: OxSession, result: StepResult) -> None:
        self._fetch(session)
        try:
            check = partial(objection, session.entries)
            entries = read_entries(session.cache_file)
            summary = summarizer.summarize(entries, INSTRUCTIONS, NewSummary, check)
        except (OSError, UnreadableError) as error:
            raise StepFailedError(
                FailureMode.NO_TRANSCRIPT, f"it could not be read: {error}"
            ) from None
        result.bytes_in, result.bytes_out = summary.bytes_in, summary.bytes_out
        result.chunks = summary.chunks
        self._guard()  # Minutes may have passed.
        ox.push_summary(self._project.folder, session, in_ox_shapes(summary.reply))
        self._pushed.append((session, result))
        self._history.pushed[session.name] = format_time(time.time())
        self._history.save()

    def _fetch(self, session: OxSession) -> None:
        """See to it that the cache holds the whole transcript."""
        failure = None
        try:
            ox.download(self._project.folder, session)
        except StepFailedError as error:
            failure = error
        self._guard()  # An old ox downloads over the pointer.
        if session.cache_is_intact():
            if failure:
                detail = self._redact(failure.detail, MAX_DETAIL_LENGTH)
                note = Problem(failure.mode, session.name, detail, "The cached copy was used.")
                self.outcome.notes.append(note)
            return
        if failure:
            if failure.mode is FailureMode.PHANTOM_OID and (lost := session.transcript_object):
                self._history.phantoms[session.name] = lost.sha256
                self._history.save()
            raise failure
        if session.is_cached:
            detail = f"{session.cache_file} is not the transcript that the ledger names"
            raise StepFailedError(FailureMode.CACHE_MISMATCH, detail)
        raise StepFailedError(FailureMode.NO_TRANSCRIPT, "ox downloaded no transcript")

    def _look_again(self) -> None:
        """ox's daemon may have finalised a session over the summary that was just pushed."""
        for session, result in self._pushed:
            for problem in visible_problems(read_session(session.folder), self._history):
                if problem.mode is FailureMode.DAEMON_OVERWRITE:
                    self.outcome.problems.append(problem)
                    result.status = "failed"
        if self._pushed:
            self.outcome.notes.append(Problem(FailureMode.STALE_WEBSITE, None, WEBSITE_NOTE))


def _manifest_hint(session: OxSession) -> str:
    if session.pointer is None:
        return "the manifest is still empty, and no pointer has survived"
    entry = {"oid": f"sha256:{session.pointer.sha256}", "size": session.pointer.size}
    return f"the manifest is still empty; by its pointer it is {json.dumps({TRANSCRIPT: entry})}"


# A new `summary.json`: what the summarizer is asked for, and what ox will accept.

MAX_TITLE_BYTES = 200
MIN_SUMMARY_BYTES = 20
# A session of more entries than this needs a longer summary, and several actions.
SHORT_SESSION_ENTRIES = 20
MIN_FULL_SUMMARY_BYTES = 80
MIN_KEY_ACTIONS = 3

# ox takes these for the chatter of a model that failed, wherever in the text they stand.
NOT_IN_A_TITLE = (
    "approve",
    "permission",
    "could you",
    "i need to",
    "let me",
    "unfortunately",
    "i apologize",
)
NOT_IN_A_SUMMARY = (
    "approve the write",
    "file write permissions",
    "could you please grant",
    "grant write access",
    "permission to write",
    "</function_results>",
    "<function_calls>",
    "<invoke",
    "<parameter",
    "tool_use",
    "mcp__",
    "i cannot write to",
    "i need to save the summary",
    "ox-summary.json",
    "push-summary",
    "let me summarize",
    "here is the summary json",
    "i'll generate the summary",
    "i'll create the summary",
    "let me read the session",
    "let me analyze the session",
)

INSTRUCTIONS = f"""\
Summarise the session for the colleagues of the person who ran it.
- title: 5 to 10 words that say what was done, with none of: {", ".join(NOT_IN_A_TITLE)}.
- summary: one paragraph on why the work was done, how, and with what result. Name no tools.
- key_actions: the steps that mattered, at least three if there were as many.
- aha_moments: the turning points, each with the seq of its entry.
- diagrams: Mermaid diagrams of what was built or found.
- sageox_insights: decisions, conventions, traps and open work that the team should know of.
Leave a list empty only if the session offers nothing for it."""


class AhaMoment(Struct):
    seq: int
    role: Literal["user", "assistant"]
    type: Literal["question", "insight", "decision", "breakthrough", "synthesis"]
    highlight: str
    why: str = ""


class Diagram(Struct):
    mermaid: str


class Insight(Struct):
    insight: str
    seq: int | None = None
    topic: str = ""
    impact: str = ""
    evidence_seq: int | None = None
    kind: str = ""


class NewSummary(Struct):
    title: str
    summary: str
    key_actions: list[str]
    outcome: Literal["success", "partial", "failed"]
    topics_found: list[str] = []
    chapter_titles: list[str] = []
    aha_moments: list[AhaMoment] = []
    diagrams: list[str | Diagram] = []
    sageox_insights: list[Insight] = []


def in_ox_shapes(new: NewSummary) -> dict[str, object]:
    """ox would silently blank a diagram that is an object, and drop `kind` and `evidence_seq`.

    There is no `quality_score`, since a low one makes ox discard the summary.
    """
    diagrams = [each if isinstance(each, str) else each.mermaid for each in new.diagrams]
    insights = [
        {
            "seq": each.seq or each.evidence_seq or 0,
            "topic": each.topic or each.kind,
            "insight": each.insight,
            "impact": each.impact,
        }
        for each in new.sageox_insights
    ]
    return msgspec.structs.asdict(new) | {
        "title": " ".join(new.title.split()),
        "diagrams": [*filter(str.strip, diagrams)],
        "sageox_insights": insights,
    }


def objection(entries: int, new: NewSummary) -> str | None:
    """Why ox would refuse this summary of a session of so many entries, or review fault it."""
    title, text = " ".join(new.title.split()), new.summary.strip()
    is_full = entries > SHORT_SESSION_ENTRIES
    min_bytes = MIN_FULL_SUMMARY_BYTES if is_full else MIN_SUMMARY_BYTES
    min_actions = MIN_KEY_ACTIONS if is_full else 1
    actions = [*filter(str.strip, new.key_actions)]
    faults = {
        "the title must have 5 to 10 words": is_short(title) or _size(title) > MAX_TITLE_BYTES,
        "the title must say what was done": is_generic(title) or title.startswith(FAILURE_PREFIXES),
        f"the summary needs at least {min_bytes} characters": _size(text) < min_bytes,
        "the summary must describe the work": is_statistics(text)
        or text.startswith(FAILURE_PREFIXES),
        f"key_actions needs {min_actions} or more items": len(actions) < min_actions,
        "aha_moments needs an item": entries > LONG_SESSION_ENTRIES and not new.aha_moments,
        **{f"the title may not contain `{word}`": word in title.lower() for word in NOT_IN_A_TITLE},
        **{f"the summary may not hold `{word}`": word in text.lower() for word in NOT_IN_A_SUMMARY},
    }
    return "; ".join(fault for fault, found in faults.items() if found) or None


def _size(text: str) -> int:
    return len(text.encode())
