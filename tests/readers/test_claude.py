import json
import os
from datetime import timedelta

import pytest

from agentlogd_exporters.agent import Request
from agentlogd_exporters.claude import AGENT
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, Origin, Outcome, SessionFacts, ToolCall, Usage
from tests.agents.claude import Simulator
from tests.exporting import export
from tests.readers.reading import FIXTURES, read_root

SAMPLE = FIXTURES / "claude/.claude"
PROJECT = "projects/-work-demo"
OWN = "11111111-1111-4111-8111-111111111111"
OTHER = "22222222-2222-4222-8222-222222222222"
REFUSAL = "The user doesn't want to proceed."
TIMED_OUT = "Command timed out after 3s"
LAUNCH = "Command running in background with ID: b1"
ALLOWED = {"permissionDecision": {"decision": "accept"}}
REJECTED = {"permissionDecision": {"decision": "reject", "source": "user_reject"}}


def line(kind, second=0, **fields):
    common = {"uuid": f"{kind}-{second}", "sessionId": OWN, "cwd": "/work/demo"}
    return {"type": kind, "timestamp": f"2025-03-01T10:00:{second:02}.000Z", **common, **fields}


def reply(*blocks, second=1, body=None, **fields):
    message = {"id": "msg_a", "model": "sonnet", "content": list(blocks), **(body or {})}
    return line("assistant", second, message=message, **fields)


def use(name="Bash", call_id="toolu_a", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(content="ok", failed=False, call_id="toolu_a", second=2, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": failed}
    return line("user", second, message={"content": [block]}, **fields)


def prompt(content, second=0, **fields):
    return line("user", second, message={"content": content}, **fields)


def started():
    call = {"toolUseId": "toolu_a", "name": "Bash", "input": {"command": "make"}}
    return line("call-started", 1, cwd=None, **call)


def write(root, *records, name=f"{OWN}.jsonl"):
    path = root / PROJECT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records))
    return path


def read(root, *records):
    """Read the records at once, and check that a line at a time gives the same."""
    if records:
        write(root, *records)
    found = read_root("claude", root)
    assert read_root("claude", root, budget=1).events == found.events
    return found


def test_the_sample_of_every_generation_gives_each_call_to_one_session():
    found = read(SAMPLE)
    originals = {(c.key, c.origin.session_id) for c in found.of(ToolCall) if not c.copied}
    assert len(originals) == len({c.key for c in found.of(ToolCall)}) == 40
    assert not found.skipped
    assert not discover(AGENT.layout, str(SAMPLE)).unknown


@pytest.mark.parametrize("style", Simulator.styles)
def test_a_fork_of_a_fork_shows_its_copies_without_the_files_before_it(tmp_path, style):
    claude = Simulator(tmp_path, style)
    first = claude.start()
    claude.say(first, "old question", "old answer")
    claude.run(first, "old")
    second = claude.fork(first)
    third = claude.fork(second)
    claude.run(third, "new")
    claude.delete(first)
    claude.delete(second)
    found = read(tmp_path / ".claude")
    assert [(c.cmd, c.copied) for c in found.of(ToolCall)] == [("old", True), ("new", False)]
    assert [m.copied for m in found.of(Message)] == [True, True]
    assert [u.copied for u in found.of(Usage)] == [True, True, False]


@pytest.mark.parametrize(
    "records",
    [
        [reply(use(), requestSessionId=OTHER)],
        [reply(use(), forkedFrom={"sessionId": OTHER})],
        [reply(use(), sessionId=OTHER, version="2.1.50")],
        [prompt("hi", sessionId=OTHER, version="2.0.77"), reply(use(), version="2.0.77")],
    ],
)
def test_a_copy_belongs_to_the_session_in_which_it_ran(tmp_path, records):
    found = read(tmp_path, *records, prompt("on", 5, version="2.0.77"))
    assert [(c.origin.session_id, c.copied) for c in found.of(ToolCall)] == [(OTHER, True)]
    assert found.of(SessionFacts)[-1].origin.parent_session_id == OTHER


def test_version_1_goes_on_in_a_new_file_without_copying_or_starting_again(tmp_path):
    found = read(tmp_path, reply(use(), sessionId=OTHER, version="1.0.126", requestId="req"))
    assert [(c.origin.session_id, c.copied) for c in found.of(ToolCall)] == [(OTHER, False)]
    assert [facts.started_at for facts in found.of(SessionFacts)] == [None]


