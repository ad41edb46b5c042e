"""The traps of Hermes's formats."""

import json
import random
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from agentlogd_exporters.agent import Request, UnreadableError
from agentlogd_exporters.discovery import discover
from agentlogd_exporters.events import Kind, Message, Outcome, SessionFacts, ToolCall, Usage
from agentlogd_exporters.hermes import AGENT
from agentlogd_exporters.tables import digest
from tests.agents.hermes import SUMMARY, Counting, Simulator, insert, request, response, result
from tests.readers.reading import EVERYTHING, FIXTURES, read_root

FIXTURE = FIXTURES / "hermes/.hermes"


class Log:
    """What a caller makes of the events of one read after another."""

    def __init__(self, agent, **options):
        self.root, self.options = agent.root, options
        self.checkpoints, self.calls, self.messages = {}, {}, {}

    def read(self):
        self.found = found = read_root("hermes", self.root, self.checkpoints, **self.options)
        self.checkpoints = found.checkpoints
        for event in found.events:
            if isinstance(event, ToolCall):
                self.calls.setdefault(event.key, event)
            if isinstance(event, ToolCall | Outcome) and self.calls[event.key].status == "pending":
                self.calls[event.key].status = event.status
            if isinstance(event, Message):
                self.messages.setdefault(event.key, event.text)
        return self

    @property
    def ran(self):
        return [(call.cmd, call.status) for call in self.calls.values()]

    @property
    def by_key(self):
        return {key: (c.origin.session_id, c.cmd, c.status) for key, c in self.calls.items()}


@pytest.fixture
def hermes(tmp_path):
    return Simulator(tmp_path)


def only_call(hermes, name, arguments, content="{}"):
    hermes.add(hermes.start(), response(request("a", name, **arguments)), result("a", content))
    (call,) = Log(hermes).read().calls.values()
    return call


def change(hermes, statement, *parameters):
    with hermes.database() as database:
        database.execute(statement, parameters)


def test_the_sample_home_gives_each_call_once_and_nothing_unknown(tmp_path):
    # That session is there for its keys, which the golden log pins.
    shutil.copytree(FIXTURE, tmp_path / ".hermes", ignore=shutil.ignore_patterns("*_5c1d7e.json"))
    log = Log(Simulator(tmp_path)).read()
    assert sorted((call.native_tool, call.status) for call in log.calls.values()) == [
        ("patch", "error"),
        ("read_file", "success"),
        ("search_files", "success"),
        ("terminal", "cancelled"),
        ("terminal", "error"),
        ("terminal", "pending"),
        *[("terminal", "success")] * 4,
    ]
    assert not log.found.skipped
    assert not discover(AGENT.layout, str(log.root)).unknown


