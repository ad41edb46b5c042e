import json
from dataclasses import replace

import pytest

from agentlogd.export.extraction import pair_events
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import discover, stat_source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, ToolCall, Usage
from agentlogd_exporters.qwen import AGENT
from tests.agents.qwen import MODEL, SHELL, shell_text
from tests.archive.fleet import write
from tests.exporting import export
from tests.readers.reading import FIXTURES, read_root


class Recording:
    """One session, written record by record."""

    def __init__(self, home):
        self.agent = home.agent("qwen")
        self.session = self.agent.start()
        self.root = home.path / ".qwen"

    def write(self, kind, **fields):
        self.agent.write(self.session, kind, **fields)

    def begin(self, *uses):
        self.agent.reply(self.session, *({"functionCall": each} for each in uses))

    def report(self, name="tool_call", **fields):
        self.agent.report(self.session, name, **fields)

    def end(self, response, call_id="a", **result):
        self.agent.answer(self.session, call_id, response, **result)

    def name(self, title):
        self.write("system", subtype="custom_title", systemPayload={"customTitle": title})

    def read(self):
        found = read_root("qwen", self.root)
        assert not found.skipped
        return found

    def calls(self):
        return pair_events(self.read().events)[0]


@pytest.fixture
def chat(home):
    return Recording(home)


def use(tool=SHELL, call_id="a", /, **arguments):
    return {"id": call_id, "name": tool, "args": arguments}


def returned(output, **result):
    return {"response": {"output": output}, "status": "success", **result}


def failed(error, status="error", **result):
    return {"response": {"error": error}, "status": status, **result}


def of_subagent(error):
    return {"response": {"error": error}}


CANCELLED = "[Operation Cancelled] Reason: "


@pytest.mark.parametrize(
    ("name", "ending", "expected"),
    [
        (SHELL, returned("cut", resultDisplay={"exitCode": 0}), {"status": "success"}),
        (SHELL, returned("cut", resultDisplay={"exitCode": 1}), {"status": "error"}),
        (
            SHELL,
            returned(shell_text(output="oops", exit_code=2)),
            {"exit_code": 2, "error": "oops"},
        ),
        (SHELL, failed(shell_text(output="oops", exit_code=2)), {"exit_code": 2, "error": "oops"}),
        (SHELL, returned(shell_text(output="\nExit Code: 9")), {"status": "success"}),
        (SHELL, returned(shell_text(exit_code=1) + "\n\nA hook's note"), {"exit_code": 1}),
        (SHELL, returned(shell_text(signal=9)), {"status": "error", "error": "ok\nSignal: 9"}),
        (SHELL, returned(shell_text(exit_code="(none)")), {"unclear": "inconclusive"}),
        (SHELL, returned("new words"), {"status": "unknown", "unclear": "unrecognized"}),
        (SHELL, returned("sed edit applied to a.py."), {"status": "success", "exit_code": None}),
        (SHELL, returned("Background shell started."), {"status": "success", "background": True}),
        (SHELL, returned("Command timed out after 9ms"), {"status": "error", "reason": "timeout"}),
        (SHELL, returned("Command was cancelled by user before it"), {"reason": "interrupted"}),
        (SHELL, failed(shell_text(output="Blocked: x", exit_code=1)), {"reason": None}),
        (SHELL, failed("A hook's words", errorType="execution_denied"), {"reason": "blocked"}),
        ("glob", failed("slow", errorType="execution_timeout"), {"reason": "timeout"}),
        ("glob", failed("Skipped because a permission request was"), {"reason": "skipped"}),
        (
            "glob",
            failed('Tool "glob" was canceled by the user.', "cancelled"),
            {"reason": "declined"},
        ),
        (
            SHELL,
            failed("x", "cancelled", executionStatus="cancelled", resultDisplay={"exitCode": 0}),
            {"status": "cancelled", "reason": "interrupted", "exit_code": None},
        ),
        ("glob", failed("x", "cancelled", executionStatus="not_started"), {"reason": "skipped"}),
        ("glob", failed("x", "cancelled"), {"status": "cancelled", "reason": None}),
        ("glob", returned("x", status="from the future"), {"unclear": "unrecognized"}),
        ("read_file", returned("Tool call cancelled\nExit Code: 1"), {"status": "success"}),
        ("glob", of_subagent("gone"), {"status": "error", "error": "gone"}),
        ("glob", of_subagent("Tool call cancelled by user abort."), {"reason": "interrupted"}),
        ("glob", of_subagent(CANCELLED + "User did not allow tool call"), {"reason": "declined"}),
        ("glob", of_subagent(CANCELLED + "Tool call cancelled by user."), {"reason": "skipped"}),
        (SHELL, of_subagent('This "x" invocation was denied by permission'), {"reason": "blocked"}),
        (SHELL, of_subagent("Command timed out after 9ms"), {"reason": "timeout"}),
        ("agent", returned("", resultDisplay={"status": "failed"}), {"status": "error"}),
        ("agent", returned("Background agent launched."), {"background": True}),
        ("ask_user_question", returned("User declined to answer."), {"reason": "declined"}),
        (
            "edit",
            returned("", resultDisplay={"diffStat": {"model_added_lines": 3}}),
            {"lines_added": 3, "lines_removed": 0},
        ),
    ],
)
def test_an_outcome_follows_the_evidence(chat, name, ending, expected):
    chat.begin(use(name))
    chat.end(**ending)
    [call] = chat.calls()
    assert {key: getattr(call, key) for key in expected} == expected
    assert call.ended_at > call.ts


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (use(command="ls", directory="src"), {"tool": "Bash", "cmd": "ls", "workdir": "src"}),
        (use("monitor", command="ls"), {"cmd": "ls", "background": True}),
        (use("read_file", absolute_path="/a"), {"tool": "Read", "file": "/a"}),
        (use("write_file", file_path="a", content="x\ny"), {"file": "a", "lines_added": 2}),
        (use("replace", old_string="x\ny", new_string="x"), {"tool": "Edit", "lines_removed": 1}),
        (use("notebook_edit", notebook_path="a"), {"file": "a", "lines_added": None}),
        (use("todo_write", todos=[{}, {}]), {"tool": "Write", "todo_count": 2}),
        (use("glob", pattern="*", path="src"), {"query": "*", "search_root": "src", "file": None}),
        (use("agent", subagent_type="scout", description="Look"), {"subject": "scout: Look"}),
        (use("ask_user_question", questions=[{"question": "Which?"}]), {"subject": "Which?"}),
        (use("skill", skill="changelog"), {"skill_name": "changelog"}),
        (
            use("tool_call", name="web_fetch", arguments={"url": "u"}),
            {"tool": "Browser", "native_tool": "web_fetch", "query": "u", "call_id": "a"},
        ),
        (
            use("tool_call", name="mcp__notes__find", arguments={"command": "x"}),
            {"mcp_server": "notes", "cmd": None},
        ),
    ],
)
def test_a_call_says_what_it_was_about(chat, stored, expected):
    chat.begin(stored)
    [call] = chat.calls()
    assert {key: getattr(call, key) for key in expected} == expected


