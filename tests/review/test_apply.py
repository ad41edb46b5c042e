import json
import os
import pty
import subprocess

import pytest

from tests.home import PROGRAM, snapshot
from tests.review.team import GOOD_SUMMARY, REPO_ID, WORK, transcript

EMPTY = {"entry_count": 0, "files": {}}
TOKEN = "ghp_" + "a1" * 18
NEW_SUMMARY = GOOD_SUMMARY | {
    "title": "Keep exchange rates for one hour",
    "diagrams": [{"title": "Flow", "type": "flowchart", "mermaid": "graph LR\n  A --> B"}],
    "sageox_insights": [{"kind": "gotcha", "insight": "Rates are hourly", "evidence_seq": 2}],
    "quality_score": 0.01,
}


@pytest.fixture
def team(team):
    team.install_ox()
    answer_with(team, NEW_SUMMARY)
    return team


def answer_with(team, reply):
    (team.server / "reply").write_text(json.dumps(reply))
    command = "cat >> $OX_STAND_IN/prompts; cat $OX_STAND_IN/reply"
    team.home.configure(f"[summarizer]\ncommand = '{command}'")


def apply(team, *words, code=0, commit=True):
    if commit:
        team.commit()
    return team.home.json("review", "--project", team.project, "apply", *words, "--yes", code=code)


def modes(outcome, key="problems"):
    return [(problem["session"], problem["mode"]) for problem in outcome[key]]


def test_regeneration_downloads_shrinks_redacts_and_pushes_in_the_shapes_of_ox(team):
    output = "\n".join(f"line {number} of the file" for number in range(2000))
    read = WORK[1] | {"tool_output": output}
    folder = team.add(
        "poor",
        meta={"entry_count": 60},
        summary=None,
        work=[*WORK, read, {"type": "user", "content": f"use {TOKEN}"}, *WORK],
    )
    team.add("untouched", meta={"title": ""})
    outcome = apply(team, "--bucket", "poor_summary")

    assert team.ox_calls() == [("download", "poor"), ("push-summary", "poor")]
    [result] = outcome["results"]
    assert (result["status"], result["bucket"]) == ("done", "ok")
    assert result["bytes_in"] > 10 * result["bytes_out"]
    assert modes(outcome, "notes") == [(None, "stale_website")]
    prompts = (team.server / "prompts").read_text()
    assert "PRIVATE-WORDS" in prompts and TOKEN not in prompts
    pushed = json.loads((folder / "summary.json").read_text())
    assert pushed["diagrams"] == ["graph LR\n  A --> B"]
    assert pushed["sageox_insights"] == [
        {"seq": 2, "topic": "gotcha", "insight": "Rates are hourly", "impact": ""}
    ]
    assert "quality_score" not in pushed


def test_a_phantom_is_remembered_never_retried_and_then_offered_for_removal(team):
    folder = team.add("lost", summary=None, uploaded=False)
    assert modes(apply(team, "lost", code=1)) == [("lost", "phantom_oid")]
    assert team.scores() == {"lost": "removal R4"}
    assert apply(team, "--top", "5")["results"] == []
    again = team.home.run("review", "apply", "lost", "--yes", cwd=team.project, code=2)
    assert "--bucket removal" in again.stderr and folder.exists()
    apply(team, "--bucket", "removal")
    assert team.ox_calls() == [("download", "lost"), ("remove", "lost")]
    assert not folder.exists()


def test_a_phantom_stays_while_a_local_recording_has_its_transcript(team, home):
    team.add("lost", summary=None, uploaded=False)
    recording = home.path / ".cache/sageox/sessions" / REPO_ID / "sessions/lost"
    recording.mkdir(parents=True)
    (recording / "raw.jsonl").write_bytes(transcript(WORK))
    apply(team, "lost", code=1)
    assert modes(apply(team, "--bucket", "removal", code=1)) == [("lost", "refused")]
    assert team.ox_calls() == [("download", "lost")]


