"""OpenCode and Kilo: outcomes, copies, tokens, and finding rows that change in place."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import stat_source
from agentlogd_exporters.events import Kind, Message, SessionFacts, ToolCall, Usage
from agentlogd_exporters.opencode import AGENT, reader
from tests.agents.opencode import STEP, spent, tool
from tests.exporting import export
from tests.readers.reading import read_root

ABORTED = "\n\n<shell_metadata>\nUser aborted the command\n</shell_metadata>"
TIMED_OUT = "\n<bash_metadata>\ntool terminated command after exceeding timeout 5\n</bash_metadata>"
EMPTY_RESULT = "<task>\n<task_result>\n\n</task_result>\n</task>"
REFUSED = "The user rejected permission to use this specific tool call"
LS = {"command": "ls"}


@pytest.fixture
def agent(home):
    return home.agent("opencode")


@pytest.fixture(params=["database", "tree"])
def either(home, request):
    return home.agent("opencode", request.param)


def read(agent, checkpoints=None, **options):
    return read_root("opencode", agent.root, checkpoints, **options)


def distinct(found, event_type):
    return list({event.key: event for event in found.of(event_type)}.values())


def calls_of(agent, *parts, **fields):
    agent.add(agent.start(), "assistant", STEP, *parts, **fields)
    found = read(agent)
    assert not found.skipped
    return distinct(found, ToolCall)


def command(output="", **metadata):
    return tool("bash", LS, output=output, metadata=metadata)


def failed(error, name="bash", arguments=LS, **state):
    return tool(name, arguments, "error", error=error, **state)


@pytest.mark.parametrize(
    ("part", "status", "why"),
    [
        (command(exit=0), "success", None),
        (command(ABORTED, exit=0), "success", None),
        (command(TIMED_OUT, exit=1), "error", None),
        (command(ABORTED, exit=None), "cancelled", "interrupted"),
        (command(TIMED_OUT, exit=None), "error", "timeout"),
        (command(ABORTED + TIMED_OUT, exit=None), "error", "timeout"),
        (command("User aborted the command", exit=None), "error", None),
        (tool("bash", LS, metadata={"exit": None, "output": TIMED_OUT}), "error", "timeout"),
        (command("no exit code"), "unknown", "unrecognized"),
        (tool("bash", LS, "running"), "pending", None),
        (tool("bash", LS, "postponed"), "unknown", "unrecognized"),
        (failed("Error: Tool execution aborted"), "cancelled", "interrupted"),
        (failed("Task cancelled", "task"), "cancelled", "interrupted"),
        (failed(REFUSED), "cancelled", "declined"),
        (failed("The user dismissed this question", "question"), "cancelled", "declined"),
        (failed("The user has specified a rule which prevents you"), "error", "blocked"),
        (failed("File not found: Task cancelled", "read"), "error", None),
        (failed("Task was still running when this session was forked.", "task"), "pending", None),
        (tool("suggest", {}, metadata={"dismissed": True}), "cancelled", "declined"),
        (tool("invalid", {"tool": "frobnicate"}), "error", None),
        (tool("background_process", {}, title="Background process not found"), "error", None),
        (tool("execute", {}, metadata={"error": True}), "cancelled", "interrupted"),
        (tool("task", {}, output=EMPTY_RESULT), "success", None),
        (tool("read", {}, output=REFUSED), "success", None),
    ],
)
def test_outcomes(agent, part, status, why):
    [call] = calls_of(agent, part)
    assert (call.status, call.reason or call.unclear) == (status, why)


@pytest.mark.parametrize(
    ("part", "status", "reason"),
    [
        (command(exit=2), "error", None),
        (command(timeout=True), "error", "timeout"),
        (failed("Tool execution interrupted"), "cancelled", "interrupted"),
    ],
)
def test_outcomes_of_the_next_engine(home, part, status, reason):
    parts = part, failed("Tool execution interrupted", arguments={})  # That one never ran.
    [call] = calls_of(home.agent("opencode", "next"), *parts)
    assert (call.status, call.reason, call.origin.cwd) == (status, reason, "/work/demo")


@pytest.mark.parametrize(
    "part",
    [
        tool("bash", {}, "pending", raw=""),
        failed("Tool execution aborted", arguments={}, raw="", metadata={"interrupted": True}),
        failed("Tool execution aborted", arguments={}),
        failed("Task was still pending when this session was forked.", "task", {}),
    ],
)
def test_a_call_whose_arguments_never_arrived_is_no_call(agent, part):
    assert not calls_of(agent, part)


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        (tool("bash", LS | {"workdir": "src"}), {"cmd": "ls", "workdir": "src"}),
        (tool("glob", {"pattern": "*", "path": "src"}), {"query": "*", "search_root": "src"}),
        (tool("skill", {"name": "style"}), {"tool": "Read", "skill_name": "style"}),
        (tool("invalid", {"tool": "frobnicate"}), {"native_tool": "frobnicate"}),
        (tool("question", {"questions": [{"question": "Ship?"}]}), {"subject": "Ship?"}),
        (tool("write", {"filePath": "a", "content": "1\n2\n"}), {"file": "a", "lines_added": 2}),
        (
            tool("task", {"subagent_type": "a", "description": "b"}, metadata={"background": True}),
            {"subject": "a: b", "background": True},
        ),
        (
            tool(
                "apply_patch",
                {"patchText": "*** Update File: a\n+x\n*** Add File: b\n"},
                metadata={"files": [{"additions": 3, "deletions": 1}, {"additions": 2}]},
            ),
            {"files": ["a", "b"], "lines_added": 5, "lines_removed": 1},
        ),
        (tool("read", {}, time={"start": 10**12, "end": 10**12 + 7}), {"duration_ms": 7}),
    ],
)
def test_what_a_call_was_about(agent, part, fields):
    [call] = calls_of(agent, part)
    assert {name: getattr(call, name) for name in fields} == fields


def test_an_empty_task_waits_for_its_message_which_may_say_that_it_was_aborted(home, either):
    session = either.start()
    part = tool("task", {}, output=EMPTY_RESULT)
    message = either.add(session, "assistant", STEP, part, has_ended=False)
    export("opencode")
    assert not home.records()
    message["info"]["error"] = {"name": "MessageAbortedError"}
    either.store(session, message)
    export("opencode")
    assert [record["reason"] for record in home.records()] == ["interrupted"]


def test_only_what_was_typed_or_said_is_a_message(either):
    def words(text, **flags):
        return {"type": "text", "text": text, **flags}

    session = either.start()
    either.add(session, "user", words('"say \\"hi\\""\n'), words("added", synthetic=True))
    either.add(session, "user", words('"a b" or "c"'), words("hidden", ignored=True))
    either.add(session, "user", {"type": "subtask", "command": "check", "prompt": "the sum"})
    either.add(session, "assistant", command(exit=0))
    either.add(session, "assistant", STEP, words("a summary"), summary=True)
    answered = tool("question", {}, metadata={"answers": [["Yes"]]})
    refused = failed(f"{REFUSED} with the following feedback: not there")
    either.add(session, "assistant", STEP, words("Asking."), answered, refused)
    either.add(session, "assistant", STEP, words("half a sen"), has_ended=False)

    found = read(either)

    said = ['say "hi"', '"a b" or "c"', "/check the sum", "!ls", "Asking.", "Yes", "not there"]
    assert sorted(message.text for message in distinct(found, Message)) == sorted(said)
    assert len(distinct(found, ToolCall)) == 2  # The user's own command is none.


@pytest.mark.parametrize(("total", "output"), [(1080, 50), (1085, 55), (None, 50)])
def test_reasoning_is_added_to_the_output_only_if_the_total_says_so(agent, total, output):
    agent.add(agent.start(), "assistant", STEP, spent(10, 50, 5, total, cost=0.5))
    [usage] = read(agent).of(Usage)
    assert (usage.output, usage.reasoning, usage.reported_cost_usd) == (output, 5, 0.5)


def test_a_copy_has_the_key_and_session_of_its_original_and_a_repeat_has_not(either):
    first = either.start()
    task = tool("task", {"task_id": "ses_1"}, output="done")
    either.add(first, "assistant", STEP, command(exit=0), command(exit=0), task)
    task["state"]["input"]["task_id"] = "ses_2"  # As Kilo does in its copy.
    either.start("/work/unrelated")
    second = either.fork(first)
    either.add(second, "assistant", STEP, command(exit=0))
    third = either.fork(second)

    found = read(either)

    owners = {(call.key, call.origin.session_id) for call in found.of(ToolCall)}
    assert sorted(owner for _, owner in owners) == sorted([first.id] * 3 + [second.id])
    assert len({call.key for call in found.of(ToolCall) if not call.copied}) == 4
    parents = {f.origin.session_id: f.origin.parent_session_id for f in found.of(SessionFacts)}
    assert [parents[each.id] for each in (first, second, third)] == [None, first.id, second.id]


def test_the_tree_and_two_databases_give_their_union(home, agent):
    tree = home.agent("opencode", "tree")
    session = tree.start()
    tree.run(session, "in all three")
    call = tree.begin(session, "ends in the databases")
    agent.now = tree.now
    agent.rewrite(session)
    agent.finish(call)
    shutil.copy(agent.database_path, agent.root / "opencode-dev.db")
    agent.run(session, "in one")
    export("opencode")
    assert sorted(home.commands()) == ["ends in the databases", "in all three", "in one"]


def test_the_trees_of_early_releases_are_read(home):
    tree = home.agent("opencode", "tree")
    tree.run(session := tree.start(), "ls")
    early = tree.root / "project/demo/storage/session"
    (early / "part").mkdir(parents=True)
    (tree.root / "storage/session/demo").rename(early / "info")
    (tree.root / "storage/message").rename(early / "message")
    (tree.root / "storage/part").rename(early / "part" / session.id)
    found = read(tree)
    assert [call.cmd for call in distinct(found, ToolCall)] == ["ls"]
    assert {facts.origin.cwd for facts in found.of(SessionFacts)} == {"/work/demo"}


def test_a_call_after_an_undo_is_found_although_it_has_the_same_row_ids(home, agent):
    session = agent.start()
    for cmd in ("kept", "undone"):
        agent.run(session, cmd)
    export("opencode")
    agent.undo(session)
    agent.run(session, "instead")
    export("opencode")
    assert home.commands() == ["instead", "kept", "undone"]


def test_only_messages_that_are_new_or_have_changed_are_read_again(agent):
    session, other = agent.start(), agent.start()
    agent.begin(agent.start(), "killed")
    agent.begin(session, "aborted")
    agent.run(other, "old")
    checkpoints = read(agent).checkpoints
    message, part = session.private["open"]
    part["state"] |= {"status": "error", "error": "Tool execution aborted"}
    agent.store(session, message)  # In the same millisecond, and with no new row.
    agent.run(other, "new")

    found = read(agent, checkpoints)

    calls = {call.cmd: call.status for call in found.of(ToolCall)}
    assert calls == {"aborted": "cancelled", "new": "success"}
    assert not read(agent, found.checkpoints).events


def test_a_new_call_does_not_wait_for_a_backlog(agent, monkeypatch):
    monkeypatch.setattr(reader, "MAX_SLICE_ROWS", 6)
    monkeypatch.setattr(reader, "RECENT_ROWS", 3)
    session = agent.start()
    for number in range(8):
        agent.run(session, f"old {number}")
    source = stat_source(str(agent.root), str(session.path))
    first = AGENT.read(source, b"", Request(Kind.CALLS))
    agent.run(session, "live")
    second = AGENT.read(source, first.checkpoint, Request(Kind.CALLS))
    assert [call.cmd for call in second.events] == ["old 2", "old 3", "live"]
    assert len(distinct(read(agent), ToolCall)) == 9


def test_a_title_is_found_although_renaming_changes_no_time(agent):
    session = agent.start()
    first = read(agent)
    agent.rename(session, "Greeting")
    assert [facts.title for facts in first.of(SessionFacts)] == [None]
    assert [f.title for f in read(agent, first.checkpoints).of(SessionFacts)] == ["Greeting"]


def test_a_damaged_or_strange_row_costs_only_itself(agent):
    session = agent.start()
    agent.add(session, "assistant", STEP, {"type": "hologram"}, {"type": "patch"}, command(exit=0))
    broken = agent.add(session, "assistant", STEP, command(exit=0))
    with closing(sqlite3.connect(session.path)) as database, database:
        database.execute("UPDATE part SET data = '{\"ty' WHERE data LIKE '%patch%'")
        database.execute("UPDATE message SET data = '[]' WHERE id = ?", (broken["id"],))
    found = read(agent)
    assert found.skipped == {("unknown_type", "hologram"): 1, ("malformed", ""): 2}
    assert len(found.of(ToolCall)) == 1


@pytest.mark.parametrize("provider", ["opencode", "kilo"])
@pytest.mark.parametrize("place", ["work.sqlite", "~/elsewhere/work"])
def test_a_variable_can_name_any_file(home, provider, place):
    agent = home.agent(provider)
    agent.run(agent.start(), "ls")
    home.env[f"{provider.upper()}_DB"] = place = place.replace("~", str(home.path))
    (agent.root / place).parent.mkdir(exist_ok=True)
    agent.database_path.rename(agent.root / place)
    home.real.run("--once")
    assert home.commands() == ["ls"]
