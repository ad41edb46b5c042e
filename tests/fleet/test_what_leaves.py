"""`ship --dry-run` shows it, so these need no server."""

import json
import shutil
import subprocess

import pytest

from agentlogd.fleet.remotes import without_credentials
from tests.fleet.servers import ROOT
from tests.home import snapshot

TEXT_KEYS = {"cmd", "cwd", "workdir", "file", "query", "search_root", "subject", "error"}
NEVER_SENT = {"native_session_file", "session_summary", "search_query"}
KINDS = ["clickhouse", "otlp"]


def would_leave(home, settings="", kind="clickhouse", detail="full"):
    table = f"ship.away = {{kind = '{kind}', url = 'http://127.0.0.1:1', detail = '{detail}'}}"
    home.configure(f"{settings}\n{table}")
    return home.run("ship", "--dry-run").stdout


def test_nothing_is_sent_without_a_destination(home):
    home.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:1"
    for words in (["ship"], ["--once", "--ship"]):
        assert "no destination" in home.run(*words, code=2).stderr


@pytest.mark.parametrize("kind", KINDS)
def test_metadata_has_no_text_and_a_dry_run_changes_nothing(home, kind):
    for name in ("claude", "gemini", "hermes"):
        shutil.copytree(ROOT / "tests/fixtures" / name, home.path, dirs_exist_ok=True)
    home.run("--once")
    before, records = snapshot(home.data), home.records()

    def texts(keys):
        found = {record[key] for record in records for key in keys & record.keys()}
        return {json.dumps(text)[1:-1] for text in found if len(text) > 14 and text.isascii()}

    metadata, full = (would_leave(home, kind=kind, detail=each) for each in ("metadata", "full"))

    assert all(record["id"][-12:] in metadata for record in records)
    assert [text for text in texts(TEXT_KEYS | NEVER_SENT) if text in metadata] == []
    assert texts(TEXT_KEYS) and all(text in full for text in texts(TEXT_KEYS))
    for key in ("native_session_file", "session_summary"):
        assert texts({key}) and [text for text in texts({key}) if text in full] == []
    assert snapshot(home.data) == before


@pytest.mark.parametrize("kind", KINDS)
def test_no_message_leaves_even_in_full(home, kind):
    for name in ("claude", "codex", "gemini", "hermes"):
        agent = home.agent(name)
        session = agent.start()
        agent.say(session, "the quokka plan", "a walrus agrees")
        agent.run(session, f"echo from-{name}")
    assert len(home.json("search", "quokka walrus")) == 4

    leaving = would_leave(home, kind=kind)

    assert leaving.count("echo from-") >= 4
    assert "quokka" not in leaving and "walrus" not in leaving


@pytest.mark.parametrize("sources_are_gone", [False, True])
def test_a_session_excluded_after_it_was_logged_stays_here(home, sources_are_gone):
    agent = home.agent("codex")
    public, private, silent = map(agent.start, ("/work/public", "/work/private", "/work/private/x"))
    sessions = [public, private]
    for _ in range(2):  # A sub-agent that works elsewhere, and its own.
        sessions.append(agent.start("/work/public", parent_thread_id=sessions[-1].id))
    for session in sessions:
        agent.run(session, "ls")
    agent.start_turn(silent)
    agent.spend(silent)
    home.run("--once")
    hidden = [session.id for session in (*sessions[1:], silent)]
    assert {record["session_id"] for record in home.records("usage")} >= {*hidden}
    if sources_are_gone:
        shutil.rmtree(home.path / ".codex")

    sent = would_leave(home, "exclude_projects = ['/work/private']")

    assert sent.count(public.id) == 2  # Its call and its usage.
    assert [name for name in hidden if name in sent] == []


def test_a_new_pattern_applies_and_the_remote_loses_its_password(home):
    subprocess.run(["git", "init", "-q", shop := home.path / "shop"], check=True)
    remote = ["remote", "add", "origin", "https://me:hunter2@example.org/team/shop.git"]
    subprocess.run(["git", "-C", shop, *remote], check=True)
    agent = home.agent("codex")
    agent.run(agent.start(str(shop)), "./ACME-12345678", exit_code=1, output="no ACME-12345678")
    home.run("--once")

    sent = would_leave(home, r"redact_patterns = ['ACME-\d+']")

    assert "ACME" not in sent and "hunter2" not in sent
    assert sent.count('"remote":"https://example.org/team/shop.git"') == 2


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("https://token@example.org/a/b", "https://example.org/a/b"),
        ("https://me:p/a@ss@example.org/a/b?key=1", "https://example.org/a/b"),
        ("ssh://git@example.org:22/a/b.git", "ssh://example.org:22/a/b.git"),
        ("git@example.org:a/b.git", "example.org:a/b.git"),
        ("/home/me/b.git", None),
        ("file:///home/me/b.git", None),
        ("ext::helper --token abc", None),
    ],
)
def test_a_remote_has_no_credential_and_is_no_local_path(url, sent):
    assert without_credentials(url) == sent
