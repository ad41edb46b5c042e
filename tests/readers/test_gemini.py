import json
from datetime import timedelta
from pathlib import Path

import pytest

from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, ToolCall, Usage
from agentlogd_exporters.gemini import AGENT
from tests.agents.base import append
from tests.agents.gemini import MODEL, TOKENS, Simulator, lines, project_hash, tool_call
from tests.marks import slow_but_first
from tests.readers.reading import read_root

FIXTURE = Path(__file__).parents[1] / "fixtures/gemini/.gemini"
CWD = "/work/My Café.v2"
START = "2025-03-01T10:00:00.000Z"
LATER = "2025-03-01T10:00:30.000Z"
HEADER = {"sessionId": "s", "projectHash": project_hash(CWD), "startTime": START, "kind": "main"}
PGID = "\nProcess Group PGID: 7"
SHORTENED = "Output too large. For full output see: /tmp/out\n"
TIMED_OUT = "Command was automatically cancelled because it exceeded the timeout"
DENIED, STOPPED = "Reason: User denied execution.", "Reason: User cancelled operation"


def wrapped(output):
    return f"<untrusted_context>\n{output}\n</untrusted_context>"


def user(message_id, *texts, ts=START):
    content = [{"text": text} for text in texts]
    return {"id": message_id, "timestamp": ts, "type": "user", "content": content}


def reply(message_id, *calls, **fields):
    message = {"id": message_id, "timestamp": START, "type": "gemini", "content": ""}
    return message | {"model": MODEL, "tokens": TOKENS, "toolCalls": calls} | fields


def shell(call_id, output="Output: ok" + PGID):
    return tool_call(call_id, "run_shell_command", {"command": "make"}, output=output)


def write(root, *records, style="jsonl", folder="demo", name="session-a", header=HEADER):
    path = root / "tmp" / folder / "chats" / f"{name}.{style}"
    document = json.dumps(header | {"messages": records}).encode()
    append(path, lines(header, *records) if style == "jsonl" else document)
    return path


def calls(root):
    return read_root("gemini", root).of(ToolCall)


def texts(root):
    return [message.text for message in read_root("gemini", root).of(Message)]


def test_every_generation_is_read():
    found = read_root("gemini", FIXTURE)
    last = {call.key: call for call in found.of(ToolCall) if not call.copied}.values()
    # One session is there only to pin the keys of calls and messages that have no id.
    last = [call for call in last if not call.origin.session_id.startswith("9999")]
    assert [(c.tool, c.cmd or c.file or c.query, c.status, c.origin.cwd) for c in last] == [
        ("Bash", "wc -l README.md", "success", "/work/demo"),
        ("Bash", "ls src", "error", "/work/old"),
        ("Read", "/work/old/README.md", "success", "/work/old"),
        ("Grep", "héllo", "success", "/work/demo"),
        ("Edit", "gone.py", "error", "/work/demo"),
        ("Task", None, "success", "/work/demo"),
        ("Bash", "pytest", "error", "/work/demo"),
        ("Write", "a.txt", "cancelled", "/work/demo"),
        ("Bash", "sleep 30", "pending", "/work/demo"),
        ("Write", None, "success", "/work/demo"),
    ]
    assert [call.error for call in last if call.error] == ["no src", "No such file", "1 failed"]
    assert not found.skipped
    assert not discover(AGENT.layout, str(FIXTURE)).unknown


def test_events_do_not_depend_on_where_reads_stop():
    assert read_root("gemini", FIXTURE, budget=1).events == read_root("gemini", FIXTURE).events


