"""Exclusion is a verdict on a session, and the same wherever anything is stored."""

import json
import os
import random
import unicodedata

import pytest

from agentlogd.core.config import load_config
from agentlogd.privacy.verdict import load_privacy
from agentlogd_exporters import PROVIDERS
from tests.agents.base import iso
from tests.archive.fleet import Fleet, every_object
from tests.history.asking import traces
from tests.in_process import InProcessHome

PRIVATE, OPEN = "/srv/zebracorp", "/srv/library"
EXCLUDE = f'exclude_projects = ["{PRIVATE}"]'
# These note the folder anew in each turn.
MOVING_AGENTS = ("claude", "codex")
OTHERS = [name for name in PROVIDERS if name not in MOVING_AGENTS]


@pytest.fixture
def home(home):
    home.configure(EXCLUDE)
    return InProcessHome(home)


def work(agent, session, word, cwd=None):
    session.cwd = cwd or session.cwd
    agent.say(session, f"about {word}", f"on {word}")
    agent.run(session, f"grep {word}")


def delegate(agent, parent, cwd):
    """A sub-agent with a file of its own, which works in `cwd`."""
    if agent.provider == "codex":
        source = {"subagent": {"thread_spawn": {"parent_thread_id": parent.id, "depth": 1}}}
        child = agent.start(cwd)
        first, _, rest = child.path.read_text().partition("\n")
        header = json.loads(first)
        header["payload"]["source"] = source
        child.path.write_text(f"{json.dumps(header)}\n{rest}")
        return child
    child = agent.start(cwd)
    child.path.unlink()
    child.path = parent.path.with_suffix("") / f"subagents/agent-{child.id[:8]}.jsonl"
    child.id = parent.id
    return child


def stored(home, *words):
    home.run("index")
    return traces(home.path / ".local", *words)


@pytest.mark.parametrize("provider", MOVING_AGENTS)
@pytest.mark.parametrize("is_seen_growing", [False, True])
def test_a_session_is_out_from_its_first_excluded_folder_on(home, provider, is_seen_growing):
    agent = home.agent(provider)
    session = agent.start(OPEN)
    for word, cwd in (("before", OPEN), ("zebra1", PRIVATE), ("zebra2", OPEN)):
        work(agent, session, word, cwd)
        if is_seen_growing:
            home.run("index")

    assert stored(home, "zebra") == []
    assert home.commands() == ["grep before"]
    assert len(home.json("search", "before")) == 1


@pytest.mark.parametrize("provider", MOVING_AGENTS)
def test_its_subagents_and_what_a_fork_copies_stay_out_when_its_file_is_gone(home, provider):
    agent = home.agent(provider)
    session = agent.start(PRIVATE)
    work(agent, session, "zebra1")
    work(agent, session, "zebra2", OPEN)
    home.run("--once")
    child, fork = delegate(agent, session, OPEN), agent.fork(session)
    work(agent, child, "zebra3")
    work(agent, fork, "own")
    session.path.unlink()

    assert stored(home, "zebra") == []
    assert home.commands() == ["grep own"]


@pytest.mark.parametrize("harm", ["garbled", "last page", "emptied", "deleted"])
def test_damage_to_the_verdicts_is_reported_and_the_export_goes_on(home, harm):
    codex = home.agent("codex")
    work(codex, session := codex.start(PRIVATE), "zebra1")
    home.run("--once")
    work(codex, session, "zebra2", OPEN)
    work(codex, codex.start(OPEN), "open")
    data = (path := home.data / "excluded-v1.db").read_bytes()
    path.unlink()
    if harm == "last page":  # The verdict is saved, so it outlasts its source.
        work(codex, delegate(codex, session, OPEN), "zebra3")
        session.path.unlink()
        path.write_bytes(data[:-4096] + b"x" * 4096)
    elif harm != "deleted":
        path.write_bytes(b"x" * len(data) if harm == "garbled" else b"")

    assert stored(home, "zebra") == [] and home.commands() == ["grep open"]
    assert "excluded sessions was damaged or lost" in home.run("status", code=1).stdout
    [kept] = home.data.glob("*.damaged-*")
    kept.unlink()
    home.run("--once")
    assert "damaged" not in home.run("status", code=1).stdout.replace(str(home.path), "")


def test_a_title_does_not_come_through_a_fork(home):
    pi = home.agent("pi")
    session = pi.start(PRIVATE)
    work(pi, session, "zebra")
    title = {"type": "session_info", "timestamp": iso(pi.tick()), "name": "The zebra deal"}
    title["id"] = "title"
    session.private["entries"].append(title)
    session.cwd = OPEN
    work(pi, pi.fork(session), "own")

    assert stored(home, "zebra") == []
    assert [each["title"] for each in home.json("sessions")] == ["about own"]