@pytest.mark.parametrize(
    ("name", "arguments", "fields"),
    [
        ("skill_view", {"name": "a/b"}, {"file": "a/b", "skill_name": "a/b", "subject": None}),
        ("skills_list", {}, {"file": "__all__", "extra": {"skill_category": "__all__"}}),
        (
            "session_search",
            {"query": "plan", "limit": 3, "role_filter": "user"},
            {
                "file": "__session_history__",
                "query": "plan",
                "extra": {"search_query": "plan", "limit": 3, "role_filter": "user"},
            },
        ),
        ("search_files", {"pattern": "x", "path": "src"}, {"search_root": "src", "file": None}),
        (
            "patch",
            {"patch": "*** Update File: a\n+PRIVATE\n*** Add File: b\n"},
            {"tool": "Edit", "file": "a", "files": ["a", "b"]},
        ),
        ("write_file", {"path": "a", "content": "PRIVATE"}, {"tool": "Write", "file": "a"}),
        ("process", {"action": "write", "data": "PRIVATE"}, {"tool": "Bash", "cmd": None}),
        ("browser_type", {"text": "PRIVATE"}, {"tool": "Browser"}),
        ("vision_analyze", {"image_url": "data:PRIVATE"}, {"tool": "Read"}),
        (
            "delegate_task",
            {"role": "leaf", "goal": "Count", "context": "PRIVATE"},
            {"subject": "leaf: Count", "extra": {"task_count": 1}},
        ),
        ("delegate_task", {"tasks": [{"goal": "a"}, 7, {"goal": "b"}]}, {"subject": "a; b"}),
        ("clarify", {"question": "Which?"}, {"subject": "Which?"}),
        ("memory", {"action": "add", "content": "PRIVATE"}, {"subject": "add"}),
        ("mcp__my_wiki__find", {}, {"mcp_server": "my_wiki"}),
        ("mcp_my_wiki_find", {}, {"mcp_server": None}),
        (
            "todo_list",
            {"todos": []},
            {"tool": "Write", "native_tool": "todo_list", "todo_count": 0},
        ),
        ("process_manage", {"action": "list"}, {"tool": "Bash", "subject": "list"}),
        ("cronjob_manage", {"prompt": "PRIVATE"}, {"tool": "Bash"}),
        ("write_file", {"content": "PRIVATE\nb"}, {"lines_added": 2, "lines_removed": 0}),
        ("write_file", {"content": "x" * 200 + "...[truncated]"}, {"lines_added": None}),
        (
            "patch",
            {"old_string": "a\nb", "new_string": "a"},
            {"lines_added": 0, "lines_removed": 1},
        ),
        ("patch", {"patch": "*** Update File: a\n-b\n+c\n+d"}, {"lines_added": 2}),
        (
            "tool_call",
            {"calls": [{"name": "a"}, {"name": "b"}]},
            {"tool": "tool_call", "subject": "a; b", "unclear": "inconclusive"},
        ),
        ("tool_call", {"name": 7}, {"native_tool": "tool_call", "extra": None}),
        ("todo", {"todos": [{"content": "PRIVATE"}]}, {"todo_count": 1}),
        ("terminal", {"command": None}, {"cmd": None}),
    ],
)
def test_arguments_fill_the_record_but_contents_and_keystrokes_do_not(
    hermes, name, arguments, fields
):
    call = only_call(hermes, name, arguments)
    assert {field: getattr(call, field) for field in fields} == fields
    assert "PRIVATE" not in repr(call)


INNER = {"name": "mcp__wiki__find", "arguments": {"query": "retry"}}


@pytest.mark.parametrize(
    "arguments",
    [
        INNER,
        INNER | {"arguments": '{"query": "retry"}'},
        {"calls": [INNER]},
        {"calls": json.dumps([INNER])},
    ],
)
def test_a_call_through_the_bridge_is_one_of_the_real_tool(hermes, arguments):
    call = only_call(hermes, "tool_call", arguments, {"result": "none"})
    assert (call.native_tool, call.mcp_server, call.query) == ("mcp__wiki__find", "wiki", "retry")
    assert (call.status, call.extra) == ("success", {"via": "tool_call"})


def test_a_result_gives_its_time_and_its_diff_even_in_a_later_read(hermes):
    session, log = hermes.start(), Log(hermes)
    hermes.add(session, response(request("a", "patch", old_string="a", new_string="b")))
    (call,) = log.read().calls.values()
    diff = "--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n-a\n-a\n+b\n+b\n"
    hermes.add(session, result("a", {"success": True, "diff": diff}))
    (outcome,) = log.read().found.of(Outcome)
    assert (outcome.lines_added, outcome.lines_removed) == (2, 2)
    assert outcome.ended_at > call.ts


def test_results_with_equal_or_empty_ids_go_by_position(hermes):
    session, log = hermes.start(), Log(hermes)
    ids = {"a": "call_0", "b": "call_0", "c": "call_invented"}
    hermes.add(session, response(*(request(ids[c], "terminal", command=c) for c in ids)))
    for call_id, exit_code in (("call_0", 1), ("call_0", 0), ("", 2)):
        log.read()
        hermes.add(session, result(call_id, {"exit_code": exit_code}))
    assert log.read().ran == [("a", "error"), ("b", "success"), ("c", "error")]


def test_a_killed_call_does_not_take_the_result_of_a_later_one(tmp_path):
    hermes = Counting(tmp_path)
    session = hermes.start()
    hermes.begin(session, "sleep 60")
    hermes.run(session, "sleep 60")
    assert Log(hermes).read().ran == [("sleep 60", "pending"), ("sleep 60", "success")]


