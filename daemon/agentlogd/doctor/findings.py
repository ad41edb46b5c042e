"""What doctor finds in a store: the rules, the findings that they give, and the repairs."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from pathlib import Path

from msgspec import Struct

from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.values import timestamp

_LABEL = re.compile(r"[\w.:@+-]{1,80}", re.ASCII)


# The members of these four are in the order in which the report gives them.
class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


class Fix(StrEnum):
    CODE = "code"  # The program or its settings are at fault.
    DATA = "data"  # Look at the data or add to it. Nothing is lost and no process is disturbed.
    APPROVAL = "approval"  # It changes or removes files, or touches a process.


class Stage(IntEnum):
    """When a step is due among those of the plan that need approval."""

    STOP = 1
    REPAIR = 2
    START = 3


class Area(StrEnum):
    """What a finding puts at risk. A rule is declared through it: `Area.DATA.error(...)`."""

    DATA = "data safety"
    RUNTIME = "runtime health"
    QUALITY = "transcript quality"
    PRIVACY = "privacy"

    def error(self, code: str, problem: str, fix: Fix, advice: str) -> "FindingRule":
        return FindingRule(code, Severity.ERROR, self, problem, fix, advice)

    def warning(
        self, code: str, problem: str, fix: Fix, advice: str, stage: Stage = Stage.REPAIR
    ) -> "FindingRule":
        return FindingRule(code, Severity.WARNING, self, problem, fix, advice, stage)

    def info(self, code: str, problem: str, fix: Fix = Fix.DATA, advice: str = "") -> "FindingRule":
        return FindingRule(code, Severity.INFO, self, problem, fix, advice)


@dataclass(frozen=True)
class FindingRule:
    """One kind of finding. `problem` reads well whatever the count is."""

    code: str
    severity: Severity
    concern: Area
    problem: str
    fix: Fix = Fix.DATA
    advice: str = ""  # Without it, the finding has no step in the repair plan.
    stage: Stage = Stage.REPAIR


class PlanStep(Struct):
    store: str
    finding: str  # The code of the finding that calls for it.
    paths: list[Path]
    action: str
    commands: list[list[str]]  # For each path.
    fix: Fix
    stage: Stage


class Finding(Struct):
    store: str
    code: str
    severity: Severity
    concern: Area
    path: Path
    count: int
    message: str


UNREADABLE = Area.DATA.error(
    "unreadable",
    "cannot be read",
    Fix.APPROVAL,
    "Check its owner and mode. If it is damaged, stop its program, keep a copy, and restore it "
    "from a backup.",
)
LOCKED = Area.RUNTIME.warning(
    "locked",
    "stayed locked or kept changing",
    Fix.APPROVAL,
    "Run doctor again. If this stays, a writer is stuck: restart the program that owns the file.",
)


@dataclass
class StoreReport:
    """One store in one place. Nothing in it may quote a message, an error text or a secret."""

    store: str
    home: Path
    # The report's opening lines, by heading: binary, live owner, sessions, memory, privacy.
    summary: dict[str, str] = field(default_factory=dict)
    # Figures for the JSON report, by absolute path.
    counts: dict[str, dict[str, object]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    steps: list[PlanStep] = field(default_factory=list)
    # A `ts`. What happened before it is no finding; how things stand now always is.
    since: str | None = None
    events: int = 0  # That are findings.
    older_events: int = 0

    def flag(
        self,
        rule: FindingRule,
        path: Path,
        count: int = 1,
        detail: str = "",
        commands: Sequence[str] = (),
    ) -> None:
        """Add a finding, unless `count` is 0. The commands are proposed, and never run."""
        if count:
            message = f"{rule.problem}: {detail}" if detail else rule.problem
            kind = (rule.code, rule.severity, rule.concern)
            self.findings.append(Finding(self.store, *kind, path, int(count), message))
            if rule.advice:
                self.propose(rule, path, commands)

    def propose(self, rule: FindingRule, path: Path, commands: Sequence[str]) -> None:
        what = (rule.advice, [list(commands)], rule.fix, rule.stage)
        self.steps.append(PlanStep(self.store, rule.code, [path], *what))

    def counts_event(self, time: object) -> bool:
        """Whether a bad event is recent enough to be a finding. One with no readable time is."""
        is_recent = self.since is None or (timestamp(time) or self.since) >= self.since
        self.events += is_recent
        self.older_events += not is_recent
        return is_recent

    @contextmanager
    def checking(self, path: Path, check: str) -> Iterator[None]:
        """Note a check for the report. A file that cannot be read ends it, as a finding."""
        if check not in self.checks:
            self.checks.append(check)
        try:
            yield
        except BusyError as error:
            self.flag(LOCKED, path, detail=str(error))
        except (OSError, UnreadableError) as error:
            if not any(f.code == UNREADABLE.code and f.path == path for f in self.findings):
                reason = error.strerror if isinstance(error, OSError) else str(error)
                self.flag(UNREADABLE, path, 1, reason or "", [backup_command(path)])


def shell(*words: object) -> str:
    """A command to paste, in which each word stays one word."""
    return shlex.join(map(str, words))


def backup_command(path: Path) -> str:
    """Copies a file into a new private folder beside it; a database, with its WAL or journal."""
    files = shell(path) + ("*" if path.suffix == ".db" else "")
    folder = shell("mktemp", "-d", path.parent / f"backup-{path.name}.XXXXXX")
    return f'cp -RLp {files} "$({folder})"'


def after_backup(path: Path, *words: object) -> list[str]:
    """The commands for a change that must not be made unless its backup has been."""
    return [f"{backup_command(path)} && {shell(*words)}"]


def label(value: object) -> str:
    """A name or an id out of a file, fit to print. Anything that could be prose is withheld."""
    return value if isinstance(value, str) and _LABEL.fullmatch(value) else "?"


def some(names: Iterable[object], most: int = 3) -> str:
    """The first few names, for a finding's detail."""
    labels = [label(name) for name in names]
    return ", ".join(labels[:most]) + (", …" if len(labels) > most else "")
