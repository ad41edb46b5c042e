"""The order of writes and syncs, as strace sees it in the real process.

A kill leaves the kernel's buffers whole, so no crash test misses an `fsync`. Here the system calls
are replayed, to tell at each step what a power cut could take away.
"""

import gzip
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.home import PROGRAM

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs strace")

ACTIONS = {
    "create": "open|openat|creat",
    "mkdir": "mkdir|mkdirat",
    "read": "read",
    "write": "write|writev|pwrite64|pwritev2?|ftruncate",
    "sync": "fsync|fdatasync",
    "rename": "rename|renameat2?",
}
# What cannot be made again, by the name of its file.
KEPT = {
    "day": r"(session|usage)_\d+\.jsonl(\.gz)?",
    "held": r"held-\w+\.json",
    "forgotten": r"forgotten\.json|forgotten-ids-v1",
}
OTHERS = {"cache": r"cache\.db(-wal)?", "source": r"rollout-.*"}
SECRET = "plain-looking-words"


def kind_of(path):
    kinds = KEPT | OTHERS
    return next((kind for kind, name in kinds.items() if re.fullmatch(name, path.name)), None)


@dataclass(eq=False)
class Step:
    action: str
    path: Path
    # Just before this step: the kept files that a power cut could damage or take away.
    at_risk: set[Path]
    # Of a rename: whether the new content was on the disk by then.
    was_synced: bool = False

    def does(self, action, kind):
        return self.action == action and kind_of(self.path) == kind


class Disk:
    """A file's content is safe once it is synced, and its name once its folder is."""

    def __init__(self, existing):
        self.existing = set(existing)
        self.unsynced_content, self.unsynced_names = set(), set()
        self.steps = []

    def at_risk(self):
        return {
            path
            for path in self.existing
            if kind_of(path) in KEPT
            and (path in self.unsynced_content or self.unsynced_names & {path, path.parent})
        }

    def apply(self, action, path, old_path=None):
        if action == "read" and kind_of(path) != "source":
            return
        step = Step(action, path, self.at_risk())
        self.steps.append(step)
        if action == "write":
            self.unsynced_content.add(path)
        elif action == "sync":
            self.unsynced_content.discard(path)
            self.unsynced_names -= {name for name in self.unsynced_names if name.parent == path}
        elif action == "rename" or (action != "read" and path not in self.existing):
            step.was_synced = old_path not in self.unsynced_content
            self.existing.add(path)
            self.unsynced_names.add(path)

    def find(self, action, kind):
        found = [step for step in self.steps if step.does(action, kind)]
        assert found, f"the trace has no {action} of a {kind} file"
        return found

    def after(self, earlier):
        return self.steps[self.steps.index(earlier) + 1 :]


def changes_in(trace):
    """Each `(action, path)`, and for a rename also the old path, in the order of ending."""
    for name, arguments in re.findall(r"^\d+ +(\w+)\((.*)", trace, re.MULTILINE):
        action = next(action for action, names in ACTIONS.items() if re.fullmatch(names, name))
        if action in ("read", "write", "sync"):
            yield action, Path(re.match(r"\d+<(.*?)>", arguments)[1])
        elif action != "create" or "O_CREAT" in arguments or name == "creat":
            yield action, *map(Path, reversed(re.findall(r'"(.*?)"', arguments)))