def test_all_three_stores_give_the_same_keys(tmp_path):
    logs = []
    for style in Simulator.styles:
        hermes = Counting(tmp_path / style, style)
        hermes.random = random.Random(1)
        session = hermes.start()
        for _ in range(2):
            hermes.say(session, "Again", "Done.")
            hermes.run(session, "make")
        logs.append(Log(hermes).read())
    assert (len(logs[0].calls), len(logs[0].messages)) == (2, 4)
    assert all((log.by_key, log.messages) == (logs[0].by_key, logs[0].messages) for log in logs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "seed", "kinds"),
    [
        (Simulator, 1, Kind.CALLS),
        (Simulator, 2, EVERYTHING),
        (Counting, 2, Kind.CALLS),
        (Counting, 1, EVERYTHING),
    ],
)
def test_steps_slices_and_a_first_read_all_give_the_calls_made(tmp_path, model, seed, kinds):
    hermes, dice = model(tmp_path, seed=seed), random.Random(seed)
    sessions, made = [hermes.start()], []
    hermes.say(sessions[0], "Go on", "Done.")
    steps = Log(hermes, kinds=kinds)
    for _ in range(120):
        session = dice.choice([sessions[0], dice.choice(sessions)])
        action = dice.random()
        if action < 0.1:
            sessions.append(hermes.fork(session))
            hermes.say(sessions[-1], "Go on", "Done.")
        elif action < 0.18:
            hermes.rewrite(session)
        elif action < 0.3:
            hermes.say(session, "Go on", "Done.")
        else:
            cmd, exit_code = dice.choice(["ls", "make", "x" * 600]), dice.randrange(2)
            call = hermes.begin(session, cmd)
            if dice.random() < 0.3:
                steps.read()
            hermes.finish(call, exit_code, "y" * 300)
            made.append((session.id, cmd, "error" if exit_code else "success"))
    assert sorted(steps.read().by_key.values()) == sorted(made)
    for budget in (1, 1 << 20):
        fresh = Log(hermes, kinds=kinds, budget=budget).read()
        assert (fresh.by_key, fresh.messages) == (steps.by_key, steps.messages)


def test_a_branch_that_is_read_while_it_is_copied_repeats_nothing(tmp_path):
    hermes = Counting(tmp_path)
    parent = hermes.start()
    for _ in range(2):
        hermes.say(parent, "Again", "Done.")
        hermes.run(parent, "make")
    log = Log(hermes).read()
    child = hermes.start(parent_session_id=parent.id, model_config='{"_branched_from": "x"}')
    for message in parent.private["messages"]:
        hermes.tick = lambda: hermes.now
        hermes.now += timedelta(milliseconds=1)
        hermes.add(child, message)
        assert (len(log.read().calls), len(log.messages)) == (2, 4)
    del hermes.tick
    hermes.say(child, "Again", "Done.")
    hermes.run(child, "make")
    assert (len(log.read().calls), len(log.messages)) == (3, 6)
    hermes.delete(parent)
    assert list(Log(hermes).read().calls) == list(log.calls)[2:]


def test_a_copy_with_a_random_id_is_flagged_when_its_parent_is_gone(hermes):
    parent = hermes.start()
    hermes.run(parent, "make")
    (key,) = Log(hermes).read().calls
    hermes.fork(parent)
    hermes.delete(parent)
    assert [(call.key, call.copied) for call in Log(hermes).read().calls.values()] == [(key, True)]


def test_the_file_of_a_compression_child_learns_its_parent_from_the_database(tmp_path):
    files = Counting(tmp_path, "json")
    parent, child = files.start(), files.start()
    files.run(parent, "old")
    files.add(child, SUMMARY, *parent.private["messages"])
    files.run(child, "new")
    with files.database() as database:
        insert(database, "sessions", id=parent.id, started_at=1, ended_at=2)
        insert(database, "sessions", id=child.id, started_at=2, parent_session_id=parent.id)
    assert Log(files).read().ran == [("old", "success"), ("new", "success")]


def test_compaction_after_a_resume_keeps_the_times_of_the_originals(tmp_path):
    hermes = Counting(tmp_path)
    hermes.run(hermes.start(), "make")
    log = Log(hermes).read()
    names = "session_id, role, content, tool_call_id, tool_calls, timestamp"
    change(hermes, f"INSERT INTO messages ({names}) SELECT {names} FROM messages")
    assert log.read().ran == Log(hermes).read().ran == [("make", "success")]


