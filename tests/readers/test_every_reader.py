"""What every reader promises, in every generation of its format."""

import json
import os
import shutil

import pytest

from agentlogd.export.extraction import pair_events
from agentlogd_exporters import PROVIDERS, files, load_agent
from agentlogd_exporters.events import Kind, Message, Outcome, SessionFacts, ToolCall, Usage
from tests.agents import every_style, simulator
from tests.exporting import export
from tests.home import snapshot
from tests.readers.reading import FIXTURES, read_root

APPENDING = [(name, style) for name in PROVIDERS for style in simulator(name).appending_styles]
SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture(params=every_style(), ids="-".join)
def agent(request, home):
    return home.agent(*request.param)


@pytest.fixture(params=APPENDING, ids="-".join)
def appender(request, home):
    """An agent whose session is one JSONL file that only grows."""
    return home.agent(*request.param)


def root_of(agent):
    return agent.home / load_agent(agent.provider).default_roots[0]


def written_by(session, action):
    """The bytes that `action` appends, taken off the file again."""
    before = session.path.read_bytes()
    action()
    added = session.path.read_bytes().removeprefix(before)
    os.truncate(session.path, len(before))
    return added


def add(session, data):
    with session.path.open("ab") as file:
        file.write(data)


def skipped(agent):
    return export(agent.provider).reports[agent.provider].skipped


def test_a_call_is_exported_once_with_its_outcome(home, agent):
    session = agent.start()
    agent.run(session, "true")
    agent.run(session, "false", exit_code=3, output="it broke")
    before = snapshot(root_of(agent))

    assert not skipped(agent)
    export(agent.provider)

    records = home.records()
    resultless = agent.style in agent.resultless_styles
    assert [(record["cmd"], record["tool_status"]) for record in records] == [
        ("true", "unknown" if resultless else "success"),
        ("false", "unknown" if resultless else "error"),
    ]
    assert {(record["tool"], record["session_id"]) for record in records} == {("Bash", session.id)}
    assert snapshot(root_of(agent)) == before


def test_forks_and_rewrites_repeat_nothing_and_a_fresh_export_gives_the_same_ids(home, agent):
    session = agent.start()
    agent.say(session, "go", "going")
    agent.run(session, "in the parent")
    export(agent.provider)
    fork = agent.fork(session)
    agent.say(fork, "go on", "going on")
    agent.run(fork, "in the fork")
    agent.rewrite(session)
    agent.run(session, "after the rewrite")
    export(agent.provider)
    home.run("--once", "--output", fresh := home.path / "fresh")

    def owners(records):
        return sorted((record["cmd"], record["session_id"], record["id"]) for record in records)

    assert [row[:2] for row in owners(home.records())] == [
        ("after the rewrite", session.id),
        ("in the fork", fork.id),
        ("in the parent", session.id),
    ]
    assert owners(home.records(output=fresh)) == owners(home.records())


def test_no_secret_is_stored_not_even_in_a_held_call(home, agent):
    session = agent.start()
    agent.run(session, f"login {SECRET}", exit_code=1, output=f"refused {SECRET}")
    agent.begin(session, f"retry {SECRET}")
    export(agent.provider)

    assert "login [REDACTED:github_token]" in home.commands()
    stored = snapshot(home.data) | snapshot(home.state)
    assert not any(SECRET.encode() in data for data in stored.values())


@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_kind_of_event_can_be_asked_for_alone(home, provider):
    shutil.copytree(FIXTURES / provider, home.path, dirs_exist_ok=True)
    root = home.path / load_agent(provider).default_roots[0]
    everything = read_root(provider, root)
    types = {
        Kind.CALLS: (ToolCall, Outcome),
        Kind.USAGE: Usage,
        Kind.MESSAGES: Message,
        Kind.SESSIONS: SessionFacts,
    }
    for kind, wanted in types.items():
        assert read_root(provider, root, kinds=kind).events == everything.of(wanted)
    assert everything.of(ToolCall) and everything.of(Message) and everything.of(SessionFacts)


@pytest.mark.slow
def test_a_damaged_store_costs_no_other_source(home, agent):
    session = agent.start()
    agent.run(session, "lost")
    session.path.write_bytes(bytes(range(256)) * 64)
    other = home.agent("pi" if agent.provider == "codex" else "codex")
    other.run(other.start(), "kept")

    done = home.run("--once", code=None)

    assert str(session.path) in done.stderr
    assert "kept" in home.commands()


