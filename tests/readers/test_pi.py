import hashlib
import json
from pathlib import Path

import pytest

from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, Origin, Outcome, SessionFacts, ToolCall, Usage
from agentlogd_exporters.pi import AGENT
from tests.agents.base import append
from tests.agents.pi import Simulator
from tests.exporting import export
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


def completed(session, use, ended):
    found = session(message("assistant", [use]), ended)
    (made,), (outcome,) = found.of(ToolCall), found.of(Outcome)
    made.complete(outcome)
    return made


@pytest.mark.parametrize(
    ("tool", "output", "status", "reason"),
    [
        ("bash", "Command aborted\n\nCommand timed out after 1 seconds", "error", "timeout"),
        ("bash", "partial\n\nCommand aborted", "cancelled", "interrupted"),
        ("read", "Operation aborted", "cancelled", "skipped"),
        ("write", "Tool execution was blocked", "error", "blocked"),
        ("write", "Skipped due to queued user message.", "cancelled", "skipped"),
        ("edit", 'Tool call "edit" was not executed: too long', "cancelled", "skipped"),
        ("codemode", "Script failed\nScript error:\nScript timed out: 5 ms", "error", "timeout"),
        ("bash", "An extension's own words", "error", None),
        ("edit", "Not found:\nCommand aborted", "error", None),
        ("read", "ENOENT: Operation aborted", "error", None),
        # Oh My Pi.
        ("bash", "[Command timed out after 5 seconds]\npartial", "error", "timeout"),
        ("bash", "[Command cancelled]\npartial", "cancelled", "interrupted"),
        ("bash", "Tool call denied by user: bash", "cancelled", "declined"),
        ("bash", 'Tool "bash" is blocked by user policy.', "error", "blocked"),
        ("bash", "Tool call was not executed because the turn ended", "cancelled", "skipped"),
    ],
)
def test_a_failure_says_how_it_ended_unless_a_command_printed_it(
    tmp_path, tool, output, status, reason
):
    exited = result(f"{output}\n\nCommand exited with code 2", True)
    results = [(tool, result(output, True)), ("bash", result(output)), ("bash", exited)]
    pairs = ((message("assistant", [call(name)]), ended) for name, ended in results)
    save(tmp_path / FILE, header(), *(each for pair in pairs for each in pair))
    assert [(o.status, o.reason, o.exit_code, o.error) for o in scan(tmp_path).of(Outcome)] == [
        (status, reason, None, output if status == "error" else None),
        ("success", None, None, None),
        ("error", None, 2, output),
    ]


EDIT = {"oldText": "a\nb", "newText": "a\nc\nd"}
TASKS = [{"agent": "scout", "task": "Look"}, {"agent": "coder", "task": "Fix"}]
SKIPPED = "Skipped due to a message. Do not count this skipped result as done."


@pytest.mark.parametrize(
    ("use", "ended", "expected"),
    [
        (call(), result(), {"ended_at": "2025-03-01T10:00:09.000Z", "background": False}),
        (call(), result(failed=None), {"status": "unknown", "unclear": "unrecognized"}),
        (call(), result(details={"async": {"state": "running"}}), {"background": True}),
        (call("subagent"), result(details={"asyncId": "r"}), {"background": True}),
        (
            call(),
            result(SKIPPED, True, details={"execution": "started"}),
            {"reason": "interrupted"},
        ),
        (
            call("read"),
            result("Operation aborted", True, durationMs=7),
            {"reason": "interrupted", "duration_ms": 7},
        ),
        (call("write", content="a\nb\n"), result(), {"lines_added": 2, "lines_removed": 0}),
        (call("write", content=[1]), result(), {"lines_added": None}),
        (call("edit", **EDIT), result(), {"lines_added": 2, "lines_removed": 1}),
        (call("edit", edits=[EDIT, EDIT]), result(), {"lines_added": 4, "lines_removed": 2}),
        (call("edit", input="other"), result(), {"lines_added": None}),
        (
            call("edit", **EDIT),
            result(details={"diff": " 1 a\n-2 b\n-3 c\n+2 d"}),
            {"lines_added": 1, "lines_removed": 2},
        ),
        (call("read", path="/skills/tidy/SKILL.md"), result(), {"skill_name": "tidy"}),
        (call("read", path="skill://tidy"), result(), {"skill_name": "tidy"}),
        (call("edit", path="/skills/tidy/SKILL.md"), result(), {"skill_name": None}),
        (call("mcp__my_notes__find"), result(), {"mcp_server": "my_notes"}),
        (call("subagent", **TASKS[0]), result(), {"subject": "scout: Look"}),
        (call("task", tasks=TASKS), result(), {"subject": "scout: Look; coder: Fix"}),
        (call("ask", questions=[{"question": "Red?"}]), result(), {"subject": "Red?"}),
    ],
)
def test_a_call_says_what_it_was_about(session, use, ended, expected):
    made = completed(session, use, ended)
    assert {field: getattr(made, field) for field in expected} == expected


