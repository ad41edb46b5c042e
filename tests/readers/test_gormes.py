"""What is particular to Gormes: lines with no id and no result, shared by all sessions."""

import json
import shutil

import pytest

from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, ToolCall
from agentlogd_exporters.gormes import AGENT
from agentlogd_exporters.gormes.bolt import file_of_bucket, read_buckets
from tests.agents.base import append
from tests.exporting import export
from tests.history.asking import catch_up, chat, found, sessions
from tests.readers.reading import read_root

DEADLINE = "context deadline exceeded"


@pytest.fixture
def agent(home):
    return home.agent("gormes")


def read(agent, event_type, **more):
    return read_root("gormes", agent.root, **more).of(event_type)


@pytest.mark.parametrize(
    ("tool", "status", "error", "expected"),
    [
        ("now", "completed", "", ("success", None, None)),
        ("terminal", "completed", "", ("unknown", None, "inconclusive")),
        ("patch", "completed", "", ("unknown", None, "inconclusive")),
        ("browser_back", "completed", "", ("unknown", None, "inconclusive")),
        ("now", "unknown", "", ("unknown", None, "inconclusive")),
        ("now", "postponed", "", ("unknown", None, "unrecognized")),
        ("now", ["completed"], "", ("unknown", None, "unrecognized")),
        ("lookup", "failed", 'unknown tool: "lookup"', ("error", None, None)),
        ("terminal", "failed", DEADLINE, ("error", "timeout", None)),
        ("web_search", "failed", f"request: {DEADLINE}", ("error", "timeout", None)),
        ("lookup", "failed", f"no page on {DEADLINE}", ("error", None, None)),
        ("terminal", "cancelled", "tool execution cancelled", ("cancelled", "interrupted", None)),
        ("terminal", "failed", "context canceled", ("cancelled", "interrupted", None)),
        ("terminal", "blocked", "no", ("error", "blocked", None)),
        ("terminal", "dangerous_command_blocked", "no", ("error", "blocked", None)),
        ("terminal", "approval_denied_noninteractive", "no", ("error", "blocked", None)),
    ],
)
def test_an_outcome_needs_evidence(agent, tool, status, error, expected):
    agent.log("s", tool, status=status, error=error)
    [call] = read(agent, ToolCall)
    assert (call.status, call.reason, call.unclear) == expected
    assert call.error == (error if call.status == "error" else None)


def test_a_cancelled_call_that_took_no_time_has_no_reason(agent):
    agent.log("s", "terminal", status="cancelled", duration_ms=0)
    assert [(call.status, call.reason) for call in read(agent, ToolCall)] == [("cancelled", None)]


@pytest.mark.parametrize(
    ("tool", "args", "fields"),
    [
        ("terminal", {"command": "ls", "workdir": "/a"}, {"cmd": "ls", "workdir": "/a"}),
        ("execute_code", {"language": "sh", "code": "ls"}, {"cmd": "ls"}),
        ("execute_code", {"code": "print(1)"}, {"cmd": None, "subject": "print(1)"}),
        ("write_file", {"path": "a", "content": "KEPT OUT"}, {"tool": "Write", "file": "a"}),
        ("patch", {"patch": "*** Add File: a\n+KEPT OUT\n*** Delete File: b"}, {"files": [*"ab"]}),
        ("search_files", {"pattern": "x", "path": "a"}, {"query": "x", "search_root": "a"}),
        ("web_extract", {"urls": ["a", 7, "b"]}, {"query": "a b"}),
        ("browser_type", {"text": "KEPT OUT"}, {"tool": "Browser"}),
        ("todo", {"todos": [1, 2]}, {"todo_count": 2}),
        ("skill_view", {"name": "tidy"}, {"skill_name": "tidy"}),
        ("mcp__notes__find", [1], {"mcp_server": "notes"}),
        ("", None, {"tool": "unknown"}),
    ],
)
def test_only_named_arguments_are_taken(agent, tool, args, fields):
    agent.log("s", tool, args)
    [call] = read(agent, ToolCall)
    assert {name: getattr(call, name) for name in fields} == fields
    assert "KEPT OUT" not in repr(call)


def test_a_call_began_its_duration_before_its_line(agent):
    agent.log("s", "now", timestamp="2025-03-02T00:00:01.123456789Z", duration_ms=1500)
    [call] = read(agent, ToolCall)
    assert (call.ts, call.ended_at) == ("2025-03-01T23:59:59.623Z", "2025-03-02T00:00:01.123Z")


def test_equal_lines_are_as_many_calls_however_they_are_read(home, agent):
    for _ in range(3):
        agent.log("s", "now", timestamp="2025-03-02T00:00:00Z")
        export("gormes")
    shutil.copytree(agent.root / "tools", agent.root / "profiles/clone/tools")
    export("gormes")

    assert len(home.records()) == 3
    assert read(agent, ToolCall, budget=1) == read(agent, ToolCall)