@pytest.mark.parametrize(
    ("output", "status", "exit_code"),
    [
        ("Output: ok" + PGID, "success", 0),
        ("Output: 42" + PGID, "success", 0),
        ("Output: Exit Code: 1" + PGID, "success", 0),
        ("Output: a\nExit Code: 1\nfine" + PGID, "success", 0),
        ("Output: a\nExit Code: 1" + PGID + PGID, "success", 0),
        ("Output: a\nExit Code: 0\nExit Code: 3" + PGID, "error", 3),
        ("Output: a\nExit Code: 3\nBackground PIDs: 8, 9" + PGID, "error", 3),
        ("Output: a\nSignal: 15" + PGID, "error", None),
        ("Output: Signal: 15" + PGID, "success", 0),
        ("Output: a\nError: (none)\nExit Code: 0\nSignal: 9" + PGID, "error", None),
        ("Output: no process id", "success", None),
        ("Output: no process id\nExit Code: 4", "error", 4),
        (wrapped("Output: ok" + PGID) + "\n\n<hook_context>Note</hook_context>", "success", 0),
        (SHORTENED + wrapped("Output: 1\n...\n99" + PGID), "success", 0),
        (f"Cut short.\n99\nExit Code: 7{PGID}\n</untrusted_context>", "error", 7),
        ("Error: (none)\nExit Code: 0\nSignal: 0\nBackground PIDs: (none)" + PGID, "success", 0),
        ("Error: (none)\nExit Code: 2\nSignal: 0\nBackground PIDs: (none)" + PGID, "error", 2),
        ("Command moved to background: a\\nProcess Group PGID: 7", "success", None),
    ],
)
def test_the_exit_code_is_read_from_the_trailer_alone(tmp_path, output, status, exit_code):
    write(tmp_path, reply("m", shell("c", output)))
    (call,) = calls(tmp_path)
    assert (call.status, call.exit_code) == (status, exit_code)
    assert (call.error is not None) == (status == "error")


def only_call(root, name, args=None, status="success", stored=None, **response):
    write(root, reply("m", tool_call("c", name, args or {}, status, **response) | (stored or {})))
    (call,) = calls(root)
    return call


@pytest.mark.parametrize(
    ("output", "status", "why"),
    [
        (TIMED_OUT, "error", "timeout"),
        (wrapped(f"{TIMED_OUT}:\nOutput: ok{PGID}"), "error", "timeout"),
        (SHORTENED + wrapped(TIMED_OUT), "error", "timeout"),
        ("Command injection detected: $()", "error", "blocked"),
        ("Command was cancelled by user before it could complete.", "cancelled", "interrupted"),
        ("Command was cancelled by user before it could start.", "cancelled", "skipped"),
        (f"Output: {TIMED_OUT}{PGID}", "success", None),
        (f"Output: Command injection detected\nExit Code: 1{PGID}", "error", None),
        ("Some new wording", "unknown", "unrecognized"),
        ("Some new wording" + PGID, "unknown", "unrecognized"),
        (SHORTENED + "the end is gone", "unknown", "inconclusive"),
        ("Output: a\nExit Code: (none)\nSignal: (none)" + PGID, "unknown", "inconclusive"),
    ],
)
def test_a_command_stored_as_a_success_is_judged_by_its_frame(tmp_path, output, status, why):
    call = only_call(tmp_path, "run_shell_command", output=output)
    assert (call.status, call.reason or call.unclear) == (status, why)


@pytest.mark.parametrize(
    ("name", "output", "status", "reason"),
    [
        ("invoke_agent", "Subagent 'a' finished.\nTermination Reason: GOAL", "success", None),
        ("cli_help", "Subagent 'a' finished.\nTermination Reason: TIMEOUT", "error", "timeout"),
        ("mine", "Subagent 'mine' finished.\nTermination Reason: MAX_TURNS", "error", None),
        ("generalist", "Subagent 'a' failed. Error: quota", "error", None),
        ("read_file", "Subagent 'a' failed. Error: quota", "success", None),
        ("mcp_notes_find", "Subagent 'a' failed. Error: quota", "success", None),
        ("ask_user", "User dismissed ask_user dialog", "cancelled", "declined"),
        ("exit_plan_mode", "Plan rejected. No feedback provided.", "cancelled", "declined"),
        ("grep_search", "Error during grep search operation: no rg", "error", None),
        ("read_file", TIMED_OUT, "success", None),
    ],
)
def test_other_tools_store_failures_as_successes_too(tmp_path, name, output, status, reason):
    call = only_call(tmp_path, name, output=output)
    assert (call.status, call.reason) == (status, reason)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("Tool execution blocked: not here", "blocked"),
        ("Tool execution denied by policy.", "blocked"),
        ("Agent execution stopped by hook: enough", "blocked"),
        ("Path not in workspace: /etc", "blocked"),
        ("File path '/a/.env' is ignored by configured ignore patterns.", "blocked"),
        ("Command 'rm' is blocked by configuration", "blocked"),
        ("Tool result blocked: it ran", None),
        ('Tool "write_file" not found.', None),
        ("File not found: Path not in workspace", None),
    ],
)
def test_a_refusal_is_told_from_a_failure_by_how_it_begins(tmp_path, error, reason):
    call = only_call(tmp_path, "read_file", status="error", error=error)
    assert (call.status, call.reason, call.error) == ("error", reason, error)


