import json
import os
import shutil

import pytest

from agentlogd_exporters.agent import Request
from agentlogd_exporters.cursor import AGENT, places
from agentlogd_exporters.cursor.capture import dump, rebuild, sessions
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts, ToolCall
from tests.agents.base import append
from tests.agents.cursor import (
    SUMMARY,
    Simulator,
    chat_folder,
    stored_call,
    stored_result,
    tool_use,
    transcript_folder,
    transcript_line,
    write_store,
)
from tests.readers.reading import FIXTURES, read_root

FIXTURE = FIXTURES / "cursor/.cursor"
CWD = "/work/demo"
MAKE = ("Shell", {"command": "make \\\nx=1", "description": "Build"})
CALLS = [MAKE, ("Read", {"path": "a.py", "limit": 5}), MAKE]


def write(root, store, calls, cwd=CWD):
    """One session in one of the three stores."""
    path = transcript_folder(root, cwd, "s") / f"s.{store}"
    if store == "db":
        path = chat_folder(root, cwd, "s") / "store.db"
        write_store(path, [m for i, call in enumerate(calls) for m in exchange(f"c{i}", *call)])
    elif store == "jsonl":
        append(path, b"".join(transcript_line("assistant", tool_use(*call)) for call in calls))
    else:
        text = "assistant:\n"
        for name, args in calls:
            body = "".join(f"\n{key}={value}" for key, value in args.items())
            text += f"[Tool call] {name}" + body.replace("\n", "\n  ") + "\n"
        append(path, text.encode())
    return path


def exchange(call_id, name, args):
    return [stored_call(call_id, name, args), stored_result(call_id, "Exit code: 0")]


def calls(root):
    return read_root("cursor", root).of(ToolCall)


def test_every_store_is_read(tmp_path):
    others = shutil.ignore_patterns("work-shop", "eeee*", "ffff*")
    found = read_root("cursor", shutil.copytree(FIXTURE, tmp_path / "root", ignore=others))
    assert [(c.tool, c.cmd or c.file or c.query, c.status) for c in found.of(ToolCall)] == [
        ("Bash", "make", "error"),
        ("Read", "Makefile", "success"),
        ("Bash", "make all", "pending"),
        ("Grep", "héllo", "unknown"),
        ("Edit", "src/app.py", "unknown"),
        ("Bash", "pytest", "unknown"),
        ("Bash", "pytest", "unknown"),
        ("Bash", "wc -l src/app.py", "unknown"),
        ("Bash", "ls -a", "unknown"),
        ("Read", "README.md", "unknown"),
    ]
    assert len({call.key for call in found.of(ToolCall)}) == 10
    assert [(c.exit_code, c.error) for c in found.of(ToolCall) if c.error] == [(2, "no rule")]
    assert [message.text for message in found.of(Message)] == [
        "Build it",
        "There is no rule.",
        "Fix the greeting",
        "Looking.",
        "What is here?",
        "Only a readme.",
    ]
    assert [(facts.title, facts.origin.cwd) for facts in found.of(SessionFacts)][:2] == [
        ("Build", CWD),
        ("Greeting", CWD),
    ]
    assert not found.skipped
    assert not discover(AGENT.layout, str(FIXTURE)).unknown


def test_a_sub_agents_calls_belong_to_the_parent():
    (call,) = (call for call in calls(FIXTURE) if call.key.startswith("bbbb"))
    assert call.origin.subagent
    assert (call.origin.session_id[:8], call.origin.cwd) == ("aaaaaaaa", CWD)


@pytest.mark.parametrize("store", ["txt", "db"])
def test_a_call_has_the_same_key_in_every_store(tmp_path, store):
    write(tmp_path / "a", "jsonl", CALLS)
    write(tmp_path / "b", store, CALLS)
    first, second = ([(c.key, c.cmd, c.file) for c in calls(tmp_path / name)] for name in "ab")
    assert first == second
    assert len(set(first)) == 3


