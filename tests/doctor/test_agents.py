import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.agents.hermes import insert_message, request, response
from tests.doctor.staging import PRIVATE, Gormes, examine, finding, problems, write
from tests.home import Home
from tests.in_process import InProcessHome

DAY = 86_400


@pytest.fixture
def open_home():
    """A home that other users can reach, unlike pytest's own folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield InProcessHome(Home(Path(folder)))


def test_a_loose_mode_is_a_warning_only_if_others_can_reach_the_file(open_home):
    gormes = Gormes(open_home.path / ".gormes")
    audio = [write(gormes.path / f"cache/audio/{name}.ogg", "") for name in "ab"]
    for path in (gormes.path / ".env", gormes.memory, *audio):
        path.chmod(0o644)
    assert problems(open_home) == {}
    shielded = [f for f in examine(open_home)["findings"] if f["code"] == "loose_mode_shielded"]
    assert [found["count"] for found in shielded] == [1, 1, 2]
    for folder in (gormes.path, gormes.path / "cache", gormes.path / "cache/audio"):
        folder.chmod(0o711)
    assert problems(open_home) == {"secret_exposed": 1, "loose_mode": 3}
    open_home.path.chmod(0o700)
    assert problems(open_home) == {}


def test_an_agents_open_transcripts_are_one_finding_and_its_keys_another(open_home):
    codex = open_home.agent("codex")
    codex.start(), codex.start()
    root = open_home.path / ".codex"
    write(root / "auth.json", PRIVATE)
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    report = examine(open_home, "--store", "codex")
    assert [(f["code"], f["path"], f["count"]) for f in report["findings"]] == [
        ("secret_exposed", str(root / "auth.json"), 1),
        ("loose_mode", str(root), 2),
    ]


def test_sessions_about_to_expire_are_a_warning_only_if_an_archive_lacks_them(home, tmp_path):
    claude = home.agent("claude")
    for age, folder in ((1, "/work"), (25, "/work"), (25, "/private")):
        claude.run(session := claude.start(folder), "ls")
        os.utime(session.path, (time.time() - age * DAY,) * 2)
    assert problems(home) == {}
    assert finding(examine(home), "expiring")["count"] == 2
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "remote"], check=True)
    home.run("archive", "init", tmp_path / "remote", "--host", "laptop")
    assert problems(home, "--store", "claude") == {"expiring_unarchived": 2}
    home.configure('exclude_projects = ["/private"]\n' + home.config_file.read_text())
    assert problems(home, "--store", "claude") == {"expiring_unarchived": 1}
    home.run("archive", "sync")
    assert problems(home, "--store", "claude") == {}


def test_what_hermes_does_by_design_is_only_information(home):
    hermes = home.agent("hermes")
    hermes.run(session := hermes.start(), "ls")
    hermes.run(session, "ls")
    hermes.fork(session)
    hermes.rewrite(session)
    shutil.copytree(hermes.root, home.path / "clone")
    (hermes.root / "profiles").mkdir()
    (home.path / "clone").rename(hermes.root / "profiles/clone")
    assert problems(home) == {}
    codes = {found["code"] for found in examine(home, "--store", "hermes")["findings"]}
    assert codes == {"sessions_never_ended", "sessions_cloned"}


def test_messages_that_hermes_stored_twice_are_counted(home):
    hermes = home.agent("hermes")
    session = hermes.start()
    prompt = {"role": "user", "content": PRIVATE}
    random_id = response(request(hermes.new_call_id(), "terminal", command=PRIVATE))
    reused_id = response(request("call_0", "terminal", command=PRIVATE))
    rows = [(prompt, 1), (prompt, 1), (prompt, 2), (random_id, 3), (random_id, 4)]
    with hermes.database() as database:
        for message, moment in [*rows, (reused_id, 5), (reused_id, 6)]:
            insert_message(database, session.id, message, moment)
    assert problems(home) == {"duplicate_messages": 2}


def test_a_large_wal_is_reported(home):
    wal = Path(f"{home.agent('hermes').start().path}-wal")
    os.truncate(write(wal, ""), 65 << 20)
    assert problems(home) == {"wal_large": 1}


@pytest.mark.parametrize("store", ["gormes", "leashd", "ox", "codex"])
def test_a_store_that_is_asked_for_and_not_there_is_an_error(home, store):
    assert problems(home) == {}
    assert problems(home, "--store", store) == {"store_not_found": 1}
