import json
import shutil
import zlib
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, Origin, Outcome, SessionFacts, ToolCall, Usage
from tests.agents.base import append
from tests.agents.codex import TOKENS, Simulator, completed
from tests.exporting import export
from tests.readers.reading import read_root

SAMPLE = Path(__file__).parents[1] / "fixtures/codex/.codex"
CODEX = load_agent("codex")
BARE, ARGV, PARENT, CHILD = "b14e9792", "01a2acda-4416", "01a2acda-3807", "01a2acda-3a78"
EXTENDED, LEGACY_CELLS = "01a2acd9-fe4b", "01a2acd9-f01a"
CELLS, DIRECT = "01a2acd9-16c8", "01a2acd9-312a"
PATCHED = ["docs/guía.md", "src/app.py", "src/main.py", "old.txt"]


def paired(found, session=""):
    """The calls as the log would have them: originals before copies, the first outcome standing."""
    calls = {}
    for event in sorted(found.events, key=lambda event: getattr(event, "copied", False)):
        if isinstance(event, ToolCall):
            calls.setdefault(event.key, event)
        elif isinstance(event, Outcome) and (call := calls[event.key]).status == "pending":
            call.complete(event)
    return [call for call in calls.values() if call.origin.session_id.startswith(session)]


def sample(session):
    return paired(read_root("codex", SAMPLE), session)


class Rollout:
    """A simulated thread, to which a test adds the records that it is about."""

    def __init__(self, home, style="legacy", **header):
        self.codex = Simulator(home, style)
        self.session = self.codex.start(**header)
        self.root = home / ".codex"

    def write(self, kind, **payload):
        self.codex.write(self.session, kind, payload)

    def turn(self):
        self.codex.start_turn(self.session)

    def new_id(self):
        return f"call_{self.codex.new_uuid()}"

    def call(self, name, output=None, call_id=None, namespace=None, **arguments):
        call_id = self.new_id() if call_id is None else call_id
        request = {"name": name, "call_id": call_id, "arguments": json.dumps(arguments)}
        self.write("response_item", type="function_call", namespace=namespace, **request)
        if output is not None:
            self.result(call_id, output)
        return call_id

    def cell(self, source):
        call_id = self.new_id()
        request = {"name": "exec", "call_id": call_id, "input": source}
        self.write("response_item", type="custom_tool_call", **request)
        return call_id

    def result(self, call_id, output, **more):
        result = {"call_id": call_id, "output": output} | more
        self.write("response_item", type="function_call_output", **result)

    def item(self, kind, call_id=None, thread=None, **fields):
        item = {"type": kind, "id": call_id or f"exec-{self.codex.new_uuid()}"} | fields
        self.write("event_msg", **completed(item, thread or self.session.id, None))

    def goal_turn(self):
        """Its id is random, and sorts before that of any thread."""
        turn = f"00000000-0000-4000-8000-{len(self.session.private['lines']):012}"
        began = int(self.codex.now.timestamp())
        self.write("event_msg", type="task_started", turn_id=turn, started_at=began)
        self.write("turn_context", turn_id=turn)

    def total(self, responses):
        total = {kind: count * responses for kind, count in TOKENS.items()}
        info = {"total_token_usage": total, "last_token_usage": TOKENS}
        self.write("event_msg", type="token_count", info=info)

    def read(self, **options):
        return read_root("codex", self.root, **options)

    def calls(self):
        return paired(self.read(budget=1))

    def statuses(self):
        return [call.status for call in self.calls()]

    def outcomes(self):
        """Each call's status, with its reason or with why it is unclear."""
        return [" ".join(filter(None, (c.status, c.reason, c.unclear))) for c in self.calls()]

    def said(self):
        found = self.read(kinds=Kind.MESSAGES, budget=1).of(Message)
        return [message.text for message in {m.key: m for m in found}.values()]


@pytest.fixture
def rollout(tmp_path):
    return Rollout(tmp_path)


def exited(code, output=""):
    return (
        f"Chunk ID: 1\nWall time: 0.5 seconds\nProcess exited with code {code}\nOutput:\n{output}"
    )


RUNNING = "Chunk ID: 1\nWall time: 1 seconds\nProcess running with session ID 7\nOutput:\n"
YIELDED = "Script running with cell ID 7\nWall time 1 seconds\nOutput:\n"