@pytest.mark.parametrize(
    ("texts", "reasons"),
    [
        ([STOPPED], ["interrupted"]),
        ([DENIED, STOPPED, STOPPED], ["declined", "skipped", "skipped"]),
        ([STOPPED, DENIED], [None, "declined"]),
        ([STOPPED, STOPPED, STOPPED], ["interrupted", None, "skipped"]),
        ([DENIED, "User cancelled tool execution."], ["declined", "interrupted"]),
        (["Reason: User did not allow tool call"], ["declined"]),
        (["Reason: Tool call cancelled by user."], ["skipped"]),
    ],
)
def test_a_cancelled_call_gets_its_reason_from_its_batch(tmp_path, texts, reasons):
    batch = []
    for n, words in enumerate(texts):
        args, error = {"wait_for_previous": n == 2}, f"[Operation Cancelled] {words}"
        batch.append(tool_call(str(n), "write_file", args, "cancelled", error=error))
    write(tmp_path, reply("m", shell("ran"), *batch))
    found = [(call.status, call.reason) for call in calls(tmp_path)[1:]]
    assert found == [("cancelled", reason) for reason in reasons]


COUNTED = {"resultDisplay": {"diffStat": {"model_added_lines": 1, "model_removed_lines": 4}}}
REPLACED = {"old_string": "a\nb", "new_string": "a\nc\nd", "expected_replacements": 2}


@pytest.mark.parametrize(
    ("name", "args", "stored", "expected"),
    [
        ("activate_skill", {"name": "tidy"}, {}, {"skill_name": "tidy"}),
        ("invoke_agent", {"agent_name": "scout", "prompt": "Look"}, {}, {"subject": "scout: Look"}),
        ("generalist", {"request": "Count"}, {}, {"subject": "generalist: Count"}),
        ("ask_user", {"questions": [{"question": "Red?"}, 7]}, {}, {"subject": "Red?"}),
        ("mcp_a_b_find", {}, {"displayName": "find (a_b MCP Server)"}, {"mcp_server": "a_b"}),
        ("mcp_notes_find", {"name": "x"}, {}, {"mcp_server": "notes", "skill_name": None}),
        ("write_file", {"content": "a\nb\n"}, {}, {"lines_added": 2, "lines_removed": 0}),
        ("write_file", {"content": "a\nb\n"}, COUNTED, {"lines_added": 1, "lines_removed": 4}),
        ("replace", REPLACED, {}, {"lines_added": 4, "lines_removed": 2}),
        ("replace", {"old_string": 7}, {}, {"lines_added": None, "status": "success"}),
        ("glob", {}, {"timestamp": LATER}, {"ended_at": LATER}),
        ("glob", {}, {"timestamp": LATER, "status": "scheduled"}, {"ended_at": None}),
        ("glob", {}, {"status": "novel"}, {"status": "unknown", "unclear": "unrecognized"}),
        ("run_shell_command", {}, {}, {"status": "unknown", "unclear": None}),
        (
            "run_shell_command",
            {},
            shell("c", wrapped("Command moved to background (PID: 6).")),
            {"status": "success", "background": True},
        ),
    ],
)
def test_a_call_says_what_it_was_about(tmp_path, name, args, stored, expected):
    call = only_call(tmp_path, name, args, stored=stored)
    assert {field: getattr(call, field) for field in expected} == expected


def test_answers_and_steering_are_the_users_words_and_notices_are_not(tmp_path):
    answers = '{"answers": {"0": "Red", "1": "Large"}}'
    feedback = "Plan rejected. User feedback: Test first\n\nThe plan is stored at: /p"
    steering = "User steering update:\n<user_input>\nUse tabs\n</user_input>\nInternal instruction"
    write(
        tmp_path,
        reply("a", tool_call("c", "ask_user", {}, output=answers)),
        reply("b", tool_call("c", "exit_plan_mode", {}, output=feedback)),
        reply("c", tool_call("c", "read_file", {}, output=answers)),
        user("d") | {"content": [{"text": steering}, *shell("c")["result"]]},
        user("e", "System: Potential loop detected."),
    )
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    reading = AGENT.read(source, b"", Request(Kind.MESSAGES))
    assert [said.text for said in reading.events] == ["Red\nLarge", "Test first", "Use tabs"]
    assert reading.retracted_messages == ["d", "e"]
    assert not {said.key for said in reading.events} & {"d", "e"}