def test_repeated_ids_are_different_calls_and_a_killed_one_takes_no_later_result(chat):
    chat.begin(use("glob"))
    chat.begin(use("glob"), use("glob"))
    chat.end(**failed("no"))
    chat.end(**returned("yes"))
    assert [call.status for call in chat.calls()] == ["pending", "error", "success"]


def test_after_a_kill_the_main_agents_events_tell_all_but_a_commands_success(chat):
    chat.begin(use("glob", "read"), use(SHELL, "ran"), use(SHELL, "refused"), use("agent", "open"))
    chat.report(call_id="read", status="success", duration_ms=5)
    chat.report(call_id="ran", status="success")
    chat.report(call_id="refused", status="cancelled", decision="reject")
    chat.report(call_id="open", status="error", agent="scout-open")
    assert [(call.reason or call.status, call.duration_ms) for call in chat.calls()] == [
        ("success", 5),
        ("pending", None),
        ("declined", None),
        ("pending", None),
    ]


@pytest.mark.parametrize(
    ("style", "event", "is_call"),
    [
        ("current", {"parent_call_id": "outer"}, True),
        ("current", {"agent": "managed-auto-memory-1"}, True),
        ("old", {"agent": "scout-1"}, True),
        ("current", {"agent": "scout-1"}, False),
        ("old", {}, False),
    ],
)
def test_an_event_is_a_call_only_where_no_record_has_it(chat, style, event, is_call):
    chat.agent.style = style
    chat.report("api_response", response_id="r", model="small")
    call = {"function_name": "glob", "function_args": {"pattern": "*"}, "duration_ms": 20}
    chat.report(response_id="r", status="error", error="no", **call, **event)
    found = [(c.query, c.error, c.origin.model, c.origin.subagent) for c in chat.calls()]
    assert found == [("*", "no", "small", "agent" in event)] * is_call
    assert all(call.ts < call.ended_at for call in chat.calls())


def test_a_held_call_gets_the_server_that_only_its_event_names(home, chat):
    chat.begin(use("lookup"))
    export("qwen")
    chat.report(function_name="lookup", status="success", mcp_server_name="notes")
    chat.end(**returned("found"))
    export("qwen")
    assert [record["mcp_server"] for record in home.records()] == ["notes"]


def test_a_subagents_call_goes_under_its_parents_session(chat):
    path = chat.session.path.parents[1] / f"subagents/{chat.session.id}/agent-scout-outer.jsonl"
    meta = {"toolUseId": "outer", "persistedCliFlags": {"model": "small"}}
    write(path.with_suffix(".meta.json"), json.dumps(meta))
    chat.session = replace(chat.session, path=path)
    chat.write("assistant", message={"parts": [{"functionCall": use("glob")}]}, gitBranch="main")
    chat.end({"output": ""}, durationMs=7)
    [call] = chat.calls()
    assert (call.status, call.duration_ms, call.parent_call_id) == ("success", 7, "outer")
    assert call.origin == Origin(chat.session.id, "/work/demo", "small", None, True, branch="main")


