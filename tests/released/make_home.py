"""Lets a released agentlogd write a small home, and packs it.

    python -m tests.released.make_home PROGRAM FILE.tar.xz

It needs Linux with user namespaces. `packed_home.py` describes the result.
"""

import getpass
import gzip
import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.agents import simulator
from tests.released.packed_home import PLACE, copy_changes, pack, private_place

HOST = "laptop"
# Each simulator's format, and a word that is said in its session alone.
AGENTS = {
    "codex": (None, "albatross"),
    "gemini": (None, "bittern"),
    "hermes": (None, "cormorant"),
    "claude": (None, "dunlin"),
    "pi": (None, "egret"),
    "cursor": ("store", "fulmar"),
}
GONE_WORD = "gannet"
FORGOTTEN_WORD = "hoopoe"
SECRET = "plain-looking-words"  # No rule would redact it.
HELD = "make held"
# The first is in the gzipped day.
BLOCKED = ("rm -r first", "rm -r second")
CONFIG = """\
settle_after = "36500d"

[archive]
min_free_disk = "1MB"
"""
GIT_CONFIG = """\
[user]
name = dev
email = dev@laptop.invalid
[init]
templateDir =
"""


class Work:
    """Simulated agents. They write to a folder of their own, whose changes go to the home."""

    def __init__(self, folder):
        self.agents = {name: simulator(name)(folder, style) for name, (style, _) in AGENTS.items()}
        self.codex, self.claude = self.agents["codex"], self.agents["claude"]
        self.words = {}

    def begin_day(self, day):
        for agent in self.agents.values():
            agent.now = datetime(2025, 3, day, 10, tzinfo=UTC)

    def raise_running_total(self):
        with self.agents["hermes"].database() as database:
            database.execute("UPDATE sessions SET input_tokens = input_tokens + 700")

    def start(self, agent, word):
        session = agent.start()
        agent.say(session, f"Count each {word}", "Counting.")
        agent.run(session, f"count {word}")
        self.words[word] = session.id
        return session

    def block(self, cmd):
        session = self.sessions["codex"]
        call = self.codex.begin(session, cmd)
        result = {"call_id": call.id, "output": "Command blocked by PreToolUse hook: not here"}
        self.codex.write(session, "response_item", {"type": "function_call_output"} | result)

    def first_day(self):
        self.begin_day(1)
        self.sessions = {name: self.start(self.agents[name], AGENTS[name][1]) for name in AGENTS}
        self.gone = self.start(self.claude, GONE_WORD)
        self.block(BLOCKED[0])
        self.raise_running_total()

    def second_day(self):
        self.begin_day(2)
        for name, agent in self.agents.items():
            agent.run(self.sessions[name], f"check {name}", 1, "it failed")
        self.block(BLOCKED[1])
        self.claude.run(self.sessions["claude"], f"unlock {SECRET}")
        self.forgotten = self.start(self.claude, FORGOTTEN_WORD)
        del self.words[FORGOTTEN_WORD]
        self.held = self.codex.begin(self.sessions["codex"], HELD)

    def later(self):
        self.codex.finish(self.held, 2, "no rule to make it")
        self.begin_day(3)
        for name, agent in self.agents.items():
            agent.say(self.sessions[name], "Go on", "Going on.")
            agent.run(self.sessions[name], f"later {name}")
        self.claude.run(self.sessions["claude"], f"unlock again {SECRET}")
        self.raise_running_total()
        self.claude.fork(self.forgotten)
        self.claude.run(self.forgotten, f"count {FORGOTTEN_WORD} again")


def write_home(home, work, folder):
    home.shell("hostname", HOST)
    home.path.chmod(0o700)
    home.configure(CONFIG)
    (home.path / ".gitconfig").write_text(GIT_CONFIG)
    home.shell("git", "init", "--bare", "--initial-branch=main", home.remote)

    work.first_day()
    copy_changes(folder, home.path)
    home.run("--once")
    home.run("archive", "init", home.remote, "--host", HOST, "--ingest", "--yes")
    home.run("archive", "sync")
    home.run("wiki", "ingest")
    day = home.output / "codex/session_20250301.jsonl"
    home.shell("gzip", PLACE / day.relative_to(home.top))
    work.claude.delete(work.gone)
    (home.path / work.gone.path.relative_to(folder)).unlink()

    work.second_day()
    copy_changes(folder, home.path)
    home.run("sessions")
    home.run("forget", "--session", work.forgotten.id, "--yes")
    home.run("forget", "--secret", "--yes", stdin=SECRET)
    home.run("archive", "sync")
    home.run("wiki", "ingest")


def answers_of(home):
    sessions = home.json("sessions")
    return {
        "records": home.records() + home.records("usage"),
        "sessions": sessions,
        "shown": {one["session_id"]: home.json("show", one["session_id"]) for one in sessions},
        "usage": home.json("usage", "--by", "provider"),
    }


def refuse_traces_of_this_machine(home, program, scratch):
    folders = (Path.home(), Path.cwd(), Path(program).parent.parent, scratch, "/proc")
    traces = [f"{folder}/" for folder in folders]
    for name in {getpass.getuser(), socket.gethostname()} - {"dev", HOST}:
        traces += [f"{name}@", f"@{name}", f'"{name}"']
    contents = {"git": home.in_remote("cat-file", "--batch-all-objects", "--batch").encode()}
    for path in filter(Path.is_file, home.top.rglob("*")):
        data = path.read_bytes()
        contents[path] = gzip.decompress(data) if path.suffix == ".gz" else data
    for path, data in contents.items():
        for trace in traces:
            assert os.fsencode(trace) not in data, f"{path} holds {trace}"


def main(program, target):
    with tempfile.TemporaryDirectory() as scratch, private_place(program) as home:
        work = Work(folder := Path(scratch, "agents"))
        write_home(home, work, folder)
        answers = {"before": answers_of(home), "words": work.words}
        work.later()
        shutil.copytree(folder, home.top / "later")
        refuse_traces_of_this_machine(home, program, scratch)
        with tarfile.open(unfinished := Path(scratch, "home.tar.xz"), "w:xz") as tar:
            pack(home.top, tar)
            home.go_on()
            answers["later"] = answers_of(home)
            (home.top / "answers.json").write_text(json.dumps(answers))
            refuse_traces_of_this_machine(home, program, scratch)
            pack(home.top, tar, "answers.json")
        shutil.copyfile(unfinished, target)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(os.path.abspath(sys.argv[1]), sys.argv[2])
