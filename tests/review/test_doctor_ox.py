import subprocess
from pathlib import Path

from tests.home import snapshot
from tests.review.team import WORK, pointer, transcript


def findings(home, *paths, code=1):
    report = home.json("doctor", "--store", "ox", *paths, code=code)
    return sorted((Path(found["path"]).name, found["code"]) for found in report["findings"])


def test_each_storage_fault_is_found_and_nothing_is_touched(team, home):
    team.add("fine", cached=True)
    (team.add("short") / "raw.jsonl").write_text('{"content": "PRIVATE-WORDS"}\n')
    (team.add("empty") / "raw.jsonl").write_text("")
    (team.add("gone") / "raw.jsonl").unlink()
    (team.add("other") / "raw.jsonl").write_text(pointer(b"something else"))
    (team.add("garbled") / "summary.json").write_text("{")
    team.add("stub", meta={"summary": "Summary generation failed"})
    team.add("flipped", cached=True)
    team.cache("flipped").write_bytes(team.cache("flipped").read_bytes().swapcase())
    team.commit()
    before = snapshot(team.ledger)
    assert findings(home) == [
        ("empty", "raw_empty"),
        ("flipped", "cache_mismatch"),
        ("garbled", "unreadable"),
        ("gone", "raw_missing"),
        ("other", "pointer_mismatch"),
        ("short", "raw_in_place"),
        ("stub", "failure_stub"),
    ]
    assert "PRIVATE-WORDS" not in home.run("doctor", "--store", "ox", code=1).stdout.upper()
    assert snapshot(team.ledger) == before


def test_empty_titles_are_systemic_only_over_half_of_the_scored_sessions(team, home):
    team.add("titled")
    team.add("untitled", meta={"title": ""})
    team.add("draft", meta={"title": "", "draft": True})
    assert findings(home, code=0) == []
    team.add("another", meta={"title": " "})
    assert findings(home) == [(team.ledger.name, "systemic_empty_titles")]


def test_an_old_ledger_is_found_once_beside_a_project_under_a_path(team, home):
    (team.add("2026-04-01T10-00-dev-Ox1") / "raw.jsonl").write_text("")
    team.ledger.rename(home.path / "shop_sageox_ledger")
    assert [code for _, code in findings(home)] == ["store_not_found"]
    assert findings(home, home.path) == [("2026-04-01T10-00-dev-Ox1", "raw_empty")]


def test_the_proposed_commands_keep_the_transcript_and_restore_the_pointer(team, home):
    raw = team.add("it's here") / "raw.jsonl"
    team.commit()
    raw.write_bytes(transcript(WORK))
    [step] = home.json("doctor", "--store", "ox", code=1)["repair_plan"]["approval"]
    subprocess.run("\n".join(step["commands"]), shell=True, check=True, env=home.env)
    assert findings(home, code=0) == []
    assert [copy.read_bytes() for copy in home.path.glob("ox-backup.*/*")] == [transcript(WORK)]