def test_damage_costs_only_its_own_line_and_half_a_line_waits(home, agent):
    session = agent.start()
    for cmd in ("first", "torn", "after the torn one", "in pieces"):
        agent.run(session, cmd)
    first, torn, after, last = agent.audit.read_bytes().splitlines(True)
    strange = b'[1]\n{"tool":7}\n' + bytes(99)
    agent.audit.write_bytes(first + strange + torn[:50] + after + last[:50])
    assert export("gormes").reports["gormes"].skipped == {"malformed": 3}
    append(agent.audit, last[50:])
    export("gormes")
    assert home.commands() == ["after the torn one", "first", "in pieces"]


def test_copies_of_a_turn_count_once_and_the_same_words_later_count_again(agent):
    session = agent.start()
    for _ in range(2):
        agent.say(session, "ok", "Good.")
    fork = agent.fork(session)
    agent.rewrite(session)
    agent.say(fork, "ok", "Good.")

    messages = read(agent, Message)

    assert len({message.key for message in messages}) == 6
    assert [m.copied for m in messages if m.origin.session_id == fork.id] == [True] * 4 + [
        False
    ] * 2
    assert read(agent, Message, budget=1) == messages


def test_only_new_turns_are_read_and_a_new_database_from_its_start(agent):
    session = agent.start()
    agent.say(session, "one", "two")
    checkpoints = read_root("gormes", agent.root).checkpoints
    agent.say(session, "three", "four")
    assert [m.text for m in read(agent, Message, checkpoints=checkpoints)] == ["three", "four"]
    (agent.root / "memory.db").unlink()
    agent.say(session, "five", "six")
    assert [m.text for m in read(agent, Message, checkpoints=checkpoints)] == ["five", "six"]


def test_a_scheduled_jobs_prompt_loses_its_preamble(agent):
    preamble = "[SYSTEM: You are running as a scheduled cron job. Say [SILENT] if idle.]\n\n"
    agent.say(agent.start(), f"{preamble}Digest [daily]", "Nothing.")
    assert read(agent, Message)[0].text == "Digest [daily]"


def test_titles_and_tokens_follow_the_sessions_record(home, agent):
    session = agent.start()
    agent.note(session, tokens_in_total=100, tokens_out_total=7)
    export("gormes")
    agent.note(session, title="Tidy up", tokens_in_total=250, tokens_out_total=9)
    export("gormes")

    assert [(r["input"], r["output"]) for r in home.records("usage")] == [(100, 7), (150, 2)]
    assert [facts.title for facts in read(agent, SessionFacts)] == ["Tidy up"]


def test_turns_are_read_beside_a_damaged_sessions_file(agent):
    agent.say(agent.start(), "one", "two")
    (agent.root / "sessions.db").write_bytes(b"x" * 9000)
    assert len(read(agent, Message, kinds=Kind.MESSAGES)) == 2


def test_a_command_in_an_excluded_folder_takes_its_session_out_from_then_on(home, agent):
    home.configure('exclude_projects = ["/work/hush"]')
    hidden, kept = chat(agent, "walrus"), chat(agent, "narwhal")
    agent.log(hidden.id, "terminal", {"command": "quokka", "workdir": "/work/hush/src"})
    agent.say(hidden, "quokka", "quokka")
    agent.run(hidden, "quokka")
    agent.log(kept.id, "terminal", {"command": "ls", "workdir": "/work/hush-not"})
    agent.say(agent.fork(hidden), "more", "yes")
    catch_up()

    assert [(record["cmd"], record.get("cwd")) for record in home.records()] == [("ls", None)]
    assert (found("quokka"), found("narwhal")) == ([], [kept.id])


def test_a_sub_agent_is_a_session_of_its_own(agent):
    session = chat(agent, "delegate")
    agent.log("", "echo", source="delegate_task", agent_id="sa_ONE")
    catch_up()
    assert [each.session_id for each in sessions()] == [session.id]
    assert [call.origin for call in read(agent, ToolCall)] == [Origin("sa_ONE", subagent=True)]


@pytest.mark.parametrize(
    ("origin", "command"),
    [
        (Origin("sess-1"), ["gormes", "--resume", "sess-1"]),
        (Origin("sa_ONE", subagent=True), None),
        (Origin("cron:daily:1"), None),
        (Origin("no-session"), None),
        (Origin("--help"), None),
    ],
)
def test_the_resume_command(origin, command):
    assert AGENT.resume_command(origin) == command


def test_a_variable_that_names_a_profile_adds_its_whole_home():
    environment = {"GORMES_HOME": "/g/profiles/office", "XDG_DATA_HOME": "/data"}
    assert [*map(str, AGENT.override_roots(environment))] == ["/g", "/data/gormes"]


@pytest.mark.parametrize("number", [0, 1, 500])
def test_a_bucket_that_was_written_reads_back(tmp_path, number):
    entries = {f"s{n}".encode(): json.dumps({"title": "x" * n}).encode() for n in range(number)}
    (path := tmp_path / "sessions.db").write_bytes(file_of_bucket("bucket", entries))
    snapshot = read_buckets(path, ["bucket"])
    assert (snapshot.buckets["bucket"], snapshot.has_damaged_meta) == (entries, False)