def test_rows_that_are_deleted_and_inserted_again_repeat_nothing(tmp_path):
    hermes = Counting(tmp_path)
    session, other = hermes.start(), hermes.start()
    for cmd in ("make", "make", "taken back"):
        hermes.run(session, cmd)
    hermes.run(other, "ls")
    log = Log(hermes).read()
    change(hermes, "DELETE FROM messages WHERE session_id = ?", session.id)
    hermes.add(session, *session.private["messages"][:4], step=1e-6)
    hermes.run(session, "make")
    assert [cmd for cmd, _ in log.read().ran] == ["make", "make", "taken back", "ls", "make"]


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_a_database_made_anew_in_the_same_file_is_read_from_the_start(tmp_path, hermes, calls):
    session = hermes.start()
    hermes.run(session, "old")
    hermes.run(session, "old")
    log = Log(hermes).read()
    other = Simulator(tmp_path / "other", seed=1)
    replacement = other.start()
    for _ in range(calls):
        other.run(replacement, "new")
    session.path.write_bytes(replacement.path.read_bytes())
    assert [cmd for cmd, _ in log.read().ran] == ["old"] * 2 + ["new"] * calls


def test_sub_agents_are_told_from_forks_with_or_without_a_mark(hermes):
    parent = hermes.start("/work/parent")
    hermes.say(parent, "Delegate", "Yes.")
    marked = hermes.start(None, parent_session_id=parent.id, source="subagent")
    unmarked = hermes.start(None, parent_session_id=parent.id)
    hermes.say(unmarked, "Count", "Two.")
    fork = hermes.start(None, parent_session_id=parent.id)
    hermes.say(fork, "Delegate", "Yes.")
    upgraded = hermes.start(
        None,
        model_config='{"_delegate_from": "__orphaned__"}',
        system_prompt="Host\nCurrent working directory: /work/prompt\nMore",
    )
    origins = {f.origin.session_id: f.origin for f in Log(hermes).read().found.of(SessionFacts)}
    found = [origins[session.id] for session in (marked, unmarked, fork, upgraded)]
    assert [origin.subagent for origin in found] == [True, True, False, False]
    assert [origin.cwd for origin in found] == ["/work/parent"] * 3 + ["/work/prompt"]


def test_messages_are_only_what_was_typed_or_said(hermes):
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "x"}}]
    contents = ["\0json:" + json.dumps(parts), "[System note: new day]\n\nHi", "[ASYNC DELEGATION]"]
    hermes.add(hermes.start(), SUMMARY, *({"role": "user", "content": text} for text in contents))
    assert list(Log(hermes).read().messages.values()) == ["Look", "Hi"]


SKILL = '[IMPORTANT: The user has invoked the "ship" skill, so follow it.]\n\nSteps.\n'
BUNDLE = '[IMPORTANT: The user has invoked the "ship" skill bundle, of two.]\n'
WITH = "\nThe user has provided the following instruction alongside the skill invocation: "
DENIAL = 'BLOCKED: Command denied by user. Reason given by the user: "keep "it"". The user has'
STEERING = "\n\n[OUT-OF-BAND USER MESSAGE, sent now]\nuse tabs\n[/OUT-OF-BAND USER MESSAGE]"


def prompt(content):
    return {"role": "user", "content": content}


@pytest.mark.parametrize(
    ("row", "typed"),
    [
        (prompt(SKILL), []),
        (prompt(f"{SKILL}{WITH}quoted\n{WITH}to staging\n\n[Runtime note: x]"), ["to staging"]),
        (prompt(f"{BUNDLE}\nUser instruction: now\n\n[Loaded as part of the x]"), ["now"]),
        (prompt(f"{BUNDLE}\n[Loaded as part of the x]\nUser instruction: quoted"), []),
        (prompt("[IMPORTANT: mind the gap]"), ["[IMPORTANT: mind the gap]"]),
        (result("a", {"question": "Which?", "user_response": "blue"}), ["blue"]),
        (result("a", {"responses": [{"user_response": ["a", "b"]}, {}]}), ["a", "b"]),
        (result("a", {"question": "?", "user_response": "[user did not respond within 5m]"}), []),
        (result("a", {"output": "", "error": DENIAL}), ['keep "it"']),
        (result("a", {"output": DENIAL, "error": DENIAL}), []),
        (result("a", '{"output": ""}' + STEERING), ["use tabs"]),
        (result("a", '{"output": ""}\n\nUser guidance: use tabs'), ["use tabs"]),
        (result("a", {"output": "\n\nUser guidance: no" + STEERING}), []),
    ],
)
def test_typed_words_are_found_inside_hermess_own_and_only_once(hermes, row, typed):
    session = hermes.start()
    hermes.add(session, prompt("Go"), response(request("a", "terminal")), row)
    steps = Log(hermes, kinds=Kind.MESSAGES).read()
    hermes.fork(session)
    hermes.add(session, SUMMARY, *session.private["messages"], step=1e-6)
    for log in (steps, Log(hermes)):
        assert list(log.read().messages.values()) == ["Go", *typed]