@pytest.mark.parametrize(
    ("session", "successes", "errors", "responses"),
    [
        (BARE, 6, 1, 0),
        (ARGV, 8, 2, 10),
        (PARENT, 3, 0, 4),
        (CHILD, 1, 0, 2),
        (EXTENDED, 3, 2, 4),
        (LEGACY_CELLS, 5, 0, 4),
        (CELLS, 14, 4, 10),
        (DIRECT, 12, 6, 11),
    ],
)
def test_every_generation_gives_its_calls_and_tokens(session, successes, errors, responses):
    found = read_root("codex", SAMPLE)
    calls = paired(found, session)
    assert Counter(call.status for call in calls) == Counter(success=successes, error=errors)
    assert {call.origin.cwd for call in calls} == {"/home/dev/projects/demo"}
    assert all(bool(call.error) == (call.status == "error") for call in calls)
    spent = [used for used in found.of(Usage) if used.origin.session_id.startswith(session)]
    assert len({used.key for used in spent}) == responses
    counts = [(used.input, used.cache_read, used.output, used.reasoning) for used in spent]
    assert counts == [(600, 400, 50, 10)] * responses
    assert not found.skipped


def test_events_do_not_depend_on_where_reads_are_cut():
    assert read_root("codex", SAMPLE, budget=1).events == read_root("codex", SAMPLE).events


def test_a_bare_file_has_only_the_time_of_its_header():
    assert {(call.ts, call.ts_approximate) for call in sample(BARE)} == {
        ("2026-12-25T10:58:38.744Z", True)
    }


def test_an_argv_becomes_a_command_or_a_patched_file():
    shell = [(call.cmd, call.file) for call in sample(ARGV) if call.native_tool == "shell"]
    assert shell[:2] == [("git status --short", None), ("ls no-such-dir", None)]
    assert shell[3] == (None, "TODO.md")


@pytest.mark.parametrize("session", [CELLS, LEGACY_CELLS])
def test_a_nested_patch_has_its_cell_and_the_models_order(session):
    calls = sample(session)
    place, patch = next((i, call) for i, call in enumerate(calls) if call.tool == "Edit")
    assert patch.files == [f"/home/dev/projects/demo/{path}" for path in PATCHED]
    assert patch.parent_call_id == [c for c in calls[:place] if c.tool == "exec"][-1].call_id


def test_each_patch_of_a_cell_keeps_its_own_order_or_else_follows_stdout(rollout):
    def patch(*paths):
        return json.dumps("".join(f"*** Update File: {path}\n" for path in paths))

    rollout.cell(f"edit({patch('b/x', './x')}); edit({patch('x', 'b/x')}); edit(built)")
    for names in (["x", "b/x"], ["x", "b/x"], ["m", "n"]):
        changes = {f"/work/demo/{name}": {"type": "update"} for name in names}
        rollout.item("FileChange", changes=changes, stdout="Success.\nA n\nM m\n")
    firsts = [call.file for call in rollout.calls()[1:]]
    assert firsts == ["/work/demo/b/x", "/work/demo/x", "/work/demo/n"]


def test_a_nested_call_names_its_cell_only_if_there_is_no_doubt(rollout):
    first = rollout.cell("")
    rollout.result(first, "Script completed\nOutput:\n")
    rollout.item("ImageView", path="file:///a%20b.png")
    rollout.result(rollout.cell(""), YIELDED)
    rollout.cell("")
    rollout.item("ImageView", path="file:///c.png")
    images = [(call.file, call.parent_call_id) for call in rollout.calls() if call.file]
    assert images == [("/a b.png", first), ("/c.png", None)]


def rejected(words, command=""):
    quoted = json.dumps(f"Rejected({json.dumps(words)})")
    return f"exec_command failed{command}: CreateProcess {{ message: {quoted} }}"


def old_result(code, output):
    return json.dumps({"output": output, "metadata": {"exit_code": code}})


def parts(*texts):
    return [{"type": "input_text", "text": words} for words in texts]


BLOCKED, DECLINED = "error blocked", "cancelled declined"
INTERRUPTED, TIMEOUT = "cancelled interrupted", "error timeout"
UNRECOGNIZED, INCONCLUSIVE = "unknown unrecognized", "unknown inconclusive"
RULE = "`/bin/bash -lc 'rm a'` rejected: policy forbids commands starting with `rm`"
RISKY = "This action was rejected due to unacceptable risk.\nReason: it deletes work"
LATE = "command timed out after 300 milliseconds\n"
TIMED = "Wall time: 0.1 seconds\nOutput:"
PICTURE = [{"type": "input_image", "image_url": "A" * 200_000}]
SENTENCES = {
    "Command blocked by PreToolUse hook: not here": BLOCKED,
    "Tool call blocked by PreToolUse hook: not here": BLOCKED,
    RULE: BLOCKED,
    RISKY: BLOCKED,
    "approval required by policy, but AskForApproval is set to Never": BLOCKED,
    "approval policy is Never; reject command": BLOCKED,
    "rejected by configuration": BLOCKED,
    "patch rejected: read-only sandbox; rejected by user approval settings": BLOCKED,
    "rejected by user": DECLINED,
    "exec command rejected by user": DECLINED,
    "patch rejected by user": DECLINED,
    "aborted by user after 1.2s": INTERRUPTED,
}


