import pytest

from agentlogd.export.extraction import pair_events
from agentlogd_exporters.copilot import AGENT
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Message, Origin, SessionFacts, ToolCall, Usage
from tests.agents.base import append
from tests.agents.copilot import MODEL
from tests.archive.fleet import write
from tests.exporting import export
from tests.readers.reading import FIXTURES, read_root

PATCH = (
    "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Add File: b.md\n+z\n*** End Patch\n"
)


class Recording:
    """One session, written event by event."""

    def __init__(self, home):
        self.agent = home.agent("copilot")
        self.session = self.agent.start()
        self.root = home.path / ".copilot"

    def write(self, kind, **data):
        self.agent.write(self.session, kind, **data)

    def begin(self, name="bash", call_id="a", arguments=None, **data):
        start = {"toolCallId": call_id, "toolName": name, "arguments": arguments or {}}
        self.write("tool.execution_start", **start, **data)

    def end(self, call_id="a", **data):
        self.write("tool.execution_complete", toolCallId=call_id, **data)

    def read(self):
        whole, by_line = (read_root("copilot", self.root, budget=size) for size in (1 << 20, 1))
        assert pair_events(whole.events) == pair_events(by_line.events)
        assert not whole.skipped
        return whole

    def calls(self):
        return pair_events(self.read().events)[0]


@pytest.fixture
def chat(home):
    return Recording(home)


def returned(content, **data):
    return {"success": True, "result": {"content": content}, **data}


def failed(code, message="no", **data):
    return {"success": False, "error": {"code": code, "message": message}, **data}


def tokens(whole_input, cached, output):
    return {"inputTokens": whole_input, "cacheReadTokens": cached, "outputTokens": output}


GUARDED = {"properties": {"shell_error_category": "kill_command_blocked"}}


@pytest.mark.parametrize(
    ("name", "ending", "expected"),
    [
        ("bash", returned("", shellExecution={"exitCode": 0}), {"status": "success"}),
        (
            "bash",
            returned(
                "oops\n<shellId: 1 completed with exit code 2>", shellExecution={"exitCode": 2}
            ),
            {"status": "error", "exit_code": 2, "error": "oops"},
        ),
        ("powershell", returned("oops\n<exited with exit code -1>"), {"exit_code": -1}),
        ("read_bash", returned("<command with id: a exited with exit code 4>"), {"exit_code": 4}),
        (
            "bash",
            returned("<exited with exit code 9>\n<exited with exit code 0>"),
            {"status": "success", "exit_code": 0},
        ),
        (
            "bash",
            returned("<command started in background with shellId: a>\n<exited with exit code 1>"),
            {"status": "error", "background": False},
        ),
        (
            "bash",
            returned("<command started in detached background with shellId: a>"),
            {"status": "success", "background": True},
        ),
        (
            "bash",
            returned("so far\n<command with shellId: a is still running after 9 seconds.>"),
            {"status": "success", "background": True},
        ),
        ("bash", returned("<shellId: a failed to start detached command: x>"), {"status": "error"}),
        ("bash", returned("new words"), {"status": "unknown", "unclear": "unrecognized"}),
        ("bash", {"success": True}, {"status": "unknown", "unclear": "inconclusive"}),
        ("read_bash", returned("so far"), {"status": "success", "background": True}),
        ("list_bash", returned("<exited with exit code 9>"), {"status": "success"}),
        ("view", returned("<exited with exit code 9>"), {"status": "success"}),
        ("view", {}, {"status": "unknown", "unclear": "unrecognized"}),
        ("view", failed("failure", "gone"), {"status": "error", "reason": None, "error": "gone"}),
        ("bash", failed("denied", "Denied by preToolUse hook: x"), {"reason": "blocked"}),
        ("bash", failed("failure", toolTelemetry=GUARDED), {"reason": "blocked"}),
        ("bash", failed("denied", "The user rejected this tool call."), {"reason": "declined"}),
        ("bash", failed("failure", "The user rejected this tool call."), {"status": "error"}),
        ("bash", failed("rejected"), {"reason": "declined"}),
        ("notes-lookup", failed("timeout"), {"status": "error", "reason": "timeout"}),
        ("bash", failed("interrupted", model="resumed"), {"status": "cancelled", "reason": None}),
        ("ask_user", returned("User cancelled the request."), {"reason": "declined"}),
        ("ask_user", returned("User responded: User cancelled"), {"status": "success"}),
    ],
)
def test_an_outcome_follows_the_evidence(chat, name, ending, expected):
    chat.begin(name)
    chat.end(**ending)
    [call] = chat.calls()
    assert {key: getattr(call, key) for key in expected} == expected
    assert call.ended_at > call.ts and call.origin.model == MODEL


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("bash", {"command": "ls"}, {"tool": "Bash", "cmd": "ls"}),
        ("write_bash", {"input": "hunter2{enter}"}, {"tool": "Bash", "cmd": None}),
        ("create", {"path": "a", "file_text": "x\ny\n"}, {"file": "a", "lines_added": 2}),
        ("edit", {"old_str": "x\ny", "new_str": "x"}, {"lines_added": 0, "lines_removed": 1}),
        ("apply_patch", PATCH, {"files": ["a.py", "b.md"], "lines_added": 2, "lines_removed": 1}),
        ("str_replace_editor", {"command": "view", "path": "a"}, {"tool": "Read", "file": "a"}),
        ("grep", {"pattern": "x", "paths": ["a", "b"]}, {"query": "x", "search_root": "a, b"}),
        ("rg", {"pattern": "x", "paths": "a"}, {"tool": "Grep", "search_root": "a"}),
        (
            "task",
            {"agent_type": "explore", "description": "Look", "mode": "background"},
            {"subject": "explore: Look", "background": True},
        ),
        ("ask_user", {"message": "Which?"}, {"tool": "UserInput", "subject": "Which?"}),
        ("skill", {"skill": "changelog"}, {"tool": "skill", "skill_name": "changelog"}),
        ("notes-lookup", {"path": "a", "command": "b"}, {"file": None, "cmd": None}),
    ],
)
def test_a_call_says_what_it_was_about(chat, name, arguments, expected):
    chat.begin(name, arguments=arguments)
    [call] = chat.calls()
    assert {key: getattr(call, key) for key in expected} == expected