@pytest.mark.parametrize(
    ("content", "typed"),
    [
        ("[Continuing toward your standing goal]\nGoal: x", []),
        ("[Note: model was just switched from a to b.]\n\nGo [on]", ["Go [on]"]),
        ("[IMPORTANT: You are running as a scheduled cron job. [SILENT] or so.]\n\nSum", ["Sum"]),
    ],
)
def test_a_notice_that_passed_for_a_prompt_is_retracted(hermes, content, typed):
    session = hermes.start()
    hermes.add(session, prompt(content))
    (source,) = discover(AGENT.layout, str(hermes.root)).sources
    reading = AGENT.read(source, b"", Request(Kind.MESSAGES))
    assert [message.text for message in reading.events] == typed
    assert reading.retracted_messages == [f"{session.id}:{digest('user', content):x}:0"]


def test_the_reported_cost_is_the_billed_one_or_else_the_estimate(hermes):
    session, log = hermes.start(input_tokens=5), Log(hermes)
    for column in ("actual_cost_usd", "estimated_cost_usd"):
        change(hermes, f"ALTER TABLE sessions ADD COLUMN {column} REAL")
    for billed, estimated, cost in ((None, 0, None), (0, 0.25, 0.25), (0.5, 0.25, 0.5)):
        update = "UPDATE sessions SET actual_cost_usd = ?, estimated_cost_usd = ? WHERE id = ?"
        change(hermes, update, billed, estimated, session.id)
        assert [usage.reported_cost_usd for usage in log.read().found.of(Usage)] == [cost]


def test_tokens_and_calls_go_to_the_model_in_use(hermes):
    session = hermes.start(input_tokens=150)
    hermes.run(session, "first")
    switch = hermes.tick().timestamp()
    hermes.run(session, "second")
    with hermes.database() as database:
        for model, task, tokens, first, last in (
            ("b", "", 40, switch, switch + 60),
            ("small", "title_generation", 5, switch - 1, switch - 1),
            ("a", "", 100, switch - 60, switch - 2),
        ):
            use = {"task": task, "input_tokens": tokens, "first_seen": first, "last_seen": last}
            insert(database, "session_model_usage", session_id=session.id, model=model, **use)
    log = Log(hermes).read()
    assert [call.origin.model for call in log.calls.values()] == ["a", "b"]
    totals = [(usage.origin.model, usage.input) for usage in log.found.of(Usage)]
    assert totals == [("hermes-4", 10), ("a", 110), ("small", 115), ("b", 155)]


def test_totals_and_titles_that_change_in_place_are_found_in_any_session(hermes):
    with hermes.database() as database:
        for number in range(300):
            insert(database, "sessions", id=f"s{number}", started_at=number + 1)
    log = Log(hermes, budget=2000).read()
    for name in ("s299", "s150", "s3"):
        change(hermes, "UPDATE sessions SET title = id, output_tokens = 7 WHERE id = ?", name)
        found = log.read().found
        assert name in [facts.title for facts in found.of(SessionFacts)]
        assert (name, 7) in [(usage.key, usage.output) for usage in found.of(Usage)]
    assert not log.read().found.events


def test_a_rewritten_jsonl_file_keeps_its_model(tmp_path):
    hermes = Simulator(tmp_path, "jsonl")
    session = hermes.start()
    (hermes.root / "state.db").unlink()
    log = Log(hermes).read()
    hermes.rewrite(session)
    hermes.run(session, "make")
    assert [call.origin.model for call in log.read().calls.values()] == ["hermes-4"]