def test_a_call_takes_its_own_result_out_of_a_batch(tmp_path):
    batch = [shell("a"), shell("b", "Output: no\nExit Code: 1" + PGID)]
    results = [part for call in batch for part in call["result"]]
    write(tmp_path, reply("m", *(call | {"result": results} for call in batch)))
    assert [call.status for call in calls(tmp_path)] == ["success", "error"]


def test_a_call_is_dated_when_it_was_made_unless_replies_were_merged(tmp_path):
    ids = ("run_shell_command_1740823200000_0", "run_shell_command-1740823200000-ab")
    write(tmp_path, reply("m", *(shell(call_id) | {"timestamp": LATER} for call_id in ids)))
    assert [call.ts for call in calls(tmp_path)] == [START, LATER]


def test_reused_and_missing_ids_give_distinct_keys_that_survive_migration(tmp_path):
    messages = (reply("m", shell("1")), reply("n", shell("1"), shell(None), shell(None)))
    write(tmp_path, *messages, style="json", folder=project_hash(CWD))
    write(tmp_path, *messages)
    keys = [call.key for call in calls(tmp_path)]
    assert len(set(keys)) == 4
    assert keys[:4] == keys[4:]


def test_what_an_import_took_over_is_a_copy(tmp_path):
    agent = Simulator(tmp_path)
    session = agent.start()
    agent.say(session, "Build", "Built")
    agent.run(session, "make")
    fork = agent.fork(session)
    agent.run(fork, "make")
    fork.path.rename(fork.path.with_name("session-renamed.jsonl"))
    found = read_root("gemini", tmp_path / ".gemini")
    for event_type in (ToolCall, Usage, Message):
        events = found.of(event_type)
        original = {event.key for event in events if event.origin.session_id == session.id}
        assert {event.key for event in events if event.copied} == original


def test_tokens_count_once_with_the_cache_apart_and_thoughts_as_output(tmp_path):
    write(tmp_path, reply("m"), reply("m", shell("c")), reply("m", tokens=None))
    (usage,) = read_root("gemini", tmp_path).of(Usage)
    assert (usage.input, usage.cache_read, usage.output, usage.reasoning) == (60, 40, 15, 5)


def test_injected_and_restated_text_is_no_message(tmp_path):
    inlined = ("\n--- Content from referenced files ---", "private")
    thought = [{"text": "Hmm", "thought": True}, {"text": "Seen"}]
    write(
        tmp_path,
        user("a", "<session_context>x</session_context>"),
        user("b", "See @a.txt", *inlined),
        reply("c", content=thought),
        user("d") | {"content": [*shell("c")["result"], {"text": "private"}]},
        user("e", "<state_snapshot>x</state_snapshot>"),
        user("f", "See @a.txt"),
        reply("g", content="Seen", model=None),
        {"$patch": {"removeIds": ["b"]}},
        user("h", "Next"),
        {"$set": {"messages": [user("i", "Next")]}},
        user("j", "<session_context>x</session_context>", "From a saved chat"),
        user("k", "Last", ts=LATER),
    )
    assert texts(tmp_path) == ["See @a.txt", "Seen", "Next", "Last"]


def test_neither_a_resume_nor_a_borrowing_sub_agent_changes_the_facts(tmp_path):
    later = HEADER | {"startTime": LATER}
    write(tmp_path, user("a", "Go"), later, reply("b"), {"$set": {"summary": "Going"}})
    write(tmp_path, name="session-b", header=later)
    write(tmp_path, user("c", "Task"), name="session-c", header=later | {"kind": "subagent"})
    facts = read_root("gemini", tmp_path).of(SessionFacts)[-1]
    assert (facts.title, facts.started_at, facts.origin.subagent) == ("Going", START, False)
    assert texts(tmp_path) == ["Go"]


def test_a_sub_agent_names_its_parent_and_keeps_its_report(tmp_path):
    records = ({"$set": {"summary": "Report"}}, reply("m", shell("c")))
    write(tmp_path, *records, name="parent/s", header=HEADER | {"kind": "subagent"})
    origin = calls(tmp_path)[0].origin
    assert (origin.session_id, origin.parent_session_id, origin.subagent) == ("s", "parent", True)
    assert origin.session_summary is None
    assert AGENT.resume_command(origin) == AGENT.resume_command(Origin("parent"))