def test_a_result_goes_to_the_call_of_its_own_agent(chat):
    chat.begin("task")
    chat.begin("view", agent="child", parentToolCallId="a")
    chat.end(**returned("done"))
    chat.end(agent="child", **failed("failure"))
    chat.end(**failed("failure"))
    assert [(c.status, c.origin.subagent, c.parent_call_id) for c in chat.calls()] == [
        ("success", False, None),
        ("error", True, "a"),
    ]


def test_esc_ends_neither_a_killed_call_nor_those_of_background_agents(chat):
    chat.begin(call_id="killed")
    chat.write("session.resume")
    for name, parent, mode in [("far", None, "background"), ("inner", "far", "sync")]:
        chat.begin("task", name, agent=parent)
        chat.write("subagent.started", agent=name, toolCallId=name, executionMode=mode)
    chat.end("far", **returned("started"))
    chat.begin(call_id="goes on", agent="inner")
    chat.begin("task", "near")
    chat.write("subagent.started", agent="near", toolCallId="near", executionMode="sync")
    chat.begin(call_id="asked", agent="near")
    chat.write("permission.completed", toolCallId="asked", result={"kind": "cancelled"})
    chat.write("abort")
    chat.begin(call_id="too late", agent="near")
    chat.write("subagent.completed", agent="near", toolCallId="near", cancelled=True)
    assert {call.call_id: call.reason or call.status for call in chat.calls()} == {
        "killed": "pending",
        "far": "success",
        "inner": "pending",
        "goes on": "pending",
        "near": "interrupted",
        "asked": "declined",
        "too late": "interrupted",
    }


def test_a_held_call_gets_the_model_that_only_its_result_names(home, chat):
    chat.begin("view", parentToolCallId="outer")
    export("copilot")
    chat.end(parentToolCallId="outer", model="small", **returned(""))
    export("copilot")
    assert [record["model"] for record in home.records()] == ["small"]


def test_tokens_count_once_through_three_generations_and_a_fork(chat):
    def leave(*counts, **data):
        chat.write("session.shutdown", modelMetrics={"m": {"usage": tokens(*counts)}}, **data)

    leave(100, 60, 10)
    leave(20, 5, 2)
    leave(50, 15, 5, eventsFileSizeBytes=1)
    chat.session = chat.agent.fork(chat.session)
    leave(57, 15, 6, eventsFileSizeBytes=2)
    chat.write("session.usage_record", usage=tokens(9, 4, 3) | {"cacheWriteTokens": 2})
    chat.write("session.compaction_complete", compactionTokensUsed=tokens(8, 0, 8))
    chat.write("model.model_call_success", usage=tokens(8, 0, 8))
    leave(66, 19, 9, eventsFileSizeBytes=3, usageAccountingWatermarks={})
    spent = [(u.input, u.cache_read, u.output) for u in chat.read().of(Usage) if not u.copied]
    assert spent == [(40, 60, 10), (15, 5, 2), (20, 10, 3), (7, 0, 1), (3, 4, 3), (8, 0, 8)]


def test_a_compaction_counts_under_its_older_field_names_too(chat):
    used = {"input": 9, "cachedInput": 4, "output": 3}
    chat.write("session.compaction_complete", compactionTokensUsed=used)
    assert [(u.input, u.cache_read, u.output) for u in chat.read().of(Usage)] == [(5, 4, 3)]