def test_the_database_wins_and_a_transcript_adds_only_what_it_lacks(tmp_path):
    spelled_otherwise = ("Read", {"path": f"{CWD}/a.py"})
    write(tmp_path, "db", [MAKE, spelled_otherwise])
    write(tmp_path, "jsonl", CALLS)
    write(tmp_path, "txt", CALLS[:1])
    assert [(call.tool, call.status, call.copied) for call in calls(tmp_path)] == [
        ("Bash", "success", False),
        ("Read", "success", False),
        ("Bash", "unknown", True),
    ]


def test_a_broken_database_does_not_hide_the_transcript(tmp_path):
    write(tmp_path, "db", CALLS).write_bytes(b"junk" * 1000)
    write(tmp_path, "jsonl", CALLS)
    source = AGENT.order(discover(AGENT.layout, str(tmp_path)).sources)[-1]
    assert len(AGENT.read(source, b"", Request(Kind.CALLS)).events) == 3


@pytest.mark.parametrize("kept", [[], [SUMMARY]], ids=["rewind", "compaction"])
def test_a_command_run_again_after_the_first_run_was_dropped_is_a_new_call(tmp_path, kept):
    path = write(tmp_path, "db", [MAKE])
    (first,) = calls(tmp_path)
    write_store(path, [*kept, *exchange("again", *MAKE)])
    (second,) = calls(tmp_path)
    assert second.call_id == "again"
    assert second.key != first.key
    assert not read_root("cursor", tmp_path).of(Message)


def test_a_call_in_progress_keeps_its_key_when_it_fails(tmp_path):
    path = chat_folder(tmp_path, CWD, "s") / "store.db"
    call = stored_call("c", "Read", {"path": "a.py"})
    write_store(path, [], in_progress=call)
    (started,) = calls(tmp_path)
    write_store(path, [call, stored_result("c", "Not found", is_error=True)], in_progress=call)
    (ended,) = calls(tmp_path)
    assert (started.key, started.status) == (ended.key, "pending")
    assert (ended.status, ended.error) == ("error", "Not found")


def test_a_turn_written_over_the_last_line_is_read(tmp_path):
    agent = Simulator(tmp_path)
    session = agent.start()
    agent.run(session, "make")
    first = read_root("cursor", tmp_path / ".cursor")
    agent.run(session, "make")
    second = read_root("cursor", tmp_path / ".cursor", first.checkpoints)
    assert len({call.key for call in first.of(ToolCall) + second.of(ToolCall)}) == 2
    assert not second.skipped


def test_another_edit_in_place_of_a_removed_one_is_a_new_call(tmp_path):
    keys = set()
    for new in "ab":
        path = write(tmp_path, "jsonl", [("StrReplace", {"path": "a.py", "new_string": new})])
        keys.add(calls(tmp_path)[0].key)
        path.unlink()
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("clock", "ts"),
    [
        ("Monday, Sep 7, 2026, 2:05 PM (UTC+2)", "2026-09-07T12:05:00.000Z"),
        ("Monday, September 7, 2026, 12:10 AM (UTC+5:30)", "2026-09-06T18:40:00.000Z"),
        ("Monday, Sep 7, 2026, 12:10\u202fPM (UTC-7)", "2026-09-07T19:10:00.000Z"),
        ("Monday, Feb 31, 2026, 2:05 PM (UTC)", "2025-03-01T12:05:00.000Z"),
    ],
)
def test_a_call_is_dated_by_its_prompt_or_else_by_the_session(tmp_path, clock, ts):
    append(chat_folder(tmp_path, CWD, "s") / "meta.json", b'{"createdAtMs": 1740830700000}')
    prompt = {"type": "text", "text": f"<timestamp>{clock}</timestamp>\nGo"}
    append(transcript_folder(tmp_path, CWD, "s") / "s.jsonl", transcript_line("user", prompt))
    write(tmp_path, "jsonl", [MAKE])
    found = read_root("cursor", tmp_path)
    assert [(call.ts, call.ts_approximate) for call in found.of(ToolCall)] == [(ts, True)]
    assert [message.text for message in found.of(Message)] == ["Go"]