def test_the_checkpoint_holds_no_command_and_only_a_redacted_summary(tmp_path):
    write(tmp_path, {"$set": {"summary": "a secret"}}, reply("m", shell("c")))
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    request = Request(Kind.CALLS, redact=lambda text: text.replace("secret", "blank"))
    checkpoint = AGENT.read(source, b"", request).checkpoint
    assert b"a blank" in checkpoint
    assert b"make" not in checkpoint


@pytest.mark.parametrize("clue", ["marker", "registry", "known", "argument", "output", None])
def test_a_hash_is_resolved_for_every_kind_of_event(tmp_path, clue):
    if clue == "marker":
        append(tmp_path / "history/other/.project_root", f"\ufeff{CWD}\r\n".encode())
    if clue == "registry":
        append(tmp_path / "projects.json", json.dumps({"projects": {CWD: "other"}}).encode())
    args = {"file_path": f"{CWD}/src/a.py" if clue == "argument" else "/etc/hosts"}
    output = f"Looked in\n{CWD}, in vain" if clue == "output" else "text"
    messages = (user("a", "Go"), reply("b", tool_call("c", "read_file", args, output=output)))
    write(tmp_path, *messages, style="json", folder=project_hash(CWD))
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    request = Request(~Kind(0), known_folders=(CWD,) if clue == "known" else ())
    events = AGENT.read(source, b"", request).events
    assert {event.origin.cwd for event in events} == {CWD if clue else None}


@pytest.mark.parametrize("style", ["json", "jsonl"])
@pytest.mark.parametrize(
    "field", slow_but_first(["tokens", "model", "args", "result", "resultDisplay"], 4)
)
def test_a_bad_value_costs_no_call(tmp_path, style, field):
    odd = reply("m", shell("a"), shell("b"))
    (odd if field in odd else odd["toolCalls"][0])[field] = "BAD"
    path = write(tmp_path, odd, reply("n", shell("c")), style=style)
    # Newer Pythons go as deep as the stack allows.
    bad = b"[" * 1_000_000 + b"]" * 1_000_000 if field == "resultDisplay" else b"7"
    path.write_bytes(path.read_bytes().replace(b'"BAD"', bad))
    found = read_root("gemini", tmp_path)
    assert [call.call_id for call in found.of(ToolCall)] == ["a", "b", "c"]
    assert found.skipped == {("malformed", ""): 1}


def test_a_record_after_a_cut_off_one_is_read(tmp_path):
    path = write(tmp_path)
    cut = lines(reply("m", shell("a"))).partition(b', "toolCalls"')[0]
    append(path, cut + lines(reply("n", shell("b"))))
    found = read_root("gemini", tmp_path)
    assert [call.call_id for call in found.of(ToolCall)] == ["b"]
    assert found.skipped == {("malformed", ""): 1}


def test_a_half_written_file_waits(tmp_path):
    path = write(tmp_path, reply("m", shell("a")), style="json")
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    first = read_root("gemini", tmp_path)
    assert (first.events, first.skipped) == ([], {})
    path.write_bytes(whole)
    assert len(read_root("gemini", tmp_path, first.checkpoints).of(ToolCall)) == 1


def test_only_what_is_new_to_the_reader_counts_as_unknown(tmp_path):
    path = write(tmp_path, {"$merge": {}}, user("a") | {"type": "note"}, {"$rewindTo": "a"})
    for suffix in (".tmp-12", ".unreadable-1740823200000", ".br"):
        append(Path(f"{path}{suffix}"), b"")
    skipped = read_root("gemini", tmp_path).skipped
    assert skipped == {("unknown_type", "$merge"): 1, ("unknown_type", "note"): 1}
    assert discover(AGENT.layout, str(tmp_path)).unknown == [f"{path}.br"]


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        ("{}", timedelta(days=30)),
        ('{"maxAge": "2w" /* or more */, "see": "a://b"} // why\n', timedelta(days=14)),
        ('{"enabled": false}', None),
    ],
)
def test_retention_follows_the_settings(tmp_path, setting, kept):
    (tmp_path / "settings.json").write_text(f'{{"general": {{"sessionRetention": {setting}}}}}')
    assert AGENT.retention(tmp_path) == kept
