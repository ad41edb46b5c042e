import pytest

from agentlogd.core.config import Config
from agentlogd.doctor import run_doctor
from agentlogd.doctor.stores.leashd.files import approved_directories
from tests.doctor.staging import DEAD_PID, PRIVATE, Leashd, append_lines, examine, problems, write


def totals(home, *words):
    (store,) = examine(home, "--store", "leashd", *words)["stores"]
    return store["counts"][store["home"]]


def take_turn(leashd, request, cost, **ids):
    leashd.log("request_started", request)
    leashd.say("user")
    leashd.audit("tool_attempt", decision="require_approval", call_id=request, **ids)
    leashd.audit("approval", approved=True, outcome="deferred", call_id=request, **ids)
    leashd.audit("tool_finished", result="failed", error=PRIVATE, call_id=request, **ids)
    leashd.say("assistant", cost=cost, session_id="agent-0" if ids else "agent-1")
    leashd.log("request_completed", request, cost_usd=cost, **ids)


def begin_turn(leashd):
    leashd.log("request_started", "open")
    leashd.say("user")
    leashd.audit("tool_attempt", decision="allow", call_id="1")
    leashd.audit("tool_attempt", decision="require_approval", call_id="2")


def test_a_failed_tool_is_ordinary_work_and_cost_is_counted_once(home, leashd):
    take_turn(leashd, "r1", 0.25, session_id="aaaa-0")
    take_turn(leashd, "r2", 0.5)
    assert problems(home) == {}
    counts = totals(home)
    assert counts["cost_usd"] == 0.75
    assert counts["cost_usd_by_session"] == {"aaaa-0": 0.25, "aaaa-1": 0.5}
    assert counts["tool_calls_by_state"] == {"failed": 2}


def test_old_lines_are_joined_without_ids(home, leashd):
    leashd.audit("tool_attempt", decision="deny")
    for _ in range(4):
        leashd.audit("security_violation", reason=PRIVATE)
    for tool in ("Bash", "Edit", "Bash"):
        leashd.audit("tool_attempt", tool, decision="require_approval")
    leashd.audit("approval", "Edit", approved=True)
    leashd.audit("approval", approved=False)
    assert problems(home) == {
        "policy_denied": 1,
        "sandbox_violation": 2,
        "approval_rejected": 1,
        "approval_pending": 1,
    }


def test_new_lines_are_joined_by_id(home, leashd):
    leashd.audit("security_violation", reason="outside", call_id="1")
    leashd.audit("security_violation", reason="outside")
    leashd.audit("tool_attempt", decision="require_approval", call_id="2")
    leashd.audit("tool_ran_ungated", call_id="3")
    leashd.audit("approval", approved=False, outcome="timeout", call_id="2")
    leashd.audit("tool_finished", result="succeeded", call_id="3")
    assert problems(home) == {"sandbox_violation": 1, "approval_timeout": 1, "tool_ran_ungated": 1}


def test_turns_are_matched_across_rotated_logs(home, leashd):
    for request in ("done", "failed", "interrupted", "lost"):
        leashd.log("request_started", request, "app.log.1")
    leashd.log("request_completed", "done")
    leashd.log("request_failed", "failed", error=PRIVATE)
    leashd.log("execution_interrupted", "interrupted")
    paths = {f["code"]: f["path"] for f in examine(home, "--store", "leashd")["findings"]}
    logs = leashd.project / ".leashd/logs"
    assert paths == {"request_failed": f"{logs}/app.log", "request_unfinished": f"{logs}/app.log.1"}


def test_open_work_is_in_progress_only_while_the_daemon_runs(home, leashd, spawn):
    daemon = spawn("pass", "leashd", "_run")
    write(leashd.folder / "leashd.pid", f"{daemon.pid}\n")
    begin_turn(leashd)
    assert problems(home) == {}
    codes = ("unanswered_message", "request_unfinished", "tool_unfinished", "approval_pending")
    for pid in (DEAD_PID, spawn().pid, PRIVATE):
        write(leashd.folder / "leashd.pid", str(pid))
        assert problems(home) == dict.fromkeys((*codes, "stale_pid"), 1)


def test_an_early_checkout_leads_to_its_projects_and_those_beside_them(home, tmp_path):
    leashd = Leashd(home.path, session_folder=tmp_path / "checkout")
    leashd.add_session(working_directory=str(tmp_path / "gone"))
    leashd.add_session(working_directory=str(tmp_path / "gone"), is_active=0)
    leashd.messages = home.path / "projects/abandoned/.leashd/messages.db"
    leashd.say("user")
    assert problems(home) == {}
    expected = {"working_directory_missing": 1, "unanswered_message": 1}
    assert problems(home, tmp_path / "checkout") == expected