@pytest.mark.parametrize(("total", "cost"), [(0.25, 0.25), (0, None), ("free", None)])
def test_usage_has_the_reported_cost_and_the_hour_long_cache(session, total, cost):
    spent = {"cacheWrite": 9, "cacheWrite1h": 4, "cost": {"total": total}}
    found = session(message("assistant", [], usage=spent), entry("compaction", usage=spent))
    assert [(u.reported_cost_usd, u.cache_write_1h) for u in found.of(Usage)] == [(cost, 4)] * 2


@pytest.mark.parametrize(("file", "tokens"), [(f"/h/{STEM}/r/run-0/session.jsonl", 0), (None, 5)])
def test_a_result_does_not_count_what_its_subagents_files_hold(home, file, tokens):
    details = {"results": [{"sessionFile": file}]}
    save(home.path / ".pi/agent" / FILE, header(), result(usage={"input": 5}, details=details))
    export("pi", settle_after=0)
    assert [usage["input"] for usage in home.records("usage")] == [tokens]


def test_answers_are_the_users_words_and_an_agents_prompts_are_not(tmp_path):
    answer = {"selectedOptions": ["Red"], "customInput": "but darker"}
    unanswered = {"selectedOptions": ["Default"], "timedOut": True}
    prompt = message("user", "Go on")
    save(tmp_path / "a" / FILE, header(), prompt)
    save(
        tmp_path / FILE,
        header(),
        message("user", "Go on", synthetic=True),
        result(toolName="ask", details={"results": [answer, unanswered]}),
        result(toolName="read", details=answer),
    )
    (source,) = discover(AGENT.layout, str(tmp_path)).sources
    reading = AGENT.read(source, b"", Request(Kind.MESSAGES))
    assert [said.text for said in reading.events] == ["Red\nbut darker"]
    assert reading.retracted_messages == [said.key for said in scan(tmp_path / "a").of(Message)]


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


def test_subagents_are_read_at_any_depth_under_the_nearest_session(tmp_path):
    folder = tmp_path / FILE.removesuffix(".jsonl")
    save(tmp_path / FILE, header())
    for second, (name, path) in enumerate(
        [("run", "3f/run-0/session"), ("scout", "scout"), ("helper", "scout/tasks/helper")], 1
    ):
        save(folder / f"{path}.jsonl", header(name, second))
    for name in ["subagent-artifacts/copy", "local/data"]:
        save(folder / f"{name}.jsonl", header("unwanted"))
    save(folder / "3f/events.jsonl", {"type": "run.started"})
    found = scan(tmp_path)
    origins = [facts.origin for facts in found.of(SessionFacts)]
    assert [(each.session_id, each.parent_session_id, each.subagent) for each in origins] == [
        ("own", None, False),
        ("run", "own", True),
        ("scout", "own", True),
        ("helper", "scout", True),
    ]
    assert not found.skipped


HASHED = f"abs-demo-{hashlib.sha256(b'/work/demo').hexdigest()}"


@pytest.mark.parametrize("root", [".omp/agent", ".omp/profiles/job/agent"])
@pytest.mark.parametrize("project", ["-demo", HASHED])
def test_oh_my_pi_is_read_unasked_and_its_forks_are_traced(home, root, project):
    folder = home.path / root / "sessions" / project
    fork = header("fork", 5, parentSession=f"/moved/sessions/{project}/{STEM}.jsonl")
    save(folder / f"{STEM}.jsonl", header())
    save(folder / STEM / "forks/a.jsonl", fork, message("assistant", [call()]), result())
    export("pi", settle_after=0)
    assert [record["session_id"] for record in home.records()] == ["own"]


@pytest.mark.parametrize(("project", "cwd"), [(HASHED, "/work/demo"), ("-demo", "~/demo")])
def test_a_folders_name_gives_the_project_of_a_file_without_a_header(home, project, cwd):
    cwd = cwd.replace("~", str(home.path))
    save(home.path / f"sessions/{project}/{STEM}/a/b.jsonl", message("assistant", [call()]))
    (source,) = discover(AGENT.layout, str(home.path)).sources
    (made,) = AGENT.read(source, b"", Request(Kind.CALLS, known_folders=("/other", cwd))).events
    assert made.origin.cwd == cwd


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