@pytest.mark.parametrize(("words", "outcome"), SENTENCES.items())
def test_a_refusal_counts_in_codexs_frame_and_not_in_a_commands_output(rollout, words, outcome):
    for tool in ("shell", "shell_command", "apply_patch", "view_image", "mcp__a__b", "novel"):
        rollout.call(tool, words)
    rollout.call("exec_command", rejected(words))
    rollout.call("exec_command", rejected(words, f" for `echo '{rejected('no')}'`"))
    for code in (0, 1):
        rollout.call("exec_command", exited(code, words))
        rollout.call("shell", old_result(code, words))
        rollout.item("CommandExecution", exit_code=code, aggregated_output=words)
    assert rollout.outcomes() == [outcome] * 8 + ["success"] * 3 + ["error"] * 3


RESULTS = [
    ("exec_command", exited(0, "Process exited with code 1\nExit code: 1"), "success"),
    ("exec_command", exited(-1), "error"),
    ("exec_command", "Command: sh -c 'x\nExit code: 0\nOutput:'\n" + exited(3), "error"),
    ("exec_command", "Wall time: 0.6 seconds\naborted by user", INTERRUPTED),
    ("exec_command", RUNNING, "pending"),
    ("exec_command", rejected("rejected by user's hook"), "error"),
    ("exec_command", exited(124, LATE), "error"),
    ("exec_command", "A hook has hidden this output.", UNRECOGNIZED),
    ("exec_command", "Chunk ID: 1\nWall time: 1 seconds\nProcess gone\nOutput:\n", UNRECOGNIZED),
    ("exec_command", PICTURE, UNRECOGNIZED),
    ("exec_command", "aborted", "cancelled"),
    ("shell_command", f"Exit code: 124\n{TIMED}\n{LATE}", TIMEOUT),
    ("shell_command", f"Exit code: 124\n{TIMED}\nfrom the timeout program", "error"),
    ("shell_command", f"Exit code: 1\n{TIMED}\n{LATE}", "error"),
    ("shell", old_result(124, LATE), TIMEOUT),
    ("shell", old_result(1, "é\n" * 50_000), "error"),
    ("shell", '{"output":"no metadata"}', UNRECOGNIZED),
    ("apply_patch", "", UNRECOGNIZED),
    ("write_stdin", "write_stdin failed: Unknown process id 1", "error"),
    ("write_stdin", f"write_stdin failed: Unified exec process failed: {RISKY}", BLOCKED),
    ("exec", parts("Script failed\nOutput:\n", f"Script error:\n{rejected(RULE)}"), BLOCKED),
    ("exec", parts("Script failed\nOutput:\n", RULE, "Script error:\nTypeError"), "error"),
    ("exec", parts("Script completed\nOutput:\n", f"Script error:\n{RULE}"), "success"),
    ("exec", "Script terminated\nOutput:\n", "cancelled"),
    ("view_image", PICTURE, "success"),
    ("view_image", "image path `/src` is not a file", "error"),
    ("update_plan", "Plan updated", "success"),
    ("update_plan", "not allowed in Plan mode", "error"),
    ("spawn_agent", '{"task_name":"/root/a"}', "success"),
    ("spawn_agent", "Unknown model `x`", "error"),
    ("send_message", "", "success"),
    ("send_message", "live agent path `/root/b` not found", "error"),
    ("read_mcp_resource", "resources/read failed: unknown MCP server 'a'", "error"),
    ("request_user_input", "request_user_input is unavailable in Default mode", "error"),
    ("request_user_input", "request_user_input was cancelled before an answer", INTERRUPTED),
    ("read_file", "L1: rejected by user", "success"),
    ("read_file", "failed to read file", "error"),
    ("list_dir", "Absolute path: /src\na.py", "success"),
    ("grep_files", "No matches found.", "success"),
    ("sleep", "Wall time: 1 seconds\nSleep completed.", "success"),
    ("novel", "Done.", INCONCLUSIVE),
    ("novel", "unsupported call: novel", "error"),
    ("mcp__a__b", '[{"type":"text","text":"rejected by user"}]', "success"),
    ("mcp__a__b", old_result(1, "the server's own JSON"), "success"),
    ("mcp__a__b", "Exit code: 1", INCONCLUSIVE),
    ("mcp__a__b", '[{"type":"text","text":"user rejected MCP tool call"}]', DECLINED),
    ("mcp__a__b", parts(TIMED, "user cancelled MCP tool call"), DECLINED),
    ("mcp__a__b", parts(TIMED, RISKY), BLOCKED),
    ("mcp__a__b", parts(TIMED, "tool call error: the pipe is closed"), "error"),
    ("mcp__a__b", "Wall time: 0.6 seconds\naborted by user", INTERRUPTED),
]