def test_a_slug_is_matched_against_the_folders_that_exist(tmp_path):
    project = tmp_path / "my_app.v2" / "sub-dir"
    project.mkdir(parents=True)
    (tmp_path / "my").mkdir()
    write(tmp_path / "root", "jsonl", [MAKE], cwd=project)
    assert calls(tmp_path / "root")[0].origin.cwd == str(project)


@pytest.mark.parametrize("store", ["jsonl", "db"])
def test_a_folder_that_is_gone_is_found_among_the_known_ones(tmp_path, store):
    write(tmp_path, store, [MAKE], cwd="/gone/a-b")
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    request = Request(Kind.CALLS, known_folders=("/gone/a", "/gone/a-b"))
    assert AGENT.read(source, b"", request).events[0].origin.cwd == "/gone/a-b"


def test_old_chats_share_one_search_for_a_neighbour_that_names_the_folder(tmp_path, monkeypatch):
    for number in range(20):
        path = chat_folder(tmp_path, "/gone", f"s{number}") / "store.db"
        write_store(path, exchange(f"c{number}", *MAKE))
        os.utime(path, (0, 0))
    append(chat_folder(tmp_path, "/gone", "s9") / "meta.json", b'{"cwd": "/gone"}')
    asked, read_meta = [], places.read_meta
    monkeypatch.setattr(places, "read_meta", lambda *args: asked.append(args) or read_meta(*args))

    assert [call.origin.cwd for call in calls(tmp_path)] == ["/gone"] * 20
    assert len(asked) <= 3 * 20


@pytest.mark.parametrize("body", ["", '\n  {"comm', "\n  *** Begin Patch\n  *** Add File: a"])
def test_a_text_transcript_cut_inside_a_call_waits(tmp_path, body):
    append(write(tmp_path, "txt", [MAKE]), f"[Tool call] Shell{body}".encode())
    assert len(calls(tmp_path)) == 1


def test_odd_lines_cost_only_themselves(tmp_path):
    parts = (tool_use(None, {}), {"type": "tool_result"}, tool_use("Odd\nname", 7) | {"id": "c"})
    path = write(tmp_path, "jsonl", [MAKE])
    append(
        path, json.dumps({"type": "note"}).encode() + b"\n" + transcript_line("assistant", *parts)
    )
    found = read_root("cursor", tmp_path)
    assert [(c.native_tool, c.call_id) for c in found.of(ToolCall)] == [
        ("Shell", None),
        ("Odd\nname", "c"),
    ]
    assert found.skipped == {("malformed", ""): 1, ("unknown_type", "note"): 1}


def stored(root, name, args, said="", is_error=None, **verdict):
    """The call that a store of one call and its result gives."""
    messages = [stored_call("c", name, args), stored_result("c", said, is_error, **verdict)]
    write_store(chat_folder(root, CWD, "s") / "store.db", messages)
    (call,) = calls(root)
    return call


def printed(code, output):
    return f"Exit code: {code}\n\nCommand output:\n\n```\n{output}\n```\n\nThe shell stays open."