@pytest.mark.parametrize(
    "opening",
    [[], [prompt("assistant", 20)], [prompt("x" * 50_000, 20)], [reply(use(path="x" * 50_000))]],
    ids=["at once", "after the word itself", "after a long prompt", "a long one"],
)
def test_files_are_read_in_the_order_of_their_first_reply(tmp_path, opening):
    later = write(tmp_path, reply(second=9))
    earlier = write(tmp_path, *opening, reply(second=2), reply(second=30), name=f"{OTHER}.jsonl")
    os.utime(later, (0, 0))
    ordered = AGENT.order(discover(AGENT.layout, str(tmp_path)).sources)
    assert [source.path for source in ordered] == [str(earlier), str(later)]


def test_a_session_is_read_before_its_copy_in_the_background(tmp_path):
    copy = write(tmp_path, reply(sessionId=OTHER, sessionKind="bg"), name=f"{OTHER}.jsonl")
    original = write(tmp_path, reply())
    os.utime(copy, (0, 0))
    ordered = AGENT.order(discover(AGENT.layout, str(tmp_path)).sources)
    assert [source.path for source in ordered] == [str(original), str(copy)]


def outcome_of(root, ending):
    (outcome,) = read(root, reply(use()), ending).of(Outcome)
    return outcome


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (result("No matches"), ("success", None, None)),
        (result("Exit code 2\nboom", True), ("error", 2, "boom")),
        (result("Exit code 2", True), ("error", 2, None)),
        (result([{"type": "text", "text": "no note"}], True), ("error", None, "no note")),
        (result("denied", True, toolDenialKind="user-rejected"), ("error", None, "denied")),
        (
            result("<tool_use_error>Not found.\nString: private</tool_use_error>", True),
            ("error", None, "Not found."),
        ),
        (result(f"Exit code 143\n{TIMED_OUT}", True), ("error", 143, TIMED_OUT)),
        (result("Permission to use Bash", True), ("error", None, "Permission to use Bash")),
        (result("Exit code 137\n[Request interrupted by user]", True), ("cancelled", None, None)),
        (result("odd", "yes"), ("unknown", None, None)),
    ],
)
def test_a_result_says_how_the_call_ended(tmp_path, ending, expected):
    outcome = outcome_of(tmp_path, ending)
    assert (outcome.status, outcome.exit_code, outcome.error) == expected
    assert outcome.ended_at == ending["timestamp"]
    assert outcome.unclear == ("unrecognized" if outcome.status == "unknown" else None)


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("PreToolUse:Bash hook error: [check]: no", "error", "blocked"),
        ("Permission to use Bash with command ls has been denied.", "error", "blocked"),
        ("Claude requested permissions to write to a", "error", "blocked"),
        ("This command requires approval", "error", "blocked"),
        (TIMED_OUT, "error", "timeout"),
        (f"{REFUSAL} the user said:\nnot now", "cancelled", "declined"),
        (REFUSAL, "cancelled", None),
        ("[Request interrupted by user for tool use]", "cancelled", "interrupted"),
        ("[Tool call skipped: x]", "cancelled", "skipped"),
        ("[Tool call not run: x]", "cancelled", "skipped"),
        (
            "<tool_use_error>Cancelled: parallel tool call x</tool_use_error>",
            "cancelled",
            "skipped",
        ),
        ("<tool_use_error>Sibling tool call errored</tool_use_error>", "cancelled", "skipped"),
        ("<tool_use_error>Error: Streaming fallback</tool_use_error>", "cancelled", "skipped"),
        ("[Tool call stopped while running: x]", "cancelled", None),
        ("[Tool call not completed: x]", "cancelled", None),
        ("[Tool call did not complete: x]", "cancelled", None),
    ],
)
def test_words_tell_why_a_call_stopped_unless_a_command_printed_them(
    tmp_path, words, status, reason
):
    printed = [result(words), result(f"Exit code 1\n{words}", True), result(f"a\n{words}", True)]
    outcomes = [outcome_of(tmp_path, ending) for ending in (result(words, True), *printed)]
    assert [(outcome.status, outcome.reason) for outcome in outcomes] == [
        (status, reason),
        ("success", None),
        ("error", None),
        ("error", None),
    ]


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        (REJECTED, "error", "blocked"),
        ({"toolDenialByPerson": True}, "cancelled", "declined"),
        ({"userFeedback": "not now", **REJECTED}, "cancelled", "declined"),
        ({"toolCallEnded": "stopped_during_run", **ALLOWED}, "cancelled", "interrupted"),
        ({"toolCallEnded": "stopped_before_run"}, "cancelled", "skipped"),
        ({"toolDenialKind": "interrupted", "toolCallEnded": "end_unknown"}, "cancelled", None),
        (ALLOWED, "error", None),
    ],
)
def test_the_fields_beside_a_result_outrank_its_words(tmp_path, fields, status, reason):
    for words in (REFUSAL, "anything"):
        outcome = outcome_of(tmp_path, result(words, True, **fields))
        assert (outcome.status, outcome.reason) == (status, reason)


