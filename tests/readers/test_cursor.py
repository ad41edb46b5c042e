import json
import os
import shutil

import pytest

from agentlogd_exporters.agent import Request
from agentlogd_exporters.cursor import AGENT, places
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, SessionFacts, ToolCall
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