def test_names_narrow_a_bucket(team):
    team.add("one", meta=EMPTY)
    team.add("two", meta=EMPTY)
    apply(team, "--bucket", "removal", "two")
    assert team.ox_calls() == [("remove", "two")]


def test_the_loss_of_another_artifact_does_not_condemn_the_transcript(team):
    meta_file = team.add("partly", summary=None) / "meta.json"
    meta = json.loads(meta_file.read_text())
    meta["files"]["plan.md"] = {"oid": "sha256:" + "f" * 64, "size": 9}
    meta_file.write_text(json.dumps(meta))
    apply(team, "partly")
    assert team.scores() == {"partly": "ok"}


def test_each_failure_is_named_and_the_batch_goes_on(team):
    for name in "abcdefg":
        team.add(name, summary=None, cached=name == "f")
    team.cache("f").write_bytes(team.cache("f").read_bytes().swapcase())
    team.stage_faults(
        {
            "download a": "offline",
            "download b": "no ledger",
            "push c": "rejected",
            "push d": "discard",
            "push e": "overwritten",
        }
    )
    assert sorted(modes(apply(team, "--bucket", "poor_summary", code=1))) == [
        ("a", "network_error"),
        ("b", "ledger_missing"),
        ("c", "not_pushed"),
        ("d", "not_pushed"),
        ("e", "daemon_overwrite"),
        ("f", "cache_mismatch"),
    ]
    scores = team.scores()
    assert (scores["b"], scores["g"]) == ("poor_summary S1", "ok")
    assert modes(team.review()) == [("e", "daemon_overwrite")]


def test_a_summarizer_that_hangs_is_named(team):
    team.add("poor", summary=None)
    team.home.configure('[summarizer]\ncommand = "sleep 60"\ntimeout = "200ms"')
    assert modes(apply(team, "poor", code=1)) == [("poor", "summarizer_hangs")]


def test_a_summary_that_ox_would_refuse_is_not_pushed(team):
    team.add("poor", summary=None)
    answer_with(team, NEW_SUMMARY | {"title": "Fix the file permissions of the cache"})
    assert modes(apply(team, "poor", code=1)) == [("poor", "summarizer_failed")]
    assert "refused: the title may not contain" in (team.server / "prompts").read_text()
    assert team.ox_calls() == [("download", "poor")]


def test_nothing_runs_while_the_invariant_is_broken(team):
    team.add("empty", meta=EMPTY)
    (team.add("broken") / "raw.jsonl").write_text("{}\n")
    outcome = apply(team, "--bucket", "removal", code=1)
    assert (modes(outcome), outcome["stopped"]) == ([("broken", "invariant_broken")], True)
    assert team.ox_calls() == []


@pytest.mark.parametrize(
    ("fault", "calls"), [({"download a": "in place"}, 1), ({"push a": "stray file"}, 2)]
)
def test_a_batch_stops_as_soon_as_ox_breaks_the_invariant(team, fault, calls):
    team.add("a", summary=None)
    team.add("b", summary=None)
    team.stage_faults(fault)
    outcome = apply(team, "a", "b", code=1)
    assert modes(outcome) == [("a", "invariant_broken")]
    assert outcome["results"][1]["status"] == "not_started"
    assert len(team.ox_calls()) == calls


def test_the_check_sees_an_uncommitted_pointer_without_running_lfs_or_touching_the_index(team):
    raw = team.add("a", summary=None) / "raw.jsonl"
    (team.ledger / ".gitattributes").write_text("raw.jsonl filter=lfs\n")
    team.commit()
    team.git("config", "filter.lfs.clean", "touch filter-ran; cat")
    raw.write_text(raw.read_text().replace("version https", "version httpx"))
    before = snapshot(team.ledger)
    assert modes(apply(team, "a", code=1, commit=False)) == [("a", "invariant_broken")]
    assert snapshot(team.ledger) == before