def test_only_the_users_own_words_are_the_users(chat):
    chat.write("user.message", content="typed", transformedContent="typed, and a reminder")
    chat.write("user.message", content="a skill's", source="skill-pdf")
    chat.write("user.message", content="go on", isAutopilotContinuation=True)
    chat.write("user.message", content="a task", source="agent-1", agent="child")
    chat.write("tool.user_requested", toolCallId="own", arguments={"command": "ls"})
    chat.end("own", **returned(""))
    chat.begin()
    refusal = {"kind": "denied-interactively-by-user", "feedback": "keep it"}
    chat.write("permission.completed", toolCallId="a", result=refusal)
    chat.end(**failed("denied"))
    chat.begin("ask_user")
    chat.end(**returned("User responded: red"))
    said = [(message.text, message.origin.subagent) for message in chat.read().of(Message)]
    assert said == [
        ("typed", False),
        ("a task", True),
        *((words, False) for words in ("!ls", "keep it", "red")),
    ]
    assert [call.reason or call.status for call in chat.calls()] == ["declined", "success"]


def test_a_copy_keeps_its_session_and_folder_when_every_ancestor_is_gone(chat):
    agent, first = chat.agent, chat.session
    agent.run(first, "one")
    second = agent.fork(first)
    agent.move(second, "/work/other")
    agent.run(second, "two")
    agent.run(third := agent.fork(second), "three")
    agent.delete(first)
    agent.delete(second)
    agent.rename(third, "one (fork) (fork)", by_user=False)
    facts = chat.read().of(SessionFacts)
    assert {each.origin for each in facts} == {Origin(third.id, "/work/other", None, second.id)}
    assert [(call.origin, call.copied) for call in chat.read().of(ToolCall)] == [
        (Origin(first.id, "/work/demo", MODEL), True),
        (Origin(second.id, "/work/other", MODEL, first.id), True),
        (Origin(third.id, "/work/other", MODEL, second.id), False),
    ]


def test_a_fork_does_not_end_a_call_that_still_runs_in_its_parent(home, chat):
    call = chat.agent.begin(chat.session, "slow")
    chat.session = chat.agent.fork(chat.session)
    chat.end(call.id, **failed("interrupted", model="resumed"))
    export("copilot")
    chat.agent.finish(call)
    export("copilot")
    assert [record["tool_status"] for record in home.records()] == ["success"]


@pytest.mark.parametrize(
    ("stored", "title"),
    [
        ("name: 'it''s: \"it\" # é'\n", 'it\'s: "it" # é'),
        ("\ufeffsummary: |-\r\n  two\r\n  lines\r\n", "two\nlines"),
        ("name: !!python/name:os.system 12\n", "12"),
        ("name: [cut", None),
        ("name: " + "[" * 2000, None),
    ],
    ids=["quoted", "block", "tagged", "cut off", "deep"],
)
def test_a_new_title_is_found_although_no_event_is_written(chat, stored, title):
    checkpoints = chat.read().checkpoints
    append(chat.session.path.with_name("workspace.yaml"), stored.encode())
    facts = read_root("copilot", chat.root, checkpoints).of(SessionFacts)
    assert {each.title for each in facts} - {None} == {title} - {None}


def test_a_session_that_lost_its_first_line_is_placed_by_its_workspace(chat):
    chat.agent.say(chat.session, "go", "going")
    chat.agent.run(chat.session, "ls")
    chat.session.path.write_bytes(chat.session.path.read_bytes().partition(b"\n")[2])
    assert [call.origin for call in chat.calls()] == [Origin(chat.session.id, "/work/demo", MODEL)]


def test_only_transcripts_plans_and_checkpoints_are_taken(tmp_path):
    sources = ["early.jsonl", "s/events.jsonl", "s/workspace.yaml"]
    sidecars = ["s/checkpoints/index.md", "s/plan.md"]
    others = ["s/session.db", "s/files/a.jsonl", "s/inuse.1.lock", ".locks/s.lock", "s/new.jsonl"]
    for name in sources + sidecars + others:
        write(tmp_path / "session-state" / name, "")
    listing = discover(AGENT.layout, str(tmp_path), sidecars=True)
    for found, names in ((listing.sources, sources), (listing.sidecars, sidecars)):
        assert sorted(each.relative_path.partition("/")[2] for each in found) == names
    assert listing.unknown == [f"{tmp_path}/session-state/s/new.jsonl"]
    assert {AGENT.archiving.owner(sidecar) for sidecar in listing.sidecars} == {Origin("s")}


def test_the_recorded_samples_hold_nothing_strange():
    found = read_root("copilot", FIXTURES / "copilot/.copilot")
    assert not found.skipped
    assert {call.status for call in pair_events(found.events)[0]} == {
        "success",
        "error",
        "cancelled",
    }


def test_another_home_and_the_resume_command(tmp_path):
    assert AGENT.override_roots({"COPILOT_HOME": str(tmp_path)}) == [tmp_path]
    assert AGENT.resume_command(Origin("a-1")) == ["copilot", "--resume=a-1"]
    assert AGENT.resume_command(Origin("a; b")) is None