@pytest.mark.parametrize(("tool", "output", "outcome"), RESULTS, ids=range(len(RESULTS)))
def test_only_the_shape_of_a_tools_success_is_a_success(rollout, tool, output, outcome):
    rollout.call(tool, output)
    assert rollout.outcomes() == [outcome]


NO = "user rejected MCP tool call"
SERVERS_NO = {"isError": True, "content": [{"text": RULE}]}


@pytest.mark.parametrize(
    ("kind", "report", "output", "outcome"),
    [
        ("CommandExecution", {"status": "completed"}, "A hook's words", "success"),
        ("CommandExecution", {"status": "declined"}, "aborted by user", DECLINED),
        ("CommandExecution", {"status": "declined"}, None, DECLINED),
        ("CommandExecution", {"status": "declined"}, rejected(RISKY), BLOCKED),
        ("CommandExecution", {"status": "declined"}, rejected("A hook's words"), "error"),
        ("FileChange", {"status": "declined", "stderr": RISKY}, None, BLOCKED),
        ("CommandExecution", {"exit_code": 124}, f"Exit code: 124\n{TIMED}\n{LATE}", TIMEOUT),
        ("CommandExecution", {"exit_code": 124, "formatted_output": LATE}, None, TIMEOUT),
        ("CommandExecution", {"exit_code": 124}, "A hook's words", "error"),
        ("CommandExecution", {"status": "vetoed"}, None, UNRECOGNIZED),
        ("McpToolCall", {"status": "failed", "error": {"message": NO}}, None, DECLINED),
        ("McpToolCall", {"status": "failed"}, NO, DECLINED),
        ("McpToolCall", {"result": {"Err": NO}}, None, DECLINED),
        ("McpToolCall", {"result": SERVERS_NO}, RULE, "error"),
        ("McpToolCall", {"status": "completed"}, NO, "success"),
    ],
)
def test_a_report_gives_the_outcome_and_the_result_may_add_the_cause(
    rollout, kind, report, output, outcome
):
    call_id = rollout.call("mcp__a__b" if kind == "McpToolCall" else "shell_command")
    rollout.item(kind, call_id, **report)
    if output:
        rollout.result(call_id, output)
    rollout.write("event_msg", type="turn_aborted")
    assert rollout.outcomes() == [outcome]


def test_a_hosted_call_succeeds_only_if_it_finished(rollout):
    rollout.write("response_item", type="web_search_call", status="searching")
    rollout.write("response_item", type="web_search_call", status="failed")
    rollout.write("response_item", type="image_generation_call", status="generating", result="AA")
    assert rollout.outcomes() == [INCONCLUSIVE, "error", "success"]


READ_ONLY = "touch: cannot touch '/opt/x': Read-only file system"


def printed(code, output, chunk="1"):
    return {"chunk_id": chunk, "wall_time_seconds": 0, "exit_code": code, "output": output}


def script(*values, header="Script completed\nOutput:\n"):
    return parts(header, *map(json.dumps, values), "not JSON")


@pytest.mark.parametrize(
    ("values", "reports", "error"),
    [
        ([printed(1, READ_ONLY)], 0, READ_ONLY),
        ([[{"status": "fulfilled", "value": printed(1, READ_ONLY)}]], 0, READ_ONLY),
        ([printed(1, READ_ONLY), printed(1, READ_ONLY, "2")], 1, READ_ONLY),
        ([printed(1, READ_ONLY), printed(1, READ_ONLY)], 1, None),
        ([printed(0, READ_ONLY), printed(2, "no such file", "2")], 0, None),
        ([printed(0, json.dumps(printed(1, READ_ONLY)))], 0, None),
    ],
)
def test_a_cell_fails_for_a_denied_command_that_has_no_record(rollout, values, reports, error):
    cell = rollout.cell("")
    for _ in range(reports):
        rollout.item("CommandExecution", exit_code=1, aggregated_output=f"first\n{READ_ONLY}\n")
    rollout.result(cell, script(*values))
    call = rollout.calls()[0]
    assert (call.status, call.reason, call.error) == ("error" if error else "success", None, error)


def test_a_denial_before_a_cell_yields_fails_it_at_its_end(rollout):
    rollout.result(rollout.cell(""), script(printed(1, READ_ONLY), header=YIELDED))
    assert rollout.statuses() == ["pending"]
    rollout.call("wait", script(), cell_id="7")
    assert rollout.statuses() == ["error", "error"]