def test_half_a_line_waits_until_it_is_complete(home, appender):
    session = appender.start()
    data = written_by(session, lambda: appender.run(session, "arrives in pieces"))
    for start in range(0, len(data), 211):
        add(session, data[start : start + 211])
        assert not skipped(appender)
    assert home.commands() == ["arrives in pieces"]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda line: b"\0" * 4096, id="NUL padding"),
        pytest.param(lambda line: line[: len(line) // 2], id="cut-off record"),
        pytest.param(lambda line: line[:-2] + b"\0" * 9, id="cut-off record and NULs"),
        pytest.param(lambda line: line.rstrip(), id="missing newline"),
    ],
)
def test_a_whole_record_after_damage_is_exported(home, appender, damage):
    session = appender.start()
    talk = written_by(session, lambda: appender.say(session, "hello", "hi")).splitlines(True)
    call = written_by(session, lambda: appender.run(session, "survives")).splitlines(True)
    add(session, b"".join([*talk, *(damage(talk[-1]) + line for line in call)]))

    assert skipped(appender)["malformed"] >= len(call)
    assert home.commands() == ["survives"]
    assert home.records()[0]["tool_status"] == "success"


@pytest.mark.parametrize(
    "resave",
    [
        pytest.param(lambda data: b"\xef\xbb\xbf" + data, id="BOM"),
        pytest.param(lambda data: data.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(lambda data: b"\n" + data.replace(b"\n", b"\n \n\n"), id="blank lines"),
        pytest.param(lambda data: data.rstrip(), id="no last newline"),
        pytest.param(lambda data: data.replace(b"MARK", "\u2028".encode()), id="U+2028"),
        pytest.param(lambda data: data.replace(b"MARK", rb"\ud83d"), id="lone surrogate"),
        pytest.param(lambda data: data.replace(b"MARK", b"\xff\xc3"), id="invalid UTF-8"),
    ],
)
@pytest.mark.slow
def test_an_oddly_saved_file_gives_the_same_calls(home, agent, resave):
    session = agent.start()
    if session.path.suffix == ".db":
        pytest.skip("not a text file")
    agent.run(session, "passes", output="a MARK b")
    agent.run(session, "fails", exit_code=2, output="a MARK b")
    session.path.write_bytes(resave(session.path.read_bytes()))

    assert not skipped(agent)
    statuses = {record["cmd"]: record["tool_status"] for record in home.records()}
    resultless = agent.style in agent.resultless_styles
    assert statuses == {
        "passes": "unknown" if resultless else "success",
        "fails": "unknown" if resultless else "error",
    }


def test_strange_records_are_counted_and_end_nothing(home, appender):
    session = appender.start()
    known = json.loads(
        written_by(session, lambda: appender.say(session, "a", "b")).splitlines()[-1]
    )
    strange = [
        json.dumps({"type": "from_the_future", "role": "from_the_future", "payload": {}}),
        json.dumps({key: [7] for key in known}),
        '{"deep":' + "[" * 100_000 + "]" * 100_000 + "}",
        "[1, 2]",
        "null",
    ]
    add(session, "".join(line + "\n" for line in strange).encode())
    appender.run(session, "after them")

    counted = skipped(appender)

    assert counted["unknown_type"] >= 1
    assert counted.total() == len(strange)
    assert home.commands() == ["after them"]


def test_a_line_over_the_limit_is_skipped_and_one_under_it_is_read(home, appender, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 5 << 20)
    session = appender.start()
    appender.run(session, "large", output="x" * (2 << 20))
    add(session, b'{"blob":"' + b"x" * (6 << 20) + b'"}\n')
    appender.run(session, "next")

    assert skipped(appender) == {"oversize": 1}
    assert home.commands() == ["large", "next"]


def test_reading_in_small_slices_gives_the_same_calls_and_messages(appender):
    session = appender.start()
    for number in range(4):
        appender.say(session, f"question {number}", "answer")
        appender.run(session, f"step {number}", exit_code=number % 2)
    wanted = Kind.CALLS | Kind.MESSAGES

    whole = read_root(appender.provider, root_of(appender), kinds=wanted)
    sliced = read_root(appender.provider, root_of(appender), kinds=wanted, budget=1)

    assert pair_events(sliced.events) == pair_events(whole.events)
    assert sliced.of(Message) == whole.of(Message)


@pytest.mark.parametrize("provider", ["codex", "gemini", "hermes"])
def test_a_command_that_names_its_own_folder_keeps_the_sessions_too(home, provider):
    agent = home.agent(provider, {"codex": "legacy", "gemini": "json", "hermes": "json"}[provider])
    session = agent.start("/work/demo")
    agent.run(session, "MARK")
    key = "dir_path" if provider == "gemini" else "workdir"
    data = session.path.read_text()
    for quote in ('\\"', '"'):
        before = f"{quote}MARK{quote}"
        data = data.replace(f": {before}", f":{before}")
        data = data.replace(
            f":{before}", f":{quote}ls{quote},{quote}{key}{quote}:{quote}src{quote}"
        )
    session.path.write_text(data)
    export(provider)
    assert [(record["cwd"], record["workdir"]) for record in home.records()] == [
        ("/work/demo", "src")
    ]