def test_the_plan_names_the_checkout_that_a_timeline_needs(home, tmp_path):
    leashd = Leashd(home.path, session_folder=tmp_path / "checkout")
    leashd.audit("tool_attempt", decision="deny")
    leashd.say("assistant")
    (step,) = examine(home, tmp_path / "checkout")["repair_plan"]["code"]
    assert home.json(*step["commands"][0].split()[1:])["directory"] == str(leashd.project)


def test_an_upgrade_leaves_a_message_store_behind_in_an_approved_directory(home, leashd, tmp_path):
    leashd.say("assistant", cost=1)
    leashd.messages = tmp_path / "old/.leashd/messages.db"
    leashd.say("assistant", cost=2)
    append_lines(tmp_path / "old/.leashd/audit.jsonl", '{"torn')
    write(leashd.folder / "config.yaml", f"approved_directories:\n- {tmp_path}/old\nkey: {PRIVATE}")
    assert problems(home) == {"leftover_message_store": 1, "bad_json_lines": 1}
    assert totals(home)["cost_usd"] == 3


@pytest.mark.parametrize(
    "config",
    [
        "approved_directories:\n- /a\n- /b c\ntoken: /x\n",
        "x: 1\r\napproved_directories:  # why\r\n  - '/a'\r\n\r\n  - /b\r\n    c # note\r\n",
        'approved_directories: [/a, "/b c"]\nother:\n- /x\n',
    ],
)
def test_approved_directories_are_read_however_they_are_written(config):
    assert approved_directories(config) == ["/a", "/b c"]


@pytest.mark.parametrize("name", ["aaaa-1", "agent-1"])
def test_a_timeline_has_one_sessions_steps_in_order_and_no_text(home, leashd, name):
    take_turn(leashd, "r1", 0.25, session_id="aaaa-0")
    take_turn(leashd, "r2", 0.5)
    timeline = home.json("doctor", "--session", name)
    assert [(step["event"], step["detail"]) for step in timeline["steps"]] == [
        ("turn started", "r2"),
        ("user message", "row 3"),
        ("tool Bash", "failed"),
        ("assistant message", "row 4"),
        ("turn completed", "$0.5000"),
    ]
    assert PRIVATE not in home.run("doctor", "--session", name).stdout


def test_a_timeline_finds_messages_whose_app_log_is_gone(home, leashd):
    take_turn(leashd, "r1", 0.25, session_id="aaaa-0")
    take_turn(leashd, "r2", 0.5)
    (leashd.project / ".leashd/logs/app.log").unlink()
    timeline = home.json("doctor", "--session", "aaaa-1")
    assert [step["detail"] for step in timeline["steps"]] == ["row 3", "failed", "row 4"]
    assert timeline["cost_usd"] == 0.5


def test_an_unknown_or_ambiguous_session_is_refused(home, leashd):
    take_turn(leashd, "r1", 0.25, session_id="aaaa-0")
    assert "no session zzz" in home.run("doctor", "--session", "zzz", code=1).stderr
    assert "2 sessions start with" in home.run("doctor", "--session", "aaaa", code=1).stderr


def test_since_leaves_out_old_events_but_not_how_things_stand(home, leashd):
    then = {"timestamp": "2025-03-01T10:00:00+00:00"}
    append_lines(leashd.project / ".leashd/audit.jsonl", '{"torn')
    leashd.audit("tool_attempt", decision="deny", **then)
    leashd.audit("tool_ran_ungated", **then)
    leashd.log("request_started", "lost", **then)
    leashd.log("request_failed", "failed", **then)
    leashd.say("user", created_at=then["timestamp"])
    assert len(problems(home)) == 6
    assert "add --since" in home.run("doctor", code=1).stdout
    assert "6 events from before" in home.run("doctor", "--since", "7d").stdout
    assert not run_doctor(Config()).exit_code
    leashd.audit("tool_attempt", decision="deny")
    leashd.audit("tool_attempt", decision="deny", timestamp=None)
    write(leashd.folder / "leashd.pid", str(DEAD_PID))
    assert problems(home, "--since", "7d") == {"policy_denied": 2, "stale_pid": 1}


def test_recent_sessions_take_in_those_that_a_chat_has_left(home, leashd):
    leashd.log("session_reset", "r0", session_id="aaaa-0", working_directory="/srv/old")
    for request in ("r1", "r2"):
        leashd.log("request_started", request, user_id="41")
        leashd.log("request_completed", request, cost_usd=0.25, session_id="aaaa-0")
    row = {"session_id": "bbbb", "user_id": "42", "chat_id": "web:7", "total_cost": 1.5}
    leashd.add_session(**row, working_directory=str(leashd.project), last_used="2025-03-01")
    keys = ("session", "user", "chat", "directory", "cost_usd")
    assert [[row[key] for key in keys] for row in totals(home)["recent_sessions"][:2]] == [
        ["aaaa-0", "41", "c", "/srv/old", 0.5],
        ["bbbb", "42", "web:7", str(leashd.project), 1.5],
    ]
    assert "user 42, chat web:7, in ~/projects/shop" in home.run("doctor").stdout