def patch(*lines):
    return {"structuredPatch": [{"lines": list(lines)}]}


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (result(toolUseResult={"backgroundTaskId": "b1"}), {"background": True}),
        (result(toolUseResult={"status": "async_launched"}), {"background": True}),
        (result(LAUNCH), {"background": True}),
        (
            result([{"type": "text", "text": "Async agent launched successfully"}]),
            {"background": True},
        ),
        (result(LAUNCH, toolUseResult={"stdout": LAUNCH}), {"background": False}),
        (result(toolUseResult={"interrupted": True}), {"reason": "interrupted"}),
        (
            result(toolUseResult=patch(" a", "--b", "+c", "+")),
            {"lines_added": 2, "lines_removed": 1},
        ),
        (result(toolUseResult={"type": "create", "structuredPatch": []}), {"lines_added": None}),
        (result(toolUseResult={"structuredPatch": 7}), {"status": "success"}),
    ],
)
def test_a_result_without_an_error_may_say_more(tmp_path, ending, expected):
    outcome = outcome_of(tmp_path, ending)
    assert {name: getattr(outcome, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"type": "advisor_result"}, ("success", None, None)),
        ([{"type": "web_search_result"}], ("success", None, None)),
        ({"type": "advisor_tool_result_error", "error_code": "busy"}, ("error", "busy", None)),
        (
            {"type": "code_execution_result", "return_code": 1, "stderr": "no"},
            ("error", "no", None),
        ),
        ({"type": "novel"}, ("unknown", None, "unrecognized")),
    ],
)
def test_a_call_at_the_provider_ends_within_the_reply(tmp_path, content, expected):
    call = use("advisor", "srvtoolu_a") | {"type": "server_tool_use"}
    ending = {"type": "advisor_tool_result", "tool_use_id": "srvtoolu_a", "content": content}
    call, outcome = read(tmp_path, reply(call), reply(ending)).of((ToolCall, Outcome))
    assert (call.native_tool, call.key) == ("advisor", outcome.key)
    assert (outcome.status, outcome.error, outcome.unclear) == expected


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (use("Glob", pattern="*.py", path="src"), {"query": "*.py", "search_root": "src"}),
        (use("NotebookEdit", notebook_path="a.ipynb"), {"tool": "Edit", "file": "a.ipynb"}),
        (use("TodoWrite", todos=[{}, {}]), {"tool": "Write", "todo_count": 2}),
        (use("TaskCreate"), {"tool": "Write"}),
        (use("Agent"), {"tool": "Task"}),
        (use("SlashCommand", command="/review"), {"tool": "SlashCommand", "cmd": None}),
        (use("mcp__notes__find", query="x"), {"native_tool": "mcp__notes__find", "query": "x"}),
        (use("mcp__my_notes__find__all"), {"mcp_server": "my_notes"}),
        (use("find") | {"type": "mcp_tool_use", "server_name": "notes"}, {"mcp_server": "notes"}),
        (use("Skill", skill="changelog"), {"skill_name": "changelog"}),
        (use("Agent", subagent_type="Explore", description="Look"), {"subject": "Explore: Look"}),
        (use("AskUserQuestion", questions=[{"question": "Tabs?"}, 7]), {"subject": "Tabs?"}),
        (use(command="make", description="Build"), {"subject": None, "background": False}),
        (use(command="make", run_in_background=True), {"background": True}),
        (use("Write", content="a\nb\n"), {"lines_added": 2, "lines_removed": 0}),
        (use("Edit", old_string="a\nb", new_string="a"), {"lines_added": 0, "lines_removed": 1}),
        (use("MultiEdit", edits=[{"old_string": "a", "new_string": "b"}] * 2), {"lines_added": 2}),
        (use("mcp__notes__save", content="a"), {"lines_added": None}),
    ],
)
def test_arguments_become_the_fields_of_the_record(tmp_path, block, expected):
    (call,) = read(tmp_path, reply(block)).of(ToolCall)
    assert {name: getattr(call, name) for name in expected} == expected