def test_taking_an_entry_back_brings_its_sessions_in(home):
    claude = home.agent("claude")
    session = claude.start(PRIVATE)
    work(claude, session, "one")
    work(claude, session, "two", OPEN)
    home.run("--once")

    home.configure('exclude_projects = ["/srv/other"]')
    home.run("--once")

    assert home.commands() == ["grep one", "grep two"]


@pytest.mark.parametrize("provider", MOVING_AGENTS)
def test_forgetting_an_excluded_project_finds_the_sessions_that_have_been_in_it(home, provider):
    agent = home.agent(provider)
    work(agent, session := agent.start(OPEN), "zebra1")
    work(agent, session, "zebra2", PRIVATE)
    work(agent, agent.start(OPEN), "open")
    assert stored(home, "zebra1")

    home.run("forget", "--project", PRIVATE, "--yes")

    assert stored(home, "zebra") == [] and home.commands() == ["grep open"]


def test_a_held_call_is_dropped_when_its_session_is_excluded_meanwhile(home):
    home.configure("")
    claude = home.agent("claude")
    session = claude.start(PRIVATE)
    claude.say(session, "go", "going")
    session.cwd = OPEN
    claude.begin(session, "grep zebra")
    home.run("--once", "--settle-after", "36500d")
    assert traces(home.output, "grep zebra")

    home.configure(EXCLUDE)
    home.run("--once", "--settle-after", "0")

    assert traces(home.output, "grep zebra") == []


def is_excluded(home, entry, folder):
    home.configure(f"exclude_projects = [{json.dumps(str(entry))}]")
    return load_privacy(load_config()).excludes_folder(str(folder))


@pytest.mark.parametrize(
    ("entry", "folder", "expected"),
    [
        ("/gone/Clients/Acme", "/gone/clients/acme/src", True),
        ("/gone/Café", unicodedata.normalize("NFD", "/gone/café"), True),
        ("/gone/[acme]", "/gone/[acme]/src", True),
        ("/gone/[acme]/*", "/gone/[acme]/src", True),
        ("/gone/client-[ab]", "/gone/client-b", True),
        (r"C:\Users\dev\acme", r"c:\users\dev\acme\src", True),
        ("/mnt/c/Users/dev/acme", r"C:\Users\dev\acme", True),
        ("C:/Users/dev/acme", "/mnt/c/Users/dev/acme/src", True),
        ("*/acme", r"D:\work\acme\src", True),
        ("/gone/acme", "/gone/acme/.worktrees/3", True),
        ("/gone/acme", "/gone/acme-tools", False),
        ("/gone/acme/src", "/gone/acme", False),
    ],
)
def test_how_an_entry_matches(home, entry, folder, expected):
    assert is_excluded(home, entry, folder) == expected


def test_links_are_followed_from_both_sides(home):
    (real := home.path / "disk/acme").mkdir(parents=True)
    (home.path / "clients").mkdir()
    (link := home.path / "clients/first").symlink_to(real)

    assert is_excluded(home, "~/clients/*", real / "src")
    assert is_excluded(home, real, link / "deleted")


def test_two_spellings_that_the_disk_tells_apart_are_two_folders(home):
    for name in ("Acme", "acme"):
        (home.path / name).mkdir(exist_ok=True)

    are_one = (home.path / "Acme").samefile(home.path / "acme")
    assert is_excluded(home, "~/Acme", home.path / "acme") == are_one


def test_an_entry_that_matches_no_folder_gets_a_warning(home):
    (home.path / "acme").mkdir()
    home.configure('exclude_projects = ["~/acme", "~/acme/*", "~/acne", "*/private"]')

    assert home.run("--once").stderr.count("matches no folder") == 1
    assert home.json("status", code=1)["notes"][0]["details"] == ["~/acne"]


def test_a_session_waits_while_access_to_its_folder_is_denied(home, monkeypatch):
    (folder := home.path / "Documents/notes").mkdir(parents=True)
    claude = home.agent("claude")
    work(claude, claude.start(str(folder)), "waiting")
    work(claude, claude.start(OPEN), "other")
    scandir = os.scandir

    def deny(path):
        if "/Documents" in str(path):
            raise PermissionError(1, "Operation not permitted")
        return scandir(path)

    with monkeypatch.context() as denied:
        denied.setattr(os, "scandir", deny)
        home.run("--once", code=1)
        home.run("index", code=1)
        assert traces(home.path / ".local", "grep waiting", "about waiting") == []
        assert "Full Disk Access" in home.run("status", code=1).stdout
    home.run("--once")

    assert home.commands() == ["grep other", "grep waiting"]


def test_all_redacts_what_is_stored_also_where_the_source_is_gone(home):
    claude = home.agent("claude")
    claude.run(session := claude.start(), "deploy PLACEHOLDER")
    home.run("--once")
    claude.delete(session)
    [day] = home.output.glob("claude/session_*")
    day.write_text(day.read_text().replace("PLACEHOLDER", "--db-password Tr0ub4dor3x"))

    home.run("--once", "--all")

    assert traces(home.output, "Tr0ub4dor3x") == [] and len(home.records()) == 1