HOOK = "Rejected: Command execution was blocked by a hook: no"
HOOK_NOTE = "Agent note: Do not suggest workarounds to the blocked tool."
NOTICE = "Briefly inform the user about the task result and perform any follow-up actions."
OUTCOMES = [
    # The tool, the result's text, its flag and its case; then the status and why.
    ("Shell", printed(0, "ok"), None, None, "success", None),
    ("Shell", "", False, {"success": {}}, "success", None),
    ("Shell", printed(0, HOOK), False, {"success": {}}, "success", None),
    ("Shell", printed(1, HOOK), True, {"failure": {"exitCode": 1}}, "error", None),
    ("Shell", printed(1, HOOK), True, None, "error", None),
    ("Shell", "", False, {"success": {"exitCode": 3}}, "error", None),
    ("Shell", printed(0, ""), False, {"success": {"signal": "SIGKILL"}}, "error", None),
    ("Shell", HOOK, False, None, "error", "blocked"),
    ("Shell", HOOK, False, {"rejected": {"reason": "no"}}, "error", "blocked"),
    ("Shell", "", None, {"rejected": {"reason": f"no\n\n{HOOK_NOTE}"}}, "error", "blocked"),
    ("Shell", "", None, {"rejected": {"reason": "Command is not allowed"}}, "error", "blocked"),
    ("Shell", "", None, {"permissionDenied": {}}, "error", "blocked"),
    ("Shell", "", None, {"rejected": {"reason": "User rejected"}}, "cancelled", "declined"),
    ("Shell", "Rejected: ", False, {"rejected": {}}, "error", None),
    ("Shell", "Rejected: use make", False, None, "error", None),
    ("Shell", "", None, {"timeout": {}}, "error", "timeout"),
    ("Shell", "", True, {"failure": {"aborted": True, "abortReason": 2}}, "error", "timeout"),
    ("Shell", "", True, {"failure": {"aborted": True}}, "cancelled", "interrupted"),
    ("Shell", "", None, {"spawnError": {}}, "error", None),
    ("Shell", "New words", False, None, "unknown", "unrecognized"),
    ("run_terminal_cmd", printed(2, ""), False, None, "error", None),
    ("Read", HOOK, False, {"success": {}}, "success", None),
    ("Read", "text", False, None, "success", None),
    ("Read", "text", None, None, "unknown", "inconclusive"),
    ("Read", "", False, {"newCase": {}}, "unknown", "unrecognized"),
    ("Read", "", False, {"fileNotFound": {}}, "error", None),
    ("Read", "", None, {"permissionDenied": {}}, "error", None),
    ("Read", "", None, {"error": {"error": "File read was blocked by a hook"}}, "error", "blocked"),
    ("Write", "Rejected: User rejected the edit", False, None, "cancelled", "declined"),
    ("CallMcpTool", "User rejected", False, {"success": {"isError": True}}, "error", None),
    ("AskQuestion", "", False, {"async": {}}, "unknown", "inconclusive"),
]


@pytest.mark.parametrize(("name", "said", "flag", "case", "status", "why"), OUTCOMES)
def test_an_outcome_is_what_the_store_tells(tmp_path, name, said, flag, case, status, why):
    call = stored(tmp_path, name, {}, said, flag, output=case)
    assert (call.status, call.reason or call.unclear) == (status, why)


def test_a_failed_command_keeps_its_output_without_the_frame(tmp_path):
    case = {"failure": {"exitCode": 2, "executionTime": 40}}
    call = stored(tmp_path, *MAKE, printed(2, "```\nno rule"), output=case)
    assert (call.exit_code, call.duration_ms, call.error) == (2, 40, "```\nno rule")


def test_a_command_left_running_has_no_exit_code(tmp_path):
    call = stored(tmp_path, *MAKE, output={"success": {"exitCode": 0}, "isBackground": True})
    assert (call.status, call.background, call.exit_code) == ("success", True, None)


PATCH = "*** Begin Patch\n*** Update File: a.py\n-a\n+b\n+c\n*** End Patch"
FETCH = {"toolName": "WebFetch", "arguments": {"url": "u"}}


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("run_terminal_cmd", {"command": "make"}, {"tool": "Bash", "cmd": "make"}),
        ("read_file", {"target_file": "a.py"}, {"tool": "Read", "file": "a.py"}),
        ("list_dir", {"relative_workspace_path": "src"}, {"tool": "Read", "file": "src"}),
        ("grep_search", {"query": "q"}, {"tool": "Grep", "query": "q"}),
        ("rg", {"pattern": "q", "path": "src"}, {"query": "q", "search_root": "src"}),
        ("edit_file", {"target_file": "a", "code_edit": "b"}, {"file": "a", "lines_added": None}),
        ("write", {"file_path": "a", "contents": "b\nc\n"}, {"file": "a", "lines_added": 2}),
        ("StrReplace", {"old_string": "a\nb", "new_string": "a"}, {"lines_removed": 1}),
        ("MultiEdit", {"edits": [{"old_string": "a", "new_string": "b"}] * 2}, {"lines_added": 2}),
        ("apply_patch", PATCH, {"file": "a.py", "lines_added": 2, "lines_removed": 1}),
        ("Task", {"subagent_type": "explore", "description": "Look"}, {"subject": "explore: Look"}),
        ("AskQuestion", {"questions": [{"prompt": "Which?"}]}, {"subject": "Which?"}),
        (
            "CallMcpTool",
            {"server": "db", "toolName": "ask"},
            {"mcp_server": "db", "subject": "ask"},
        ),
        ("CallDynamicTool", FETCH | {"namespace": "cursor"}, {"tool": "Browser", "query": "u"}),
        ("CallDynamicTool", FETCH | {"namespace": "db"}, {"mcp_server": "db", "query": None}),
        ("Read", {"path": "/w/.cursor/skills/deploy/SKILL.md"}, {"skill_name": "deploy"}),
        ("Read", {"path": "/w/docs/SKILL.md"}, {"skill_name": None}),
        ("Write", {"path": "/w/.cursor/skills/deploy/SKILL.md"}, {"skill_name": None}),
    ],
)
def test_a_call_says_what_it_was_about(tmp_path, name, args, expected):
    call = stored(tmp_path, name, args, is_error=False)
    assert {key: getattr(call, key) for key in expected} == expected


