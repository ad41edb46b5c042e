import json
from pathlib import Path

import pytest

from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Message, Origin, Outcome, SessionFacts, ToolCall, Usage
from agentlogd_exporters.pi import AGENT
from tests.agents.base import append
from tests.agents.pi import Simulator
from tests.readers.reading import FIXTURES, read_root

SAMPLE = FIXTURES / "pi/.pi/agent"
STEM = "2025-03-01T10-00-00-000Z_named"
FILE = f"sessions/--work-demo--/{STEM}.jsonl"


def entry(kind, second=1, **fields):
    return {"type": kind, "timestamp": f"2025-03-01T10:00:{second:02}.000Z", **fields}


def header(name="own", second=0, cwd="/work/demo", **fields):
    return entry("session", second, id=name, cwd=cwd, **fields)


def message(role, content, second=1, **fields):
    return entry("message", second, message={"role": role, "content": content, **fields})


def call(name="bash", call_id="a", **arguments):
    return {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}


def result(output="ok", failed=False, **fields):
    content = [{"type": "text", "text": output}]
    return message("toolResult", content, 9, toolCallId="a", isError=failed, **fields)


def save(path, *entries):
    append(path, b"".join(json.dumps(each).encode() + b"\n" for each in entries))


def scan(root):
    whole, by_line = (read_root("pi", root, budget=budget) for budget in (1 << 20, 1))
    assert whole.events == by_line.events
    return whole


@pytest.fixture
def session(tmp_path):
    def read(*entries):
        save(tmp_path / FILE, header(), *entries)
        return scan(tmp_path)

    return read


def test_the_sample_gives_the_calls_that_ran_and_nothing_unknown():
    found = scan(SAMPLE)
    ran = [each for each in found.of(ToolCall) if not each.copied]
    assert len(ran) == len({each.key for each in found.of(ToolCall)}) == 22
    assert "echo never ran" not in [each.cmd for each in ran]
    assert not found.skipped


def test_files_are_read_oldest_first_whether_or_not_their_names_tell(tmp_path):
    names = [f"z--/{STEM}", "m--/by-hand", f"a--/{STEM.replace('00-000', '02-000')}"]
    paths = [tmp_path / f"sessions/--{name}.jsonl" for name in names]
    for second, path in enumerate(paths):
        save(path, header(second=second))
    ordered = AGENT.order(discover(AGENT.layout, str(tmp_path)).sources)
    assert [Path(source.path) for source in ordered] == paths


def test_a_migration_is_noticed_and_changes_no_key(tmp_path):
    pi = Simulator(tmp_path, "v1")
    old = pi.start()
    pi.say(old, "question", "answer")
    running = pi.begin(old, "make")
    before = scan(tmp_path / ".pi/agent")
    pi.rewrite(old)
    pi.finish(running, 2)
    after = read_root("pi", tmp_path / ".pi/agent", before.checkpoints)
    assert after.events[:-1] == before.events
    assert (after.events[-1].key, after.events[-1].exit_code) == (before.of(ToolCall)[0].key, 2)


def test_copies_are_traced_through_forks_whose_paths_have_gone_stale(tmp_path):
    one, two, three = (message("assistant", [call(command=str(n))], n) for n in (1, 11, 21))
    stale = "/old/home/.pi/agent/sessions"
    save(tmp_path / "sessions/--private--/a.jsonl", header("first", 0, "/private"), one)
    second = header("second", 10, branchedFrom=f"{stale}/--private--/a.jsonl")
    save(tmp_path / "sessions/--work-demo--/b.jsonl", second, one, two)
    third = header("third", 20, parentSession=f"{stale}/--work-demo--/b.jsonl")
    save(tmp_path / "sessions/--work-demo--/c.jsonl", third, one, two, three)
    assert [(each.origin, each.copied) for each in scan(tmp_path).of(ToolCall)[-3:]] == [
        (Origin("first", "/private"), True),
        (Origin("second", "/work/demo", parent_session_id="first"), True),
        (Origin("third", "/work/demo", parent_session_id="second"), False),
    ]


def test_a_parent_that_is_gone_is_known_by_its_file_name(tmp_path):
    fork = header(second=5, parentSession=f"/gone/{FILE}")
    save(tmp_path / "sessions/--work-demo--/fork.jsonl", fork, message("assistant", [call()]))
    (copy,) = scan(tmp_path).of(ToolCall)
    assert (copy.origin, copy.copied) == (Origin("named", "/work/demo"), True)


def test_a_file_that_lost_its_header_still_gives_its_calls(tmp_path):
    save(tmp_path / FILE, message("assistant", [call()]))
    assert [each.origin.session_id for each in scan(tmp_path).of(ToolCall)] == ["named"]


@pytest.mark.parametrize(
    ("output", "status", "exit_code"),
    [
        ("boom\n\nCommand exited with code 2", "error", 2),
        ("Command aborted\n\nCommand timed out after 1 seconds", "error", None),
        ("partial\n\nCommand aborted", "cancelled", None),
    ],
)
def test_the_last_line_of_a_failure_says_how_it_ended(session, output, status, exit_code):
    (ended,) = session(message("assistant", [call()]), result(output, True, durationMs=7)).of(
        Outcome
    )
    assert (ended.status, ended.exit_code, ended.duration_ms) == (status, exit_code, 7)
    assert ended.error == (output if status == "error" else None)