@pytest.mark.parametrize(("total", "output"), [(130, 30), (140, 40)])
def test_output_includes_thoughts_whichever_endpoint_counted(chat, total, output):
    counts = {"input": 100, "cached_content": 60, "output": 30, "thoughts": 10, "total": total}
    chat.report("api_response", **{f"{kind}_token_count": n for kind, n in counts.items()})
    chat.write("assistant", usageMetadata={"promptTokenCount": 100})
    [usage] = chat.read().of(Usage)
    assert (usage.input, usage.cache_read, usage.output, usage.reasoning) == (40, 60, output, 10)


def test_only_the_users_own_words_are_the_users(chat):
    def prompt(*texts, **fields):
        chat.write("user", message={"parts": [{"text": words} for words in texts]}, **fields)

    prompt("<system-reminder>x", "see @a", "\n--- Content from referenced files ---", "the file")
    prompt("typed", "from a hook", systemPayload={"displayText": "typed"})
    prompt("an agent has ended", subtype="notification")
    prompt("meanwhile", subtype="mid_turn_user_message")
    chat.end(
        **returned("", name="ask_user_question", resultDisplay={"answers": [{"answer": "red"}]})
    )
    chat.end(**returned("User has provided the following answers: printed"))
    chat.agent.reply(chat.session, {"text": "musing", "thought": True}, {"text": "Done."})
    said = [message.text for message in chat.read().of(Message)]
    assert said == ["see @a", "typed", "meanwhile", "red", "Done."]


def test_a_copy_belongs_to_the_session_and_folder_in_which_it_was_written(chat):
    agent, first = chat.agent, chat.session
    agent.run(first, "one")
    agent.move(first, "/work/other")
    agent.run(first, "two")
    agent.run(second := agent.fork(first), "three")
    agent.run(third := agent.fork(second), "four")
    agent.rewrite(first)

    def in_third():
        source = stat_source(str(chat.root), str(third.path))
        events = AGENT.read(source, b"", Request(Kind.CALLS)).events
        return [(call.origin, call.copied) for call in events if isinstance(call, ToolCall)]

    assert in_third() == [
        (Origin(first.id, "/work/demo", MODEL), True),
        (Origin(first.id, "/work/other", MODEL), True),
        (Origin(second.id, "/work/other", MODEL, first.id), True),
        (Origin(third.id, "/work/other", MODEL, second.id), False),
    ]
    agent.delete(second)
    assert in_third()[:3] == [(Origin(second.id, "/work/other", MODEL), True)] * 3


def test_the_last_title_stands_and_a_fork_takes_it_over(chat):
    chat.name("First")
    chat.name("Second")
    fork = chat.agent.fork(chat.session)
    titles = {f.origin.session_id: f.title for f in chat.read().of(SessionFacts) if f.title}
    assert titles == {chat.session.id: "Second", fork.id: "Second"}


def test_only_transcripts_and_the_subagents_metadata_are_taken(tmp_path):
    sources = ["chats/a.jsonl", "chats/archive/b.jsonl", "subagents/a/agent-x.jsonl"]
    others = ["chats/a.ledger.jsonl", "chats/a.runtime.json", "memory/MEMORY.md", "meta.json"]
    for name in [*sources, *others, "subagents/a/agent-x.meta.json", "chats/a.db"]:
        write(tmp_path / "projects/-p" / name, "")
    listing = discover(AGENT.layout, str(tmp_path), sidecars=True)
    assert sorted(each.relative_path.split("/", 2)[2] for each in listing.sources) == sources
    assert [AGENT.archiving.owner(sidecar) for sidecar in listing.sidecars] == [Origin("a")]
    assert listing.unknown == [f"{tmp_path}/projects/-p/chats/a.db"]


def test_the_recorded_samples_hold_nothing_strange():
    found = read_root("qwen", FIXTURES / "qwen/.qwen")
    assert not found.skipped
    assert {call.status for call in pair_events(found.events)[0]} == {
        "success",
        "error",
        "cancelled",
    }


def test_other_homes_and_the_resume_command(tmp_path):
    settings = {"advanced": {"runtimeOutputDir": "/elsewhere"}}
    write(tmp_path / "settings.json", json.dumps(settings))
    roots = AGENT.override_roots({"QWEN_HOME": str(tmp_path), "QWEN_RUNTIME_DIR": "relative"})
    assert list(map(str, roots)) == [str(tmp_path), "/elsewhere"]
    assert AGENT.resume_command(Origin("a-1")) == ["qwen", "--resume", "a-1"]
    assert AGENT.resume_command(Origin("--yolo")) is None