class Wanderer:
    """Sessions that change folder, fork, delegate and are forgotten. Each turn plants a word."""

    def __init__(self, host, rng, folders):
        self.host, self.rng, self.folders = host, rng, folders
        self.excluded = set(rng.sample(folders, rng.choice([1, 2])))
        self.forgotten_names = set()  # Folders and ids.
        self.agents = [host.simulator(name) for name in (*MOVING_AGENTS, *rng.sample(OTHERS, 4))]
        self.sessions = []
        self.parents = {}  # Of sub-agents.
        self.forked_from = {}
        self.out = set()
        self.words = {}  # By session: all that it has said itself.
        self.visits = {}  # By session: its id, and the folders in which it has worked.
        self.secret, self.public, self.forgotten = set(), set(), set()
        self.either = set()  # Those of a fork that the agent does not tie to its forgotten parent.

    def step(self):
        action = self.rng.choices(["start", "work", "move", "fork", "delegate"], [3, 3, 3, 2, 2])[0]
        if action == "start" or not self.sessions:
            agent = self.rng.choice(self.agents)
            self.sessions.append((agent, agent.start(self.rng.choice(self.folders))))
            return self.plant(*self.sessions[-1])
        agent, session = self.rng.choice(self.sessions)
        folder = self.rng.choice(self.folders)
        if action == "move" and agent.provider in MOVING_AGENTS:
            session.cwd = folder
        elif action == "move" and agent.provider in ("copilot", "qwen"):
            agent.move(session, folder)
        elif action == "fork" and session not in self.parents:
            self.forked_from[fork := agent.fork(session)] = session
            self.sessions.append((agent, session := fork))
        elif action == "delegate" and agent.provider in ("codex", "opencode", "kilo"):
            is_codex = agent.provider == "codex"
            child = delegate(agent, session, folder) if is_codex else agent.start(folder, session)
            self.parents[child] = session
            self.sessions.append((agent, session := child))
        return self.plant(agent, session)

    def plant(self, agent, session):
        word = f"word{sum(map(len, self.words.values())):03}x"
        work(agent, session, word)
        folder = session.cwd if agent.stores_folders else None
        if folder in self.excluded:
            self.out.add(session)
        self.words.setdefault(session, set()).add(word)
        self.visits.setdefault(session, {session.id}).add(folder)
        if not self.out.isdisjoint(self.lineage(session, self.parents)):
            self.secret.add(word)
        elif self.is_forgotten(session, self.parents):
            self.forgotten.add(word)
        elif self.is_forgotten(session, self.parents | self.forked_from):
            self.either.add(word)
        else:
            self.public.add(word)

    def forget(self):
        """A session that is stored, or the project in which it is."""
        self.host.run("index")
        if not (stored := [each for each, words in self.words.items() if words & self.public]):
            return
        session = self.rng.choice(stored)
        if self.rng.random() < 0.5 and session.cwd in self.visits[session] - self.excluded:
            self.host.run("forget", "--project", session.cwd, "--yes", code=None)
            self.forgotten_names.add(session.cwd)
        else:
            self.host.run("forget", "--session", session.id, "--yes")
            self.forgotten_names.add(session.id)
        for each, words in self.words.items():
            if self.is_forgotten(each, self.parents):
                self.forgotten |= words & self.public
            elif self.is_forgotten(each, self.parents | self.forked_from):
                self.either |= words & self.public
        self.public -= self.forgotten | self.either

    def is_forgotten(self, session, links):
        visits = (self.visits[each] for each in self.lineage(session, links))
        return not all(map(self.forgotten_names.isdisjoint, visits))

    def lineage(self, session, links):
        return [session, *self.lineage(links[session], links)] if session in links else [session]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_planted_word_is_stored_anywhere(tmp_path, seed):
    rng, fleet = random.Random(seed), Fleet(tmp_path)
    host = fleet.join("laptop", ingest=True)
    folders = [f"/srv/project{letter}x" for letter in "abcdef"]
    world = Wanderer(host, rng, folders)
    host.set(f"exclude_projects = {json.dumps(sorted(world.excluded))}")
    for round_number in range(3):
        forget_at = rng.randrange(14) if round_number else None
        for number in range(14):
            world.step()
            if number == forget_at:
                world.forget()
            elif rng.random() < 0.15:
                host.run(*rng.choice([["--once"], ["index"], ["--once", "--all"]]))
        host.sync()
        host.run("wiki", "ingest")

    logged = [command.removeprefix("grep ") for command in host.commands()]
    assert [word for word in logged if word not in world.either] == sorted(world.public)
    # The history of the archive keeps what was once pushed, in compressed objects.
    assert traces(host.data, *world.secret, *world.forgotten, *world.excluded) == []
    assert traces(host.state, *world.secret, *world.forgotten, *world.excluded) == []
    remote = every_object(fleet.remote)
    assert [word for word in (*world.secret, *world.excluded) if word in remote] == []