@pytest.mark.parametrize("stop", ["error", "aborted"])
def test_a_broken_off_response_costs_tokens_but_runs_nothing(session, stop):
    found = session(message("assistant", [call()], stopReason=stop, usage={"input": 4}))
    assert not found.of(ToolCall)
    assert [usage.input for usage in found.of(Usage)] == [4]


def test_a_reused_id_is_paired_with_the_latest_calls_in_their_order(session):
    killed, parallel = message("assistant", [call()]), message("assistant", [call(), call()], 5)
    found = session(killed, parallel, result(), result())
    keys = [each.key for each in found.of(ToolCall)]
    assert len(set(keys)) == 3
    assert [ended.key for ended in found.of(Outcome)] == keys[1:]


def test_a_search_has_a_query_and_a_root_but_a_listing_has_a_file(session):
    blocks = [call("find", pattern="*.py", path="src"), call("ls", path="docs")]
    find, ls = session(message("assistant", blocks)).of(ToolCall)
    assert (find.tool, find.query, find.search_root, find.file) == ("Grep", "*.py", "src", None)
    assert (ls.tool, ls.file) == ("Read", "docs")


def test_nested_calls_get_records_even_where_the_list_was_capped(session):
    listed = [
        {"id": "a/1", "name": "bash", "status": "ok"},
        {"id": "a/2", "name": "bash", "status": "unfinished", "arguments": {"command": "two"}},
    ]
    details = [
        {"id": "a/1", "name": "bash", "status": "ok", "args": '{"command": "one"}'},
        {"id": "a/3", "name": "bash", "status": "error", "args": '{"comm', "error": "no"},
    ]
    nested = {"nestedCalls": {"calls": listed, "complete": False}, "details": {"calls": details}}
    script = message("assistant", [call("codemode")], model="m")
    found = session(script, result(toolName="codemode", **nested))
    outer, *inner = found.of(ToolCall)
    statuses = {ended.key: ended.status for ended in found.of(Outcome)}
    assert [(each.cmd, statuses.get(each.key)) for each in inner] == [
        ("one", "success"),
        ("two", None),
        (None, "error"),
    ]
    assert {(c.parent_call_id, c.ts, c.origin) for c in inner} == {("a", outer.ts, outer.origin)}


@pytest.mark.parametrize("odd", [7, "text", [1], {"a": 1}, None, True])
def test_no_odd_value_beside_a_call_costs_it(session, odd):
    fields = dict.fromkeys(["usage", "model", "stopReason", "durationMs", "nestedCalls"], odd)
    found = session(message("assistant", [odd, call()], **fields), result(**fields))
    assert [ended.key for ended in found.of(Outcome)] == [found.of(ToolCall)[0].key]


def test_summaries_and_tools_spend_tokens_too(session):
    spent = {"usage": {"input": 1, "output": 2, "cacheRead": 3, "cacheWrite": 4}}
    kinds = ["compaction", "branch_summary", "usage"]
    found = session(*(entry(kind, **spent) for kind in kinds), result(**spent)).of(Usage)
    assert len({usage.key for usage in found}) == 4
    assert {(u.input, u.output, u.cache_read, u.cache_write) for u in found} == {(1, 2, 3, 4)}


def test_messages_leave_out_what_pi_pasted_in(session):
    found = session(
        message("system", "instructions"),
        message("user", '<file name="/a.py">\nprivate\n</file>\nExplain it.'),
        message("custom", "from an extension"),
        message("bashExecution", None, command="ls", output="private"),
        message("novel", "?"),
    )
    assert [said.text for said in found.of(Message)] == ["Explain it.", "!ls"]
    assert found.skipped == {("unknown_type", "message/novel"): 1}


def test_oh_my_pi_has_its_title_first_and_its_subagents_in_a_folder(tmp_path):
    save(tmp_path / FILE, {"type": "title", "title": "Tidy"}, header())
    save(tmp_path / FILE.replace(".jsonl", "/scout.jsonl"), header("child", 3))
    parent, child = scan(tmp_path).of(SessionFacts)
    assert (parent.origin.session_id, parent.title) == ("own", "Tidy")
    assert child.origin == Origin("child", "/work/demo", None, "own", subagent=True)


def test_a_session_folder_may_be_shared_with_other_files(tmp_path):
    for name in [f"{STEM}.jsonl", "data.jsonl", "notes.txt", "sessions/other/log.jsonl"]:
        save(tmp_path / name, header())
    listing = discover(AGENT.layout, str(tmp_path), sidecars=True)
    assert [source.relative_path for source in listing.sources] == [f"{STEM}.jsonl"]
    assert listing.unknown == listing.sidecars == []


def test_variables_and_settings_add_roots_unless_they_are_relative(tmp_path):
    save(tmp_path / "moved/settings.json", {"sessionDir": "~/kept"})
    save(tmp_path / ".pi/agent/settings.json", {"sessionDir": ".pi/sessions"})
    variables = {"PI_CODING_AGENT_DIR": "~/moved", "PI_CODING_AGENT_SESSION_DIR": "/srv/pi"}
    roots = AGENT.override_roots({"HOME": str(tmp_path), **variables})
    assert roots == [tmp_path / "moved", Path("/srv/pi"), tmp_path / "kept"]