def test_a_long_error_keeps_its_end(rollout):
    output = "first\n" + "dots\n" * 50_000 + "KeyError: 'tenant'"
    rollout.call("exec_command", exited(1, output))
    rollout.item("CommandExecution", exit_code=1, aggregated_output=output)
    ends = [(call.error[:5], call.error[-18:]) for call in rollout.calls()]
    assert ends == [("first", "KeyError: 'tenant'")] * 2


def test_every_generation_names_the_mcp_server():
    for session in (BARE, ARGV, EXTENDED, CELLS, DIRECT):
        calls = sample(session)
        servers = {(call.native_tool.endswith("lookup"), call.mcp_server) for call in calls}
        assert servers == {(True, "notes"), (False, None)}


def test_a_bare_header_gives_the_branch(rollout):
    header = {"id": rollout.session.id, "timestamp": "2025-03-01T10:00:00Z", "git": {"branch": "b"}}
    rollout.session.path.write_text(json.dumps(header) + "\n")
    assert [fact.origin.branch for fact in rollout.read().of(SessionFacts)] == ["b"]


def test_an_mcp_tool_is_not_judged_as_codexs_own_of_that_name(rollout):
    rollout.call("send_message", parts(TIMED, "Sent."), namespace="mcp__chat")
    rollout.call("read_mcp_resource", "{}", server="docs")
    rollout.call("web__run", "Found.")
    found = [(call.mcp_server, call.status) for call in rollout.calls()]
    assert found == [("chat", "success"), ("docs", "success"), (None, "unknown")]


def test_the_branch_does_not_follow_a_thread_to_another_folder(tmp_path):
    rollout = Rollout(tmp_path, git={"branch": "fix"})
    rollout.turn()
    rollout.total(1)
    rollout.write("session_meta", id=rollout.session.id, git={"branch": "renamed"})
    rollout.total(2)
    rollout.write("turn_context", cwd="/work/other")
    rollout.total(3)
    assert [used.origin.branch for used in rollout.read().of(Usage)] == ["fix", "renamed", None]


def test_a_tier_holds_until_the_threads_next_settings(rollout):
    own, other = rollout.session.id, rollout.codex.new_uuid()
    changes = [(own, "priority"), (other, "flex"), (own, "default"), (None, "flex"), (own, None)]
    for number, (thread, tier) in enumerate(changes, 1):
        settings = {"thread_id": thread, "thread_settings": {"service_tier": tier}}
        rollout.write("event_msg", type="thread_settings_applied", **settings)
        rollout.total(number)
    tiers = [used.tier for used in rollout.read(budget=1).of(Usage)]
    assert tiers == ["priority", "priority", None, "flex", None]


def test_a_spawn_and_a_question_have_a_subject(rollout):
    rollout.call("spawn_agent", "{}", agent_type="explorer", message="Find the leak\nLook in src")
    rollout.call("spawn_agent", "{}", task_name="leak", message="gAAAAABpZ2VuY3J5cHRlZA==")
    rollout.call("request_user_input", questions=[{"question": "Tabs?"}, {"question": "Width?"}])
    rollout.call("request_user_input_async", questions=[{"title": "Ship it?"}, 7])
    assert [(call.subject, call.background) for call in rollout.calls()] == [
        ("explorer: Find the leak", True),
        ("leak", True),
        ("Tabs? Width?", False),
        ("Ship it?", False),
    ]


def test_a_patch_counts_its_lines_and_those_of_a_deleted_file_if_reported(rollout):
    for session in (EXTENDED, LEGACY_CELLS, CELLS, DIRECT):
        patch = next(call for call in sample(session) if call.files)
        assert (patch.lines_added, patch.lines_removed) == (2, 2)
    patch = "*** Begin Patch\n*** Update File: a\n@@\n same\n--- x\n+y\n+z\n*** Delete File: b\n"
    rollout.call("apply_patch", input=patch)
    rollout.call("shell", command=["apply_patch", patch])
    assert [(call.lines_added, call.lines_removed) for call in rollout.calls()] == [(2, 1)] * 2


def test_a_call_ends_when_its_result_is_stored_and_not_when_that_is_copied(rollout):
    rollout.turn()
    rollout.call("exec_command", exited(0))
    stored_at = rollout.session.private["lines"][-1]["timestamp"]
    rollout.codex.fork(rollout.session)
    assert [outcome.ended_at for outcome in rollout.read().of(Outcome)] == [stored_at, None]
    assert {call.ended_at for call in sample(BARE)} == {None}


