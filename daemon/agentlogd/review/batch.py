"""Carrying out a plan, one session at a time, for as long as the invariant holds."""

import json
import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from agentlogd.core.config import Config
from agentlogd.core.errors import UsageError
from agentlogd.core.units import format_time
from agentlogd.privacy.verdict import load_privacy
from agentlogd.review import ox
from agentlogd.review.invariant import Invariant
from agentlogd.review.ledger import TRANSCRIPT, Session, read_session
from agentlogd.review.memory import load_memory, save_memory
from agentlogd.review.places import Project
from agentlogd.review.plan import Action, Step, plan_step
from agentlogd.review.problems import Mode, Problem, StepFailedError
from agentlogd.review.scoring import Bucket, score
from agentlogd.review.summary import INSTRUCTIONS, NewSummary, in_ox_shapes, objection
from agentlogd.review.survey import Review, visible_problems
from agentlogd.review.transcript import read_entries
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


class Result(Struct):
    session: str
    action: Action
    why: str
    status: str = "not_started"  # Or "done", or "failed".
    bucket: Bucket | None = None  # Afterwards.
    bytes_in: int | None = None
    bytes_out: int | None = None
    chunks: int | None = None


class Outcome(Struct):
    results: list[Result]
    problems: list[Problem] = []
    notes: list[Problem] = []  # Worth knowing, but no step failed for them.
    stopped: bool = False
    raw_not_pointer_before: int = 0
    raw_not_pointer_after: int = 0


class _StopError(Exception):
    """No further step may run."""


class Batch:
    def __init__(self, config: Config, project: Project, review: Review, steps: list[Step]) -> None:
        """Checks all that can be known before the user is asked, and changes nothing."""
        privacy = load_privacy(config)
        self._project = project
        self._steps = steps
        self._redact = privacy.redact
        self._memory = load_memory()
        self._invariant = Invariant(review.ledger.path)
        self._pushed: list[tuple[Session, Result]] = []
        self._is_excluded = privacy.excludes_folder(str(project.folder))
        self._summarizer = None if self._is_excluded else load_summarizer(config)
        breaches = self._invariant.check()
        count = self._invariant.raw_not_pointer
        self.outcome = Outcome(
            [Result(step.scored.session.name, step.action, step.why) for step in steps],
            breaches,
            [problem for problem in review.problems if problem.mode is Mode.EMPTY_STUB],
            bool(breaches),
            count,
            count,
        )

    def require_tools(self) -> None:
        ox.require_ox()
        if self._summarizer or all(step.action is not Action.REGENERATE for step in self._steps):
            return
        if self._is_excluded:
            problem = f"{self._project.folder} is excluded, so no summarizer may see its sessions"
            raise UsageError(problem, "Take it out of exclude_projects to regenerate them.")
        next_step = 'Set preset = "claude", or a command, under [summarizer] in the config.'
        raise UsageError("regenerating needs a summarizer, and none is configured", next_step)

    def run(self, report: Callable[[Result], None]) -> None:
        """Fills in `outcome`, and calls `report` after each step."""
        self._memory = load_memory()  # Another batch may have ended while the user was asked.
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

    def _attempt(self, step: Step, result: Result) -> None:
        result.status = "failed"
        try:
            self._act(self._still_planned(step), step.action, result)
            result.status = "done"
        except StepFailedError as error:
            self._fail(result, error.mode, error.detail, error.next_step)
        except SummarizerError as error:
            hangs = isinstance(error, SummarizerTimeoutError)
            mode = Mode.SUMMARIZER_HANGS if hangs else Mode.SUMMARIZER_FAILED
            self._fail(result, mode, error.problem, error.next_step)
            if isinstance(error, SummarizerMissingError):
                raise _StopError from None

    def _fail(self, result: Result, mode: Mode, detail: str, next_step: str) -> None:
        detail = self._redact(detail, MAX_DETAIL_LENGTH)
        self.outcome.problems.append(Problem(mode, result.session, detail, next_step))

    def _still_planned(self, step: Step) -> Session:
        """The session as it is now. ox pulls the team's changes while a batch runs."""
        session = read_session(step.scored.session.folder)
        now = plan_step(self._project, score(session, self._memory))
        if step.action is Action.SKIP or now.action is Action.SKIP:
            raise StepFailedError(Mode.REFUSED, (step if step.action is Action.SKIP else now).why)
        if (now.action, now.scored.bucket) != (step.action, step.scored.bucket):
            raise StepFailedError(Mode.REFUSED, "it has changed since the plan was made")
        return session

    def _act(self, session: Session, action: Action, result: Result) -> None:
        if action is Action.REMOVE:
            ox.remove(self._project.folder, session)
            return
        try:
            if self._summarizer:
                self._regenerate(self._summarizer, session, result)
        except StepFailedError as error:
            # With an empty manifest ox downloads nothing, and that is what has to be said.
            if not (action is Action.REPAIR and error.mode is Mode.NO_TRANSCRIPT):
                raise
        session = read_session(session.folder)
        result.bucket = score(session, self._memory).bucket
        if result.bucket is Bucket.META_REPAIR:
            raise StepFailedError(Mode.MANIFEST_EMPTY, _manifest_hint(session))

    def _regenerate(self, summarizer: Summarizer, session: Session, result: Result) -> None:
        self._fetch(session)
        try:
            check = partial(objection, session.entries)
            entries = read_entries(session.cache_file)
            summary = summarizer.summarize(entries, INSTRUCTIONS, NewSummary, check)
        except (OSError, UnreadableError) as error:
            raise StepFailedError(Mode.NO_TRANSCRIPT, f"it could not be read: {error}") from None
        result.bytes_in, result.bytes_out = summary.bytes_in, summary.bytes_out
        result.chunks = summary.chunks
        self._guard()  # Minutes may have passed.
        ox.push_summary(self._project.folder, session, in_ox_shapes(summary.reply))
        self._pushed.append((session, result))
        self._memory.pushed[session.name] = format_time(time.time())
        save_memory(self._memory)

    def _fetch(self, session: Session) -> None:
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
            if failure.mode is Mode.PHANTOM_OID and (lost := session.transcript_object):
                self._memory.phantoms[session.name] = lost.sha256
                save_memory(self._memory)
            raise failure
        if session.is_cached:
            detail = f"{session.cache_file} is not the transcript that the ledger names"
            raise StepFailedError(Mode.CACHE_MISMATCH, detail)
        raise StepFailedError(Mode.NO_TRANSCRIPT, "ox downloaded no transcript")

    def _look_again(self) -> None:
        """ox's daemon may have finalised a session over the summary that was just pushed."""
        for session, result in self._pushed:
            for problem in visible_problems(read_session(session.folder), self._memory):
                if problem.mode is Mode.DAEMON_OVERWRITE:
                    self.outcome.problems.append(problem)
                    result.status = "failed"
        if self._pushed:
            self.outcome.notes.append(Problem(Mode.STALE_WEBSITE, None, WEBSITE_NOTE))


def _manifest_hint(session: Session) -> str:
    if session.pointer is None:
        return "the manifest is still empty, and no pointer has survived"
    entry = {"oid": f"sha256:{session.pointer.sha256}", "size": session.pointer.size}
    return f"the manifest is still empty; by its pointer it is {json.dumps({TRANSCRIPT: entry})}"