def test_a_call_known_only_as_started_takes_its_place_from_the_lines_before(tmp_path):
    before = [reply(use(call_id="toolu_cd")), result(call_id="toolu_cd", cwd="/work/demo/src")]
    call = read(tmp_path, *before, started()).of(ToolCall)[-1]
    assert (call.cmd, call.origin) == ("make", Origin(OWN, "/work/demo/src", "sonnet"))


def test_a_started_line_never_replaces_the_assistant_line(tmp_path):
    assert len(read(tmp_path, reply(use()), started()).of(ToolCall)) == 1


def test_a_result_waits_for_the_assistant_line_that_it_overtook(tmp_path):
    found = read(tmp_path, started(), result("Exit code 3", True), reply(use(command="make")))
    _, better, outcome = found.of((ToolCall, Outcome))
    assert (better.origin.model, outcome.status, outcome.exit_code) == ("sonnet", "error", 3)


def test_a_result_stops_waiting_once_a_later_reply_is_written(tmp_path):
    found = read(tmp_path, started(), result(), reply(second=3))
    assert found.of(Outcome) == [Outcome("toolu_a", "success", ended_at=result()["timestamp"])]


def test_lines_that_repeat_a_call_or_a_result_are_passed_over(tmp_path):
    blob = result() | {"type": "api-request-blob"}
    kinds = ["isolation-latch", "dev-mods", "memory-mode", "repl-mode", "observer-ref"]
    others = [{"type": kind} for kind in (*kinds, "ended-by-model", "progress", "novel")]
    found = read(tmp_path, blob, {"type": "declined-call", "call": use()}, *others)
    assert not found.events
    assert found.skipped == {("unknown_type", "novel"): 1}


@pytest.mark.parametrize("call_id", ["Bash:0", None])
def test_calls_with_a_reused_id_or_none_stay_apart(tmp_path, call_id):
    calls = [reply(use(call_id=call_id), second=second) for second in (1, 3)]
    found = read(tmp_path, calls[0], result(call_id=call_id), calls[1])
    first, second = found.of(ToolCall)
    assert first.key != second.key
    assert [outcome.key for outcome in found.of(Outcome)] == ([first.key] if call_id else [])


@pytest.mark.parametrize("odd", [7, "text", [1], {"a": 1}, None, True])
def test_odd_values_beside_a_call_do_not_lose_it(tmp_path, odd):
    fields = dict.fromkeys(["cwd", "version", "timestamp", "sessionId", "origin", "input"], odd)
    body = dict.fromkeys(["usage", "model", "id"], odd)
    found = read(tmp_path, reply(odd, use(command="ls"), body=body, **fields), result(odd, True))
    assert [call.cmd for call in found.of(ToolCall)] == ["ls"]
    assert [outcome.status for outcome in found.of(Outcome)] == ["error"]


def test_usage_is_a_running_total_of_its_message(tmp_path):
    def spent(output, **body):
        return reply(body={"usage": {"input_tokens": 9, "output_tokens": output}, **body})

    found = read(tmp_path, spent(1), spent(1), spent(80), spent(5, model="<synthetic>"))
    totals = [(u.key, u.input, u.output, u.running_total) for u in found.of(Usage)]
    assert totals == [("msg_a", 9, 1, True), ("msg_a", 9, 80, True)]


