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
from tests.readers.reading import read_root

FIXTURE = Path(__file__).parents[1] / "fixtures/gemini/.gemini"
CWD = "/work/My Café.v2"
START = "2025-03-01T10:00:00.000Z"
LATER = "2025-03-01T10:00:30.000Z"
HEADER = {"sessionId": "s", "projectHash": project_hash(CWD), "startTime": START, "kind": "main"}
PGID = "\nProcess Group PGID: 7"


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
        ("Output: a\nSignal: 15" + PGID, "success", None),
        (f"Cut short.\n99\nExit Code: 7{PGID}\n</untrusted_context>", "error", 7),
        ("Error: (none)\nExit Code: 0\nSignal: 0\nBackground PIDs: (none)" + PGID, "success", 0),
        ("Error: (none)\nExit Code: 2\nSignal: 0\nBackground PIDs: (none)" + PGID, "error", 2),
        ("Moved to the background.", "success", None),
        ("Moved to the background: a\\nProcess Group PGID: 7", "success", None),
    ],
)
def test_the_exit_code_is_read_from_the_trailer_alone(tmp_path, output, status, exit_code):
    write(tmp_path, reply("m", shell("c", output)))
    (call,) = calls(tmp_path)
    assert (call.status, call.exit_code) == (status, exit_code)
    assert (call.error is not None) == (status == "error")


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
@pytest.mark.parametrize("field", ["tokens", "model", "args", "result", "resultDisplay"])
def test_a_bad_value_costs_no_call(tmp_path, style, field):
    odd = reply("m", shell("a"), shell("b"))
    (odd if field in odd else odd["toolCalls"][0])[field] = "BAD"
    path = write(tmp_path, odd, reply("n", shell("c")), style=style)
    bad = b"[" * 100_000 + b"]" * 100_000 if field == "resultDisplay" else b"7"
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
