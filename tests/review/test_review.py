import json
import os
import shutil

import pytest

from tests.home import snapshot
from tests.review.team import REPO_ID, WORK

START, STOP = ({"type": "user", "content": f"/ox-session-{word}"} for word in ("start", "stop"))
REPLY = {"type": "assistant", "content": "Fine."}
WRAPPED_STOP = {
    "type": "user",
    "data": {
        "content": "<command-name>/ox-session-stop</command-name>\n<command-args></command-args>"
    },
}
FAILURE = "Summary failed richness validation: too thin"

CASES = [
    ("ok", {}),
    ("ok", {"meta": {"entry_count": 50}, "summary": {"diagrams": None}}),
    ("ok", {"meta": {"entry_count": 51}, "summary": {"diagrams": [{"mermaid": "graph TD"}]}}),
    ("ok", {"meta": {"entry_count": 5}, "summary": {"outcome": "failed"}}),
    ("ok", {"meta": {"title": "2026-04-16 outage of the shop"}}),
    ("ok", {"summary": {"summary": "3 user messages were lost by the queue."}}),
    ("ok", {"work": [START, REPLY, STOP]}),
    ("ok", {"work": [START, WORK[1], STOP], "cached": True}),
    ("ok", {"work": [START, WORK[0], STOP], "cached": True}),
    ("draft", {"meta": {"draft": True, "entry_count": 0, "files": {}}, "summary": None}),
    ("unreadable", {"meta": {"entry_count": "many", "files": None}}),
    ("removal R1", {"meta": {"entry_count": None, "files": None}}),
    ("removal R1 R2", {"meta": {"entry_count": 0, "files": {}}, "summary": {"outcome": "failed"}}),
    ("removal R2", {"meta": {"entry_count": 4}, "summary": {"outcome": "failed"}}),
    ("removal R3", {"work": [START, REPLY, STOP], "cached": True}),
    ("removal R3", {"work": [START, WRAPPED_STOP], "cached": True}),
    ("meta_repair M1", {"meta": {"files": None}, "summary": None}),
    ("poor_summary S1", {"summary": None}),
    ("poor_summary S2", {"summary": {"key_actions": None}}),
    ("poor_summary S2 S4", {"summary": {"title": "  "}}),
    ("poor_summary S3", {"summary": {"summary": "1 user message, 2 assistant responses. Read"}}),
    ("poor_summary S3", {"summary": {"summary": "12 messages / 5 responses"}}),
    ("poor_summary S4", {"summary": {"title": "Fix the cache"}}),
    ("poor_summary S4", {"summary": {"title": FAILURE}}),
    ("poor_summary S5", {"meta": {"entry_count": 51}, "summary": {"diagrams": ["", " "]}}),
    ("poor_summary S5", {"meta": {"entry_count": 51}, "summary": {"aha_moments": []}}),
    ("poor_title T1", {"meta": {"title": None}}),
    (
        "poor_title T1 T2",
        {"meta": {"title": ""}, "summary": {"title": "SESSION RECORDING of a day"}},
    ),
    ("poor_title T2", {"meta": {"title": "2026-04-16T15:45:00Z"}}),
    ("poor_title T2", {"meta": {"title": "Thursday, April 16th, 2026"}}),
    ("poor_title T3", {"meta": {"title": "Fix the cache"}}),
]


def test_each_session_goes_into_the_first_bucket_that_matches(team):
    for number, (_, keys) in enumerate(CASES):
        team.add(f"s{number}", **keys)
    assert team.scores() == {f"s{number}": score for number, (score, _) in enumerate(CASES)}


def test_a_cut_off_cache_does_not_make_a_session_look_idle(team):
    team.add("busy", work=[START, REPLY, *WORK, STOP], cached=True)
    lines = team.cache("busy").read_bytes().splitlines(keepends=True)
    team.cache("busy").write_bytes(b"".join(lines[:3]))
    assert team.scores() == {"busy": "ok"}


def test_damaged_files_are_scored_and_a_bom_is_no_damage(team):
    (team.add("conflict") / "meta.json").write_text("<<<<<<< HEAD\n{}")
    (team.add("deep") / "meta.json").write_text("[" * 100_000)
    (team.add("list") / "summary.json").write_text("[]")
    os.mkfifo(team.add("fifo", summary=None) / "summary.json")
    for file in team.add("windows").glob("*.json"):
        text = json.dumps(json.loads(file.read_text()), indent=1)
        file.write_text(text, "utf-8-sig", newline="\r\n")
    assert team.scores() == {
        "conflict": "unreadable",
        "deep": "unreadable",
        "fifo": "poor_summary S1",
        "list": "poor_summary S1",
        "windows": "ok",
    }


def test_a_link_in_the_ledger_is_not_followed(team, home):
    (home.path / "auth.json").write_text('{"title": "SECRET"}')
    meta = team.add("linked") / "meta.json"
    meta.unlink()
    meta.symlink_to(home.path / "auth.json")
    assert team.scores() == {"linked": "unreadable"}


def test_the_report_has_tables_totals_and_patterns_and_changes_nothing(team, home):
    statistics = {"summary": "3 user messages, 3 assistant responses"}
    for name in ("a", "b", "c"):
        team.add(name, meta={"title": "", "username": "bot"}, summary=statistics, cached=True)
    team.add("d", meta={"title": "\x1b[2J ghp_" + "a" * 36})
    (team.add("e") / "raw.jsonl").write_text("{}\n")
    team.commit()
    team.install_ox()
    team.stage_faults({"daemon": True})
    before = snapshot(home.path)
    text = home.real.run("review", cwd=team.project / ".sageox", code=1).stdout
    for expected in (
        "poor_summary (3)",
        "Healthy: 1 of 5 sessions",
        "Transcripts that are not pointers: 1",
        "invariant_broken",
        "ox's daemon: running",
        "over half of the titles are empty",
        "all 3 summaries of bot are only statistics",
    ):
        assert expected in text
    assert not any(private in text for private in ("PRIVATE-WORDS", "ghp_a", "\x1b"))
    assert snapshot(home.path) == before
    assert team.ox_calls() == []


def test_a_healthy_or_absent_ledger_exits_0(team, home):
    team.add("fine")
    assert "Healthy: 1 of 1 session" in home.run("review").stdout
    shutil.rmtree(team.ledger)
    assert "No ox ledger was found" in home.run("review").stdout


@pytest.mark.parametrize(
    "place",
    [
        f".sageox/data/sageox.ai/ledgers/{REPO_ID}",
        "shop_sageox/sageox.ai/ledger",
        "shop_sageox_ledger",
        "elsewhere",
    ],
)
def test_a_worktree_finds_the_ledger_wherever_ox_kept_it(team, home, place):
    (home.path / place).parent.mkdir(parents=True, exist_ok=True)
    team.ledger.rename(home.path / place)
    (team.project / ".sageox/config.local.toml").write_text('[ledger]\npath = "~/elsewhere"')
    worktree = home.path / "feature"
    worktree.mkdir()
    (worktree / ".git").write_text(f"gitdir: {team.project}/.git/worktrees/feature")
    assert [*home.json("review", "--project", worktree)["ledgers"]] == [str(home.path / place)]


def test_a_folder_that_is_no_project_is_refused(home):
    assert "not in an ox project" in home.run("review", "--project", home.path, code=2).stderr


def test_a_newer_memory_file_is_refused(home):
    home.data.mkdir(parents=True)
    (home.data / "review.json").write_text('{"v": 2}')
    assert "Upgrade agentlogd" in home.run("review", code=1).stderr