def test_a_goals_turn_is_the_forks_own_and_a_copy_in_the_next_fork(rollout):
    codex, threads = rollout.codex, [rollout.session]
    for number in (1, 2, 3):
        rollout.goal_turn()
        rollout.call("exec_command", exited(0), cmd=str(number))
        rollout.total(number)
        codex.now += timedelta(seconds=2)
        rollout.session = codex.fork(rollout.session)
        threads.append(rollout.session)
    owners = [thread.id for thread in threads[:3]]
    found = rollout.read(budget=1)
    assert [used.origin.session_id for used in found.of(Usage)] == owners
    assert [c.origin.session_id for c in found.of(ToolCall) if not c.copied] == owners
    assert {(c.cmd, c.origin.session_id) for c in found.of(ToolCall)} == set(
        zip("123", owners, strict=True)
    )


def test_answers_and_a_goal_are_the_users_words(rollout):
    def answers(*words):
        return json.dumps({"answers": {"q": {"answers": words}}})

    def set_goal(objective, **more):
        goal = {"threadId": rollout.session.id, "objective": objective}
        rollout.write("event_msg", type="thread_goal_updated", goal=goal, **more)

    rollout.turn()
    rollout.call("request_user_input", answers("Tabs", "user_note: of four"), questions=[{}])
    rollout.call("request_user_input", answers("hunter2"), questions=[{"isSecret": True}])
    rollout.call("mcp__polls__read", answers("A stranger's"))
    set_goal("Ship it")
    set_goal("Ship it")
    set_goal("The model's own", turnId=rollout.codex.new_uuid())
    rollout.codex.fork(rollout.session)
    assert rollout.said() == ["Tabs\nof four", "Ship it"]
    assert rollout.read().of(Message) == rollout.read(kinds=Kind.MESSAGES).of(Message)


def test_notices_and_the_frame_of_a_reply_are_taken_back(rollout):
    tag = "send_user_message_question_reply"
    reply = f'<{tag}>\n[{{"question":"Tabs?","answer":"No"}}]\n</{tag}>'
    sent = ["<hook_prompt>Run the tests</hook_prompt>", reply, f"<{tag}> is a tag"]
    for words in sent:
        rollout.write("event_msg", type="user_message", message=words)
    assert rollout.said() == ["No", sent[2]]
    (source,) = discover(CODEX.layout, str(rollout.root)).sources
    lines = rollout.session.private["lines"][1:3]
    assert CODEX.read(source, b"", Request(Kind.MESSAGES)).retracted_messages == [
        f"{rollout.session.id}:{line['timestamp']}:user:{zlib.crc32(words.encode()):08x}"
        for line, words in zip(lines, sent, strict=False)
    ]


def test_xcodes_folder_is_read_by_default(home):
    codex = home.agent("codex")
    codex.run(codex.start(), "xcodebuild")
    assistant = home.path / "Library/Developer/Xcode/CodingAssistant"
    assistant.mkdir(parents=True)
    (home.path / ".codex").rename(assistant / "codex")
    export("codex")
    assert home.commands() == ["xcodebuild"]


@pytest.mark.parametrize("shift", range(12))
def test_a_long_output_may_be_cut_inside_an_escape_or_a_character(rollout, shift):
    rollout.call("exec_command", exited(2, "x" * shift + "\x01\\🎉" * 9000), cmd="make")
    (call,) = rollout.calls()
    assert (call.exit_code, call.error[: shift + 3]) == (2, "x" * shift + "\x01\\🎉")


def test_a_running_process_ends_with_the_call_that_reports_its_exit(rollout):
    rollout.call("exec_command", RUNNING, cmd="make")
    rollout.call("write_stdin", RUNNING, session_id=7, chars="")
    assert rollout.statuses() == ["pending", "success"]
    rollout.call("write_stdin", exited(2, "no rule"), session_id=7, chars="")
    ends = [(call.status, call.error) for call in rollout.calls()]
    assert ends == [("error", "no rule"), ("success", None), ("error", "no rule")]


def test_a_yielded_cell_ends_with_its_wait_and_not_with_a_notification(rollout):
    cell = rollout.cell("notify('Script completed')")
    rollout.result(cell, "Script completed", name="exec")
    rollout.result(cell, YIELDED)
    rollout.result(cell, "Script completed", name="exec")
    rollout.call("wait", '{"timed_out":false}', ids=["7"])
    assert rollout.statuses() == ["pending", "success"]
    rollout.call("wait", [{"text": "Script failed\nOutput:\n"}, {"text": "oops"}], cell_id="7")
    assert rollout.statuses() == ["error", "success", "error"]