def test_cursors_own_line_counts_win(tmp_path):
    call = stored(tmp_path, "Write", {"contents": "a\nb"}, output={"success": {"linesRemoved": 5}})
    assert (call.lines_added, call.lines_removed) == (0, 5)


def test_an_answer_is_the_users_words_and_a_notice_is_not(tmp_path):
    question = {"id": "q", "options": [{"id": "1", "label": "Red"}, {"id": "2", "label": "Blue"}]}
    answer = {"questionId": "q", "selectedOptionIds": ["2"], "freeformText": "but pale"}
    messages = [
        stored_call("c", "AskQuestion", {"questions": [question]}),
        stored_result("c", "", output={"success": {"answers": [answer]}}),
        {"role": "user", "content": f"<user_query>{NOTICE}</user_query>"},
        {"role": "user", "content": "Briefly inform the team"},
    ]
    write_store(chat_folder(tmp_path, CWD, "s") / "store.db", messages)
    reading = read_only_source(tmp_path, Kind.MESSAGES)
    assert [(message.role, message.text) for message in reading.events] == [
        ("user", "Blue\nbut pale"),
        ("user", "Briefly inform the team"),
    ]
    assert len(reading.retracted_messages) == 1


def read_only_source(root, kinds):
    (source,) = discover(AGENT.layout, str(root)).sources
    return AGENT.read(source, b"", Request(kinds))


def test_a_session_run_over_acp_stands_once_beside_its_transcript(tmp_path):
    write_store(tmp_path / "acp-sessions/s/store.db", exchange("c", *MAKE))
    append(tmp_path / "acp-sessions/s/meta.json", b'{"cwd": "/gone"}')
    write(tmp_path, "jsonl", [MAKE])
    assert [(c.status, c.origin.session_id, c.origin.cwd) for c in calls(tmp_path)] == [
        ("success", "s", "/gone")
    ]
    assert not discover(AGENT.layout, str(tmp_path)).unknown


@pytest.mark.parametrize(
    ("workspaces", "cwd"),
    [
        (["file:///gone/other", "file:///gone/my%20shop"], "/gone/my shop"),
        (["file:///gone/moved/"], "/gone/moved"),
        (["file:///c%3A/shop"], "c:/shop"),
        (["vscode-remote://far/shop"], None),
    ],
)
def test_the_root_names_the_workspace(tmp_path, workspaces, cwd):
    path = chat_folder(tmp_path, "/gone/my shop", "s") / "store.db"
    write_store(path, exchange("c", *MAKE), workspaces=workspaces)
    assert calls(tmp_path)[0].origin.cwd == cwd