def test_bad_rows_are_counted_and_the_rest_is_read(hermes):
    session = hermes.start()
    with hermes.database() as database:
        for role, calls in (("assistant", "[{"), ("assistant", "[" * 5000), ("oracle", None)):
            row = {"role": role, "tool_calls": calls, "timestamp": "soon", "content": b"\xff"}
            insert(database, "messages", session_id=session.id, **row)
    flat = {"name": "terminal", "arguments": {"command": "flat"}}
    hermes.add(session, response(7, flat), result(None, "{}"), result(None, {"exit_code": 1}))
    log = Log(hermes).read()
    assert log.ran == [("flat", "error")]
    assert log.found.skipped == {("malformed", ""): 3, ("unknown_type", "oracle"): 1}


def test_a_corrupt_database_is_unreadable_but_the_files_beside_it_are_read(tmp_path):
    hermes = Simulator(tmp_path, "json")
    hermes.run(hermes.start(), "make")
    (hermes.root / "state.db").write_bytes(b"garbage" * 1000)
    with pytest.raises(UnreadableError):
        Log(hermes).read()
    _, file = AGENT.order(discover(AGENT.layout, str(hermes.root)).sources)
    assert [call.cmd for call in AGENT.read(file, b"", Request(Kind.CALLS)).events] == ["make"]


def test_profiles_are_found_and_copies_and_indexes_are_not(tmp_path):
    sources = ["state.db", "profiles/ops/state.db", "profiles/ops/sessions/session_1.json"]
    others = ["sessions/sessions.json", "sessions/request_dump_1.json", "sessions/saved/a.jsonl"]
    for name in [*sources, *others, "state-snapshots/1/state.db", ".env", "sessions/new.kind"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    listing = discover(AGENT.layout, str(tmp_path), sidecars=True)
    assert [source.relative_path for source in AGENT.order(listing.sources)] == sources
    assert (listing.sidecars, listing.unknown) == ([], [f"{tmp_path}/sessions/new.kind"])
    assert AGENT.override_roots({"HERMES_HOME": f"{tmp_path}/profiles/ops"}) == [tmp_path]


@pytest.mark.parametrize(
    ("config", "days"),
    [
        ("", 90),
        ("checkpoints:\n  auto_prune: false\nsessions:\n  # auto_prune: false\n", 90),
        ("sessions:\n  auto_prune: false\n  retention_days: 7\n", None),
        ("sessions:\n  auto_prune: true\ncheckpoints:\n  retention_days: 7\n", 90),
        ("\ufeffsessions:\r\n  retention_days: 30\r\n\r\n  auto_prune: True\r\n", 30),
    ],
)
def test_retention_follows_the_sessions_block_of_the_config(tmp_path, config, days):
    (tmp_path / "config.yaml").write_bytes(config.encode())
    assert AGENT.retention(tmp_path) == (days and timedelta(days=days))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts bytes through /proc")
@pytest.mark.parametrize(
    ("model", "kinds", "is_recent"),
    [(Counting, EVERYTHING, True), (Simulator, Kind.CALLS | Kind.USAGE, False)],
)
def test_one_more_call_costs_little_in_a_long_session_among_many(tmp_path, model, kinds, is_recent):
    hermes = model(tmp_path)
    long = hermes.start()

    def add_other_sessions():
        with hermes.database() as database:
            for number in range(600):
                name = f"s{number}"
                insert(database, "sessions", id=name, started_at=1, system_prompt="p" * 8000)
                insert(database, "messages", session_id=name, role="user", timestamp=1)

    def add_calls():
        ids = [hermes.new_call_id() for _ in range(800)]
        output = {"output": "x" * 15_000, "exit_code": 0}
        pairs = [(response(request(i, "terminal", command="ls")), result(i, output)) for i in ids]
        hermes.add(long, *(message for pair in pairs for message in pair))

    for step in (add_other_sessions, add_calls)[:: 1 if is_recent else -1]:
        step()
    log = Log(hermes, kinds=kinds, budget=1 << 20).read()
    hermes.run(long, "ls")
    before = bytes_read()
    log.read()
    assert bytes_read() - before < 600_000
    assert len(log.calls) == 801
    assert len(log.checkpoints[str(long.path)]) < 5000