def test_an_empty_stub_is_named_and_summarised_from_its_download(team):
    (team.add("stub", summary=None) / "raw.jsonl").write_text("")
    assert ("stub", "empty_stub") in modes(apply(team, "stub"), "notes")
    assert "PRIVATE-WORDS" in (team.server / "prompts").read_text()


def test_removal_spares_drafts_recordings_and_names_that_are_part_of_another(team, home):
    for name in ("Ox1", "Ox2", "Ox3", "Ox4"):
        team.add(name, meta=EMPTY)
    team.add("Ox12")
    team.add("live", meta=EMPTY | {"draft": True})
    recordings = home.path / ".cache/sageox/sessions" / REPO_ID / "sessions"
    for name in ("Ox23", "Ox3"):
        (recordings / name).mkdir(parents=True)
    (recordings / "Ox3/.recording.json").write_text("{}")
    outcome = apply(team, "--bucket", "removal", code=1)
    assert modes(outcome) == [("Ox1", "refused"), ("Ox2", "refused"), ("Ox3", "refused")]
    assert modes(apply(team, "live", code=1)) == [("live", "refused")]
    assert team.ox_calls() == [("remove", "Ox4")]


def test_a_longer_name_that_arrives_during_the_batch_is_spared_too(team):
    team.add("Ox1", meta=EMPTY)
    team.add("Ox2", meta=EMPTY)
    team.stage_faults({"pulled": "Ox22"})
    assert modes(apply(team, "--bucket", "removal", code=1)) == [("Ox2", "refused")]


def test_a_removal_that_ox_only_warns_about_is_a_failure(team):
    team.add("empty", meta=EMPTY)
    team.stage_faults({"remove empty": "locked"})
    assert modes(apply(team, "--bucket", "removal", code=1)) == [("empty", "not_removed")]


def test_metadata_repair_says_what_ox_cannot_do_and_gives_the_missing_entry(team):
    folder = team.add("bare", meta={"files": {}})
    [problem] = apply(team, "--bucket", "meta_repair", code=1)["problems"]
    assert problem["mode"] == "manifest_empty"
    assert (folder / "raw.jsonl").read_text().split()[3] in problem["detail"]


def test_top_picks_by_entries_and_a_dry_run_does_nothing(team):
    for entries in (7, 30, 19):
        team.add(f"n{entries}", meta={"entry_count": entries}, summary=None)
    results = apply(team, "--top", "2", "--dry-run")["results"]
    assert [result["session"] for result in results] == ["n30", "n19"]
    assert team.ox_calls() == []


@pytest.mark.parametrize(
    ("words", "config", "message"),
    [
        (["--yes"], None, "Pick sessions"),
        (["poo", "--yes"], None, "no session named poo"),
        (["poor", "--top", "1", "--yes"], None, "Pick sessions"),
        (["poor", "--bucket", "removal", "--yes"], None, "is in the bucket poor_summary"),
        (["poor"], None, "Add --yes"),
        (["poor", "--yes"], "", "needs a summarizer"),
        (["poor", "--yes"], 'exclude_projects = ["~/shop"]\nsummarizer.preset = "claude"', "exclu"),
    ],
)
def test_wrong_usage_does_nothing(team, home, words, config, message):
    team.add("poor", summary=None)
    if config is not None:
        home.configure(config)
    assert message in home.run("review", "apply", *words, cwd=team.project, code=2).stderr
    assert not team.cache("poor").exists()


@pytest.mark.parametrize(("answer", "remains"), [(b"n\n", True), (b"y\n", False)])
def test_on_a_terminal_the_plan_is_shown_and_the_user_asked(team, home, answer, remains):
    folder = team.add("empty", meta=EMPTY)
    team.commit()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [PROGRAM, "review", "apply", "--bucket", "removal"]
    done = subprocess.run(
        command, stdin=terminal, cwd=team.project, env=home.env, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert "R1 no entries" in done.stdout and "whole team?" in done.stderr
    assert folder.exists() == remains