def test_a_sub_agents_store_names_its_parent_also_when_rebuilt(tmp_path):
    path = chat_folder(tmp_path / "a", "/gone", "s") / "store.db"
    spawner = {"parentAgentId": "parent", "toolCallId": "task", "other": "planted"}
    write_store(path, exchange("c", *MAKE), workspaces=["file:///gone"], subagentInfo=spawner)
    (source,) = discover(AGENT.layout, str(tmp_path / "a")).sources
    lines = list(dump(source, sessions(source)[0].name))
    (folder := chat_folder(tmp_path / "b", "/gone", "s")).mkdir(parents=True)
    rebuild([lines], folder / "store.db")
    write(tmp_path / "b", "jsonl", [MAKE])

    assert b"planted" not in b"".join(lines)
    origin = Origin("s", "/gone", parent_session_id="parent", subagent=True)
    for name in "ab":
        found = read_root("cursor", tmp_path / name)
        assert [call.parent_call_id for call in found.of(ToolCall)] == ["task"]
        assert {event.origin for event in found.events} == {origin}


def test_a_sub_agents_store_wins_over_its_nested_transcript(tmp_path):
    write(tmp_path, "db", [])
    write_store(chat_folder(tmp_path, CWD, "child") / "store.db", exchange("c", *MAKE))
    line = transcript_line("assistant", tool_use("Shell", {"command": "spelled otherwise"}))
    append(transcript_folder(tmp_path, CWD, "s") / "subagents/child.jsonl", line)
    assert [call.status for call in calls(tmp_path)] == ["success"]


def write_text(root, body):
    text = f"user:\n<user_query>\nGo\n</user_query>\n\nassistant:\n{body}"
    append(path := transcript_folder(root, CWD, "s") / "s.txt", text.encode())
    return path


HEREDOC = "cat <<END\n  name: a\nuser:\n  description: b\n\nEND"


@pytest.mark.parametrize(
    ("name", "body", "about", "replies"),
    [
        ("Shell", "  command: make\n  description: Build\n", "make", []),
        ("Shell", f"  command: {HEREDOC}\n  description: Show\n  timeout: 5\n", HEREDOC, []),
        ("Shell", "  description: Show\n  command: a\nb\n", "a\nb", []),
        ("Shell", "  command: make\n  description: Build\n\nBuilt.\n", "make", ["Built."]),
        ("Read", "  path: a.py\nRead it.\n", "a.py", ["Read it."]),
        ("Write", "  path: a.yml\n  contents: a:\n  path: b\nc: d\n", "a.yml", []),
        ("Write", "  contents: a\nuser:\n  b: c\n  path: a.yml\n", "a.yml", []),
        ("ApplyPatch", f"  input: {PATCH}\n", "a.py", []),
    ],
)
def test_a_value_in_a_text_transcript_runs_on_unindented(tmp_path, name, body, about, replies):
    write_text(tmp_path, f"[Tool call] {name}\n{body}\n[Tool result] {name}\n\nassistant:\nDone.\n")
    found = read_root("cursor", tmp_path)
    assert [call.cmd or call.file for call in found.of(ToolCall)] == [about]
    assert [message.text for message in found.of(Message)] == ["Go", *replies, "Done."]


def test_file_contents_that_were_once_given_as_messages_are_retracted(tmp_path):
    write_text(tmp_path / "said", "b\nuser:\n  c\n")
    write_text(tmp_path / "written", "[Tool call] Write\n  contents: a\nb\nuser:\n  c\n")
    said, written = (read_only_source(tmp_path / n, Kind.MESSAGES) for n in ("said", "written"))
    assert [message.text for message in said.events] == ["Go", "b", "c"]
    assert written.events[0].key == said.events[0].key
    assert written.retracted_messages == [message.key for message in said.events[1:]]


def test_the_last_call_of_a_text_transcript_needs_a_whole_line_or_a_file_at_rest(tmp_path):
    path = write_text(tmp_path, "[Tool call] Shell\n  command: make")
    assert not calls(tmp_path)
    os.utime(path, (0, 0))
    (at_rest,) = calls(tmp_path)
    for more in (b"\n", b"\n[Tool result] Shell\n"):
        append(path, more)
        assert [(call.key, call.cmd) for call in calls(tmp_path)] == [(at_rest.key, "make")]