def test_keystrokes_are_not_exported_even_as_an_echo(rollout):
    first = rollout.call("exec_command", RUNNING, cmd="login", tty=True)
    typing = rollout.call("write_stdin", session_id=7, chars="hunter2\n")
    rollout.item("CommandExecution", first, exit_code=1, aggregated_output="hunter2\r\ndenied")
    rollout.result(typing, exited(1, "hunter2\r\ndenied"))
    assert rollout.statuses() == ["error", "error"]
    assert "hunter2" not in repr(rollout.read())


def test_an_interrupted_call_stays_cancelled_when_its_process_ends(rollout):
    call_id = rollout.call("exec_command", "aborted by user after 1s", cmd="sleep 3")
    rollout.item("CommandExecution", call_id, status="completed", exit_code=0)
    assert rollout.statuses() == ["cancelled"]


def test_a_report_stands_in_for_a_request_that_was_destroyed(rollout):
    append(rollout.session.path, b'{"timestamp":"2025-03-\n')
    rollout.item("CommandExecution", rollout.new_id(), command=["sh", "-c", "ls"], exit_code=0)
    assert [(call.cmd, call.status, call.copied) for call in rollout.calls()] == [
        ("ls", "success", True)
    ]


def test_commands_of_the_user_or_a_reviewer_are_not_this_threads_calls(rollout):
    rollout.item("CommandExecution", source="user_shell", command=["ls"])
    rollout.item("CommandExecution", thread=rollout.codex.new_uuid(), command=["ls"])
    assert rollout.calls() == []


def test_a_sub_agents_copy_is_flagged_and_its_spawn_has_no_result(tmp_path):
    (child,) = SAMPLE.rglob(f"*{CHILD}*")
    (tmp_path / "sessions").mkdir()
    shutil.copy(child, tmp_path / "sessions")
    calls = paired(read_root("codex", tmp_path))
    assert [(c.origin.session_id[:13], c.tool, c.status, c.copied) for c in calls] == [
        (CHILD, "Bash", "success", False),
        (PARENT, "Bash", "success", True),
        (PARENT, "Task", "pending", True),
    ]
    assert calls[0].origin.subagent
    assert calls[0].origin.parent_session_id.startswith(PARENT)


@pytest.mark.parametrize("call_id", ["call_0", "functions.exec_command:0", ""])
def test_reused_ids_stay_apart_through_a_fork_and_a_migration(rollout, call_id):
    def keys(found):
        return {event.key for event in found.of(ToolCall | Usage | Message)}

    codex, parent = rollout.codex, rollout.session
    for _ in range(2):
        codex.say(parent, "Again", "Yes")
        rollout.call("exec_command", call_id=call_id, cmd="ls")
        rollout.call("exec_command", call_id=call_id, cmd="ls")
        rollout.result(call_id, exited(0))
        rollout.result(call_id, exited(1))
        rollout.write("response_item", type="web_search_call", action={"query": "same"})
    rollout.session = codex.fork(parent)
    rollout.turn()
    rollout.call("exec_command", exited(0), call_id, cmd="ls")
    assert rollout.statuses() == ["success", "error", "success"] * 2 + ["success"]
    before = keys(rollout.read())
    for session in (parent, rollout.session):
        for change in (codex.migrate, codex.compress, codex.archive):
            change(session)
    assert keys(rollout.read()) == before


def test_the_turns_that_migration_makes_up_change_no_key(rollout):
    rollout.call("shell", "ok", "call_0", command=["ls"])
    rollout.total(1)
    before = rollout.read().events
    rollout.session.private["lines"].insert(
        1, {"type": "event_msg", "payload": {"type": "task_started", "turn_id": "rollout-2"}}
    )
    rollout.codex.migrate(rollout.session)
    assert rollout.read().events == before


def test_a_copy_without_turn_ids_ends_at_the_first_pause(rollout):
    rollout.total(1)
    rollout.call("shell", "ok", command=["ls"])
    parent = rollout.session
    rollout.session = rollout.codex.start()
    for line in parent.private["lines"]:
        copy = line | {"timestamp": rollout.session.private["lines"][0]["timestamp"]}
        append(rollout.session.path, json.dumps(copy).encode() + b"\n")
    rollout.total(2)
    rollout.call("shell", "ok", command=["pwd"])
    found = rollout.read()
    assert [call.copied for call in found.of(ToolCall)] == [False, True, False]
    assert [used.origin.session_id for used in found.of(Usage)] == [parent.id, rollout.session.id]


def test_a_total_taken_over_from_another_file_is_not_spent_again(tmp_path):
    rollout = Rollout(tmp_path, history_base={"end_ordinal_exclusive": 9})
    rollout.turn()
    rollout.total(5)
    rollout.total(6)
    assert len(rollout.read().of(Usage)) == 1