def test_usage_has_its_price_tier_and_the_tokens_of_an_advisor(tmp_path):
    steps = [
        {"type": "message", "input_tokens": 9},
        {"type": "advisor_message", "model": "opus", "input_tokens": 900},
    ]
    usage = {"input_tokens": 9, "iterations": steps, "service_tier": "standard", "speed": "fast"}
    usage |= {"cache_creation_input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 3}}
    own, advice = read(tmp_path, reply(body={"usage": usage}, costUSD=0.5)).of(Usage)
    assert (own.input, own.cache_write_1h, own.tier, own.reported_cost_usd) == (9, 3, "fast", 0.5)
    assert (advice.origin.model, advice.input, advice.tier) == ("opus", 900, None)
    assert advice.key != own.key


def spending(message_id, tokens, second, output=10, **fields):
    body = {"id": message_id, "usage": {"input_tokens": tokens, "output_tokens": output}}
    return reply(body=body, second=second, **fields)


def logged_input(home):
    export("claude", settle_after=0)
    return sum(record["input"] for record in home.records("usage"))


@pytest.mark.parametrize("message_id", ["relay", "msg_relay", "chatcmpl-0000000000000000"])
@pytest.mark.parametrize("second_file", ["own.jsonl", f"{OTHER}.jsonl"], ids=["own", "copied"])
def test_replies_that_share_one_id_each_count_once(home, message_id, second_file):
    def turns(first, *amounts):
        for number, amount in enumerate(amounts):
            second = first + 4 * number
            yield spending(message_id, amount, second)
            yield result(second=second + 1)
            yield spending(message_id, amount, second + 2)
            yield result(second=second + 3)

    root = home.path / ".claude"
    write(root, *turns(0, 100))
    assert logged_input(home) == 100
    write(root, *turns(0, 100, 200, 300))
    write(root, *turns(20, 150, 200), name=second_file)
    assert logged_input(home) == 950
    write(root, *turns(0, 100, 200, 300), name="fork.jsonl")
    assert logged_input(home) == 950
    export("claude", settle_after=0, revise=True)
    assert logged_input(home) == 950


@pytest.mark.parametrize(("output", "fields"), [(0, {}), (10, {"requestId": "req_a"})])
def test_a_reply_whose_input_is_corrected_after_a_result_stays_one(tmp_path, output, fields):
    first, last = spending("msg_a", 90, 1, output, **fields), spending("msg_a", 99, 3, **fields)
    assert {usage.key for usage in read(tmp_path, first, result(), last).of(Usage)} == {"msg_a"}


@pytest.mark.parametrize("own_file", ["never", "at once", "later"])
def test_a_subagents_relayed_work_counts_once(home, own_file):
    body = {"model": "haiku", "usage": {"input_tokens": 9}}
    lines = [reply(use(command="make"), body=body), result("Exit code 2", True)]
    relays = [{"type": "agent_progress", "agentId": "a1", "message": inner} for inner in lines]
    root = home.path / ".claude"
    write(root, *(line("progress", data=data, parentToolUseID="toolu_p") for data in relays))
    if own_file == "later":
        logged_input(home)
    if own_file != "never":
        write(root, *lines, name=f"{OWN}/subagents/agent-a1.jsonl")
    assert logged_input(home) == 9
    (call,) = home.records()
    expected = {"session_id": OWN, "subagent": True, "model": "haiku", "exit_code": 2}
    assert call.items() >= expected.items()
    assert own_file == "at once" or call["parent_call_id"] == "toolu_p"


def test_the_branch_follows_a_checkout(tmp_path):
    first = [reply(use(call_id="toolu_b"), gitBranch="main"), result(gitBranch="fix")]
    found = read(tmp_path, *first, started(), reply(use(), gitBranch="HEAD"))
    assert [call.origin.branch for call in found.of(ToolCall)] == ["main", "fix", None]


def slash(name, arguments):
    return prompt(f"<command-name>{name}</command-name>\n<command-args>{arguments}</command-args>")


ASKED = reply(use("AskUserQuestion"))
ANSWERS = {"answers": {"Tabs?": "No"}, "annotations": {"Tabs?": {"notes": "Four spaces"}}}


@pytest.mark.parametrize(
    ("records", "typed"),
    [
        ([slash("/feature", "add a <b> tag")], ["/feature add a <b> tag"]),
        ([slash("/model", "opus"), slash("/review", "")], []),
        ([result(REFUSAL, True, userFeedback="use a copy")], ["use a copy"]),
        ([result(f"{REFUSAL} the user said:\nno\n\nNote: The user's next message", True)], ["no"]),
        ([result(f"{REFUSAL} the user said:\nno")], []),
        ([result(f"Exit code 1\n{REFUSAL} the user said:\nno", True)], []),
        ([ASKED, result(toolUseResult=ANSWERS)], ["No\nFour spaces"]),
        ([ASKED, result('User has answered your questions: "Tabs?"="No".')], ["No"]),
        ([reply(use("mcp__poll__read")), result(toolUseResult=ANSWERS)], []),
        (
            [prompt("Why was the Operation stopped by hook?")],
            ["Why was the Operation stopped by hook?"],
        ),
    ],
)
def test_the_users_words_are_found_outside_prompts_too(tmp_path, records, typed):
    assert [message.text for message in read(tmp_path, *records).of(Message)] == typed


@pytest.mark.parametrize(
    "notice",
    ['<teammate-message teammate_id="a">hi', "Operation stopped by hook: x", "Stop hook feedback:"],
)
def test_a_notice_is_no_message_and_is_taken_back_from_the_index(tmp_path, notice):
    mixed = [{"type": "text", "text": text} for text in (notice, "Go on.")]
    write(tmp_path, prompt(notice), prompt(mixed, 1), prompt("Thanks.", 2))
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    reading = AGENT.read(source, b"", Request(Kind.MESSAGES))
    assert [message.text for message in reading.events] == ["Go on.", "Thanks."]
    assert reading.retracted_messages == ["user-0", "user-1"]
    assert reading.events[0].key not in reading.retracted_messages


def test_a_plan_titles_the_session_that_opens_with_it(tmp_path):
    def titles(*records):
        return [facts.title for facts in read(tmp_path, *records).of(SessionFacts) if facts.title]

    plan = prompt("Implement the following plan:\n\n# Plan: Add tax\n\nFirst this.")
    assert titles(plan) == ["Add tax"]
    assert titles({"type": "custom-title", "customTitle": "Mine"}, plan) == ["Mine"]
    assert titles(prompt("hi"), reply(), plan) == []


def test_the_well_known_homes_are_read(home):
    roots = [
        ".config/claude",
        "Library/Application Support/Claude/local-agent-mode-sessions/a/b/local_c/.claude",
        "Library/Developer/Xcode/CodingAssistant/ClaudeAgentConfig",
    ]
    for number, root in enumerate(roots):
        write(home.path / root, reply(use(call_id=f"toolu_{number}")))
    export("claude", settle_after=0)
    assert len(home.records()) == len(roots)


def test_only_what_was_typed_or_said_is_a_message(tmp_path):
    def queued(said, mode):
        attachment = {"type": "queued_command", "prompt": said, "commandMode": mode}
        return line("attachment", attachment=attachment)

    found = read(
        tmp_path,
        prompt("<system-reminder>rules</system-reminder>\nFix it."),
        prompt("injected", isMeta=True),
        prompt("so far", isCompactSummary=True),
        prompt("finished", origin={"kind": "task-notification"}),
        prompt("<command-name>/clear</command-name>"),
        prompt([{"type": "text", "text": "[Request interrupted by user]"}]),
        prompt("<bash-input>ls</bash-input>"),
        queued("Also this.", "prompt"),
        queued("finished", "task-notification"),
        reply({"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "Done."}),
        reply({"type": "text", "text": "API error"}, body={"model": "<synthetic>"}),
    )
    assert [m.text for m in found.of(Message)] == ["Fix it.", "!ls", "Also this.", "Done."]


def test_a_subagent_works_under_its_parent_and_leaves_the_facts_alone(tmp_path):
    name = f"{OWN}/subagents/workflows/wf_1/agent-a1"
    write(tmp_path, reply(use()), name=f"{name}.jsonl")
    write(tmp_path, {"toolUseId": "toolu_parent"}, name=f"{name}.meta.json")
    (call,) = read(tmp_path).events
    assert call.origin == Origin(OWN, "/work/demo", "sonnet", subagent=True)
    assert call.parent_call_id == "toolu_parent"


def test_the_users_title_stands_and_the_folder_is_the_first(tmp_path):
    titles = [{"type": "custom-title", "customTitle": "Mine"}, {"type": "ai-title", "aiTitle": "A"}]
    facts = read(tmp_path, prompt("hi"), reply(cwd="/work/demo/src"), *titles).of(SessionFacts)
    assert facts[-1] == SessionFacts(Origin(OWN, "/work/demo", "sonnet"), "Mine")


def test_a_summary_names_the_session_that_it_is_about(tmp_path):
    write(tmp_path, reply(sessionId=OTHER), name=f"{OTHER}.jsonl")
    found = read(tmp_path, {"type": "summary", "summary": "Tidy up", "leafUuid": "assistant-1"})
    assert {facts.origin.session_id for facts in found.of(SessionFacts)} == {OTHER}
    assert found.of(SessionFacts)[-1].title == "Tidy up"


@pytest.mark.parametrize("stride", [1, 13])  # A checkout leaves file times in any order.
def test_the_summaries_of_a_large_old_project_share_one_listing(tmp_path, monkeypatch, stride):
    for number in range(30):
        summary = {"type": "summary", "summary": f"Of {number - 1}", "leafUuid": str(number - 1)}
        ending = reply(sessionId=f"s{number}", uuid=str(number))
        path = write(tmp_path, summary, ending, name=f"{number}.jsonl")
        os.utime(path, (number * stride % 30 * 60,) * 2)
    listed, list_folder = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or list_folder(path))

    found = read_root("claude", tmp_path).of(SessionFacts)

    titles = {facts.origin.session_id: facts.title for facts in found if facts.title}
    assert titles == {f"s{number}": f"Of {number}" for number in range(29)}
    assert 1 <= listed.count(str(tmp_path / PROJECT)) <= 2  # Twice if the hour turns meanwhile.


def test_memory_takes_its_folder_from_a_transcript_or_else_from_a_known_folder(tmp_path):
    transcript = write(tmp_path, line("system"))
    write(tmp_path, name="memory/notes.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\n")
    (memory,) = read(tmp_path).of(Message)
    assert (memory.role, memory.text, memory.origin.cwd) == ("memory", "Use tabs.", "/work/demo")
    assert AGENT.resume_command(memory.origin) is None
    transcript.unlink()
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    request = Request(Kind.MESSAGES, known_folders=("/work/other", "/work/demo"))
    assert AGENT.read(source, b"", request).events == [memory]


def test_a_checkpoint_stays_small_and_holds_no_text(tmp_path):
    calls = [reply(use(call_id=f"toolu_{n}", command="private")) for n in range(2000)]
    write(tmp_path, *calls, result("private", True, "toolu_x"))
    (checkpoint,) = read_root("claude", tmp_path).checkpoints.values()
    assert len(checkpoint) < 10_000
    assert b"private" not in checkpoint


def test_files_are_sorted_into_sources_sidecars_and_strangers(tmp_path):
    sources = [f"{OWN}.jsonl", f"{OWN}.jsonl.superseded-1", "agent-a1.jsonl", "memory/a.md"]
    sidecars = [f"{OWN}/tool-results/b.txt", f"{OWN}/subagents/agent-a1.meta.json"]
    known = ["sessions-index.json", f"{OWN}/subagents/model-calls/calls.jsonl.record"]
    for name in [*sources, *sidecars, *known, "novel.db", "../../.credentials.json"]:
        write(tmp_path, name=name)
    listing = discover(AGENT.layout, str(tmp_path), sidecars=True)
    folder = f"{tmp_path}/{PROJECT}/"
    assert {s.path.removeprefix(folder) for s in listing.sources} == set(sources)
    assert {s.path.removeprefix(folder) for s in listing.sidecars} == set(sidecars)
    assert listing.unknown == [f"{folder}novel.db"]
    assert f"{folder}{OWN}/tool-results" not in discover(AGENT.layout, str(tmp_path)).folders


@pytest.mark.parametrize(
    ("settings", "days"),
    [('{"cleanupPeriodDays": 400}', 400), ('{"cleanupPeriodDays": "x"}', 30), ("{", 30)],
)
def test_retention_follows_the_settings(tmp_path, settings, days):
    (tmp_path / "settings.json").write_text(settings)
    assert AGENT.retention(tmp_path) == timedelta(days=days)