@pytest.fixture
def traced(home, tmp_path, require):
    """Runs a command, checks what must hold for every command, and gives its `Disk`."""
    require("strace")

    def run(*words, stdin=""):
        disk, trace = Disk(home.path.rglob("*")), tmp_path / "trace"
        calls = f"trace=/^({'|'.join(ACTIONS.values())})$"
        strace = ["strace", "-fyz", "-s0", "--seccomp-bpf", "-o", trace, "-e", calls]
        command = [*strace, PROGRAM, *words]
        done = subprocess.run(command, env=home.env, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        for change in changes_in(trace.read_text()):
            disk.apply(*change)
        for step in disk.steps:
            if step.does("write", "cache"):
                assert not step.at_risk, "the cache was committed before these were synced"
            if step.action == "rename" and kind_of(step.path) in KEPT:
                assert step.was_synced, f"{step.path} was renamed before it was synced"
        assert not disk.at_risk(), "the command ended before these were synced"
        return disk

    return run


@pytest.fixture
def codex(home):
    return home.agent("codex")


def assert_committed_after(disk, steps):
    """From the time that the source is read, the cache waits for these steps, and then follows."""
    read = disk.find("read", "source")[0]
    commits = [step for step in disk.after(read) if step.does("write", "cache")]
    assert commits and commits[0] in disk.after(steps[-1])


def test_a_first_export_syncs_its_files_and_their_new_folder_before_the_cache(codex, traced):
    session = codex.start()
    for day in range(1, 11):  # More files than are synced at once.
        codex.now = codex.now.replace(month=4, day=day)
        codex.run(session, f"day {day}")

    disk = traced("--once")

    assert len({step.path for step in disk.find("create", "day")}) >= 20
    assert_committed_after(disk, disk.find("write", "day"))


@pytest.mark.slow
@pytest.mark.parametrize("month", [3, 4], ids=["the same day", "a new day"])
def test_a_later_call_is_synced_before_the_cache(home, codex, traced, month):
    codex.now = codex.now.replace(hour=9)
    codex.run(session := codex.start(), "first")
    home.run("--once")
    codex.now = codex.now.replace(month=month)
    codex.run(session, "second")

    disk = traced("--once")

    assert_committed_after(disk, disk.find("write", "day"))
    assert home.commands() == ["first", "second"]


@pytest.mark.slow
def test_a_call_is_held_before_the_cache_moves_on_and_let_go_only_once_logged(home, codex, traced):
    home.configure('settle_after = "36500d"')
    codex.run(session := codex.start(), "first")
    call = codex.begin(session, "second")

    disk = traced("--once")

    assert_committed_after(disk, disk.find("rename", "held"))
    assert home.commands() == ["first"]
    codex.finish(call)

    disk = traced("--once")

    (letting_go,) = disk.find("rename", "held")
    assert not letting_go.at_risk
    assert not any(step.does("write", "day") for step in disk.after(letting_go))
    assert_committed_after(disk, [letting_go])
    assert home.commands() == ["first", "second"]


@pytest.fixture
def days(home, codex):
    """A gzipped and a plain day, each with the secret in it."""
    session = codex.start()
    for day in (1, 2):
        codex.now = codex.now.replace(month=4, day=day, hour=9)
        codex.run(session, f"unlock {SECRET}")
    home.run("--once")
    first, second = sorted(home.output.glob("codex/session_*"))
    (gzipped := first.with_suffix(".jsonl.gz")).write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    return {gzipped, second}


@pytest.mark.slow
def test_a_corrected_day_is_synced_before_its_rename_and_its_folder_after(home, days, traced):
    home.configure(f'redact_patterns = ["{SECRET}"]')

    disk = traced("--once", "--all")

    assert {step.path for step in disk.find("rename", "day")} >= days
    assert any(step.does("write", "cache") for step in disk.after(disk.find("rename", "day")[-1]))
    assert SECRET not in str(home.commands())


@pytest.mark.slow
@pytest.mark.parametrize("what", ["secret", "session"])
def test_what_is_forgotten_is_on_the_disk_before_any_day_is_rewritten(home, days, traced, what):
    target = ["--session", home.records()[0]["session_id"]] if what == "session" else ["--secret"]

    disk = traced("forget", *target, "--yes", stdin=SECRET)

    saved, rewritten = disk.find("rename", "forgotten")[0], disk.find("rename", "day")
    assert saved.path.name == "forgotten.json"
    assert sum(step.does("rename", "day") for step in disk.after(saved)) == len(rewritten)
    assert saved.path not in rewritten[0].at_risk
    assert {step.path for step in rewritten} >= days