def test_totals_count_until_a_newer_codex_writes_records(rollout):
    rollout.turn()
    rollout.total(1)
    rollout.turn()
    usage = TOKENS | {"cache_write_input_tokens": 100}
    rollout.write("token_usage_record", response_id="resp_1", model="newer", usage=usage)
    rollout.total(2)
    spent = [(used.origin.model, used.input, used.cache_write) for used in rollout.read().of(Usage)]
    assert spent == [("gpt-5.5", 600, 0), ("newer", 500, 100)]


def test_messages_come_once_and_without_what_codex_adds(rollout):
    found = read_root("codex", SAMPLE, kinds=Kind.MESSAGES).of(Message)
    for session in (BARE, EXTENDED, CELLS):
        said = [(m.role, m.text) for m in found if m.origin.session_id.startswith(session)]
        assert said == [("user", "Tidy the project"), ("assistant", "The project is tidy.")]
    prompt = "# Context from my IDE setup:\na.py\n## My request for Codex:\nFix it"
    rollout.codex.say(rollout.session, prompt, "Done")
    rollout.codex.fork(rollout.session)
    assert [message.text for message in rollout.read().of(Message)] == ["Fix it", "Done"]


def test_session_facts_give_start_model_and_title():
    found = read_root("codex", SAMPLE).of(SessionFacts)
    facts = [fact for fact in found if fact.origin.session_id.startswith(CELLS)]
    assert [(fact.started_at, fact.origin.model, fact.title) for fact in facts] == [
        ("2026-12-25T10:57:18.040Z", None, None),
        (None, "gpt-6.2-sol", None),
        (None, None, "Spring cleaning"),
    ]


def test_a_destroyed_header_leaves_the_thread_to_the_file_name(rollout):
    child = rollout.codex.fork(rollout.session)
    rollout.codex.run(child, "ls")
    child.path.write_bytes(child.path.read_bytes()[20:].replace(b"}}\n", b"\n", 1))
    assert [call.origin.session_id for call in rollout.calls()] == [child.id]


@pytest.mark.parametrize("junk", [7, "text", [[]], {"a": {}}, None, True])
def test_fields_of_the_wrong_type_do_not_cost_the_call(rollout, junk):
    def spoiled(names):
        return dict.fromkeys(names.split(), junk)

    rollout.write("turn_context", **spoiled("turn_id cwd model"))
    request = {"name": "exec_command", "call_id": "call_1", "arguments": '{"cmd":"ls"}'}
    unused = spoiled("id status namespace item usage info action input")
    rollout.write("response_item", type="function_call", **request, **unused)
    rollout.result("call_1", junk)
    unused = spoiled("source duration status exit_code result error path stdout")
    rollout.item("CommandExecution", command=["pwd"], **unused)
    assert [call.cmd for call in rollout.calls()] == ["ls", "pwd"]
    assert "pending" not in rollout.statuses()


def test_unknown_types_are_counted_by_name_and_bad_shapes_as_malformed(rollout):
    rollout.write("novelty", type="function_call")
    rollout.write("event_msg", type="novel_event")
    rollout.item("NovelItem")
    rollout.write("response_item", type="reasoning")
    append(rollout.session.path, b'{"type":"event_msg"}\n{"type":[]}\n{}\n')
    assert rollout.read().skipped == {
        ("unknown_type", "novelty"): 1,
        ("unknown_type", "novel_event"): 1,
        ("unknown_type", "NovelItem"): 1,
        ("malformed", ""): 3,
    }


def test_a_checkpoint_is_bounded_and_holds_no_text(rollout):
    for number in range(1000):
        rollout.call("exec_command", RUNNING.replace("7", str(number)), cmd="private")
        rollout.cell("*** Add File: private\n")
    (checkpoint,) = rollout.read().checkpoints.values()
    assert len(checkpoint) < 80_000
    assert b"private" not in checkpoint


def test_only_a_stranger_in_a_session_folder_is_an_unknown_file(rollout):
    path = rollout.session.path
    for name in (f".{path.name}.paginated.tmp", "rollout-1.cbor"):
        path.with_name(name).touch()
    (rollout.root / "auth.json").touch()
    listing = discover(CODEX.layout, str(rollout.root), sidecars=True)
    assert [source.path for source in listing.sources + listing.sidecars] == [str(path)]
    assert listing.unknown == [str(path.with_name("rollout-1.cbor"))]


def test_only_a_real_thread_id_goes_into_the_resume_command(rollout):
    thread = rollout.session.id
    assert CODEX.resume_command(Origin(thread)) == ["codex", "resume", thread]
    assert CODEX.resume_command(Origin("--yolo")) is None
