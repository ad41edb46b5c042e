"""What goes into the archive, what stays out, and what comes back."""

import base64
import filecmp
import gzip
import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from agentlogd import archive
from agentlogd.archive import parts
from agentlogd.archive.mirroring import copying
from agentlogd.privacy.forgotten import Forgotten, save_forgotten
from agentlogd.privacy.redaction import Redactor
from agentlogd_exporters import hermes
from agentlogd_exporters.archiving import Archiving
from agentlogd_exporters.discovery import stat_source
from agentlogd_exporters.files import zstd
from agentlogd_exporters.hermes import capture
from tests.agents import every_style, simulator
from tests.agents.base import append
from tests.agents.cursor import write_store
from tests.archive.fleet import TOKEN, every_object, git, write
from tests.home import snapshot


def calls(home):
    return sorted((r["id"], r["cmd"], r["tool_status"], r.get("cwd")) for r in home.records())


@pytest.mark.slow
def test_every_agents_sessions_come_back_and_outlive_their_source(fleet, laptop):
    sessions = [(laptop.work(f"echo {p} {s}", p, s), p, s) for p, s in every_style()]
    laptop.sync()
    for session, provider, style in sessions:
        agent = laptop.simulator(provider, style)
        agent.run(agent.fork(session), "echo in the fork")
        agent.run(session, "false", exit_code=1)
    originals = {p: d for p, d in snapshot(laptop.path).items() if "agentlogd" not in str(p)}
    laptop.sync()
    assert originals.items() <= snapshot(laptop.path).items()
    for session, provider, style in sessions:
        laptop.simulator(provider, style).delete(session)
    for day in laptop.output.glob("*/session_*"):
        day.rename(fleet.folder / f"{day.parent.name}-{day.name}")
    laptop.work("echo on a deleted day")
    laptop.sync()

    restored = laptop.restored("laptop")
    for path, data in originals.items():
        if ".db" not in path.name:
            assert (restored.path / path.relative_to(laptop.path)).read_bytes() == data
    restored.run("--once")
    laptop.output = laptop.own / "orchestrator"
    assert len(calls(laptop)) == 3 * len(sessions) + 1
    assert calls(restored) == calls(laptop)


def test_no_credential_or_token_is_anywhere_in_the_remotes_history(fleet, laptop):
    for provider, style in every_style():
        laptop.work(f'curl -H "X: \n{TOKEN}" {provider}', provider, style)
    claude, packed = laptop.work("ls", "claude"), laptop.work(f"echo {TOKEN}")
    packed.path.with_suffix(".jsonl.zst").write_bytes(zstd.compress(packed.path.read_bytes()))
    packed.path.unlink()
    store = laptop.work("ls", "cursor", "store")
    write_store(store.path, store.private["messages"], blobEncryptionKey="planted-key")
    results = claude.path.with_suffix("") / "tool-results"
    write(results / "output.txt", f"the sidecar says {TOKEN}")
    for folder in (".codex", ".hermes", ".gemini", ".pi/agent", results, results / "more"):
        for name in ("auth.json", ".env"):
            planted = write(laptop.path / folder / name, '{"x": "planted-file"}')
    (results / "innocent.txt").symlink_to(planted)
    (results / "linked").symlink_to(write(laptop.path / ".aws/config", "planted-file").parent)
    write(laptop.own / "codex/auth.json", "planted-in-the-clone")
    assert "auth.json" in laptop.sync().stderr

    history = every_object(fleet.remote)
    assert "the sidecar says [REDACTED:github_token]" in history
    for secret in (TOKEN, "planted", b"planted-key".hex(), "auth.json", ".env\0"):
        assert secret not in history
    (archived,) = laptop.own.rglob("*.zst")
    assert b"echo [REDACTED:github_token]" in zstd.decompress(archived.read_bytes())
    restored = laptop.restored("laptop")
    restored.run("--once")
    assert {r["session_id"] for r in restored.records()} == {
        r["session_id"] for r in laptop.records()
    }


@pytest.mark.slow
def test_a_token_that_a_sync_saw_half_written_is_redacted_once_whole(fleet, laptop):
    session = laptop.work(f"echo {TOKEN}")
    append(session.path, b'{"type":"note","text":"' + TOKEN[:8].encode())
    laptop.sync()
    append(session.path, TOKEN[8:].encode() + b'"}\n')
    laptop.sync()

    (copy,) = laptop.own.rglob("rollout-*")
    assert copy.read_text() == session.path.read_text().replace(TOKEN, "[REDACTED:github_token]")
    laptop.set("redact = false", in_archive=True)
    laptop.sync()
    assert copy.read_text() == session.path.read_text()


@pytest.mark.slow
def test_excluded_and_forgotten_sessions_stay_local_with_their_copies_and_sidecars(
    fleet, laptop, monkeypatch
):
    forgotten, hidden = Forgotten(), []
    for provider, style in every_style():
        laptop.work(f"echo public {provider} {style}", provider, style)
        hidden.append(laptop.work("echo hush", provider, style, cwd="/work/hush-client"))
    for provider in ("codex", "claude", "hermes", "pi"):
        agent = laptop.simulator(provider)
        hidden.append(session := laptop.work("echo hush", provider))
        agent.fork(agent.fork(session))
        forgotten.add_session(session.id)
    for session in hidden:
        names = json.dumps({"id": session.id, "thread_name": "hush"}) + "\n"
        append(laptop.path / ".codex/session_index.jsonl", names.encode())
        if ".claude" in session.path.parts:
            write(session.path.with_suffix("") / "tool-results/a.txt", "hush")
    registry = {"projects": {"/work/hush-client": "hush-client", "/work/demo": "demo"}}
    write(laptop.path / ".gemini/projects.json", json.dumps(registry))
    write(laptop.path / ".hermes/sessions/nowhere.jsonl", '{"role":"user","content":"hush"}\n')
    laptop.run("--once")  # The log has them all, from before the user changed their mind.
    laptop.set('exclude_projects = ["/work/hush-*"]')
    monkeypatch.setenv("HOME", str(laptop.path))
    save_forgotten(forgotten)
    assert "unknown project" in laptop.sync().stderr

    history = every_object(fleet.remote)
    assert "hush" not in history
    assert not [session.id for session in hidden if session.id in history]
    assert "/work/demo" in fleet.show("sessions/laptop/gemini/projects.json")
    restored = laptop.restored("laptop")
    restored.run("--once")
    placed = [(p, s) for p, s in every_style() if simulator(p).stores_folders]
    assert restored.commands() == sorted(f"echo public {p} {s}" for p, s in placed)


def test_later_rules_reach_the_latest_commit_even_if_the_source_has_gone(fleet, laptop):
    private = laptop.work("echo hush", "claude", cwd="/work/hush-client")
    public = laptop.work("echo ACME-12345678", "claude")
    laptop.sync()
    private.path.unlink()
    public.path.unlink()
    laptop.set("exclude_projects = ['/work/hush-client']\nredact_patterns = ['ACME-\\d{8}']")
    laptop.sync()

    assert "echo [REDACTED:custom]" in fleet.tip_text()
    assert "hush" not in fleet.tip_text()
    assert "ACME" not in fleet.tip_text()


@pytest.mark.slow
def test_a_200_mb_session_is_stored_in_parts_and_restored_byte_for_byte(fleet, laptop):
    session = laptop.work("ls", "claude")
    image = base64.b64encode(random.Random(1).randbytes(3000)).decode() * 250
    for number in range(200):
        line = {"type": "progress", "number": number, "data": image}
        append(session.path, json.dumps(line).encode() + b"\n")
    laptop.sync()
    laptop.simulator("claude").run(session, "echo one more")
    laptop.sync()

    sizes = git(fleet.remote, "cat-file", "--batch-all-objects", "--batch-check=%(objectsize)")
    assert max(map(int, sizes.split())) <= 90 * 10**6 < 200 * 10**6 < session.path.stat().st_size
    assert git(fleet.remote, "diff", "--name-only", "HEAD~", "HEAD").count("-part-") == 1
    copy = laptop.restored("laptop").path / session.path.relative_to(laptop.path)
    assert filecmp.cmp(copy, session.path, shallow=False)
    for large in (copy, session.path, *laptop.own.rglob("*-part-*")):
        large.unlink()


def test_a_file_can_grow_into_parts_and_shrink_out_of_them(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_BLOB_BYTES", 30)
    monkeypatch.setattr(parts, "PART_BYTES", 10)
    rng, content, path = random.Random(1), b"", tmp_path / "stored/file"
    for _ in range(300):
        keep, more = rng.choice([len(content), rng.randint(0, len(content))]), rng.randrange(25)
        content = content[:keep] + rng.randbytes(more)
        parts.store(path, [content[keep:]], tmp_path / "scratch", keep)
        assert b"".join(parts.read_joined(path)) == content
        assert sorted(path.parent.iterdir()) == parts.pieces_of(path)
        assert all(piece.stat().st_size <= 30 for piece in path.parent.iterdir())


@pytest.mark.slow
def test_only_an_oversize_file_is_left_out_and_a_full_disk_pauses_the_mirror(fleet, laptop):
    laptop.work("echo small")
    large = laptop.work("echo " + "large " * 5000)
    laptop.set('max_source_size = "20kB"\nmin_free_disk = "999999GB"', in_archive=True)
    assert "paused" in laptop.sync(code=1).stderr
    assert not [path for path in fleet.files() if "rollout" in path]

    laptop.configure(laptop.config_file.read_text().replace("999999GB", "0"))
    assert "SKIPPED.md" in laptop.sync().stderr
    assert large.id in fleet.show("sessions/laptop/SKIPPED.md")
    assert len([path for path in fleet.files() if "rollout" in path]) == 1


@pytest.mark.slow
def test_two_roots_do_not_collide_and_a_gzipped_day_is_not_repeated(fleet, laptop):
    first = laptop.work("echo first")
    twin = laptop.path / "clients/.codex" / first.path.relative_to(laptop.path / ".codex")
    write(twin, first.path.read_text().replace("first", "second"))
    laptop.env["CODEX_HOME"] = str(laptop.path / "clients/.codex")
    laptop.sync()
    head = fleet.head()
    for day in list(laptop.output.glob("*/*.jsonl")):
        day.with_suffix(".jsonl.gz").write_bytes(gzip.compress(day.read_bytes()))
        day.unlink()
    laptop.sync()

    assert fleet.head() == head
    restored = laptop.restored("laptop").path
    for path in (first.path, twin):
        assert (restored / path.relative_to(laptop.path)).read_text() == path.read_text()


def test_one_session_is_restored_alone_and_nothing_is_overwritten(fleet, laptop):
    wanted, _ = laptop.work("echo wanted", "hermes"), laptop.work("echo other", "hermes")
    rollout = laptop.work("echo codex")
    laptop.sync()
    alone = laptop.restored("laptop", "alone", "--session", wanted.id[:-2])
    alone.run("--once")
    assert alone.commands() == ["echo wanted"]

    rollout.path.write_text("newer work")
    before = snapshot(laptop.path / ".hermes")
    done = laptop.json("archive", "restore", "--host", "laptop", "--to", laptop.path, code=1)
    assert str(rollout.path) in done["different"]
    assert (rollout.path.read_text(), snapshot(laptop.path / ".hermes")) == ("newer work", before)


@pytest.mark.slow
def test_restore_believes_only_the_allow_list(fleet, laptop):
    def plant(desk):
        odd = desk / "sessions/odd"
        roots = {"codex": "~/../escaped", "pi": "/etc", "claude": "~//tmp"}
        write(odd / "roots.json", json.dumps({"folders": roots}))
        write(odd / "codex/session_index.jsonl", "{}")
        write(odd / "codex/config.toml", "notify = ['anything']")
        write(odd / "claude/settings.json", "{}")
        write(odd / ".bashrc", "anything")

    fleet.push_by_hand(plant)
    laptop.sync()
    restored = laptop.restored("odd").path
    assert list(snapshot(restored)) == [restored / ".codex/session_index.jsonl"]
    assert not (fleet.folder / "escaped").exists()


@pytest.mark.parametrize("statement", ["ATTACH '{}' AS other", "VACUUM INTO '{}'"])
def test_a_captures_definitions_can_only_make_tables(tmp_path, statement):
    tables = {"messages": statement.format(tmp_path / "x"), "sessions": "CREATE TABLE sessions(id)"}
    records = [{"v": 1, "tables": tables}, {"table": "sessions", "row": {"id": "a", "new": 1}}]
    capture.rebuild([[json.dumps(record).encode() for record in records]], tmp_path / "state.db")

    assert not (tmp_path / "x").exists()
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        assert database.execute("SELECT id, new FROM sessions").fetchall() == [("a", 1)]


@pytest.mark.slow
def test_a_database_with_no_capture_is_refused(fleet, laptop, monkeypatch):
    monkeypatch.setattr(hermes, "AGENT", replace(hermes.AGENT, archiving=Archiving()))
    session = laptop.work("ls", "hermes")

    done = laptop.sync(code=None)

    assert done.returncode and f"{session.path}: a database that" in done.stderr
    assert not [name for name in fleet.files() if "state.db" in name]


@pytest.mark.slow
def test_names_that_differ_only_in_case_are_stored_apart_and_restored(fleet, laptop):
    def work(folder):
        session = laptop.work(f"echo in {folder}", "claude", cwd=f"/work/{folder}")
        return write(session.path.parent / "memory/MEMORY.md", folder)

    notes = [work("Shop"), work("shop")]
    laptop.sync()
    first = set(fleet.files())
    notes += [work("SHOP"), write(notes[0].with_name("memory.md"), "small")]
    (laptop.clone / ".git/agentlogd/ledger-v1").unlink()
    laptop.sync()

    names = {str(part) for path in map(Path, fleet.files()) for part in (path, *path.parents)}
    assert len({name.lower() for name in names}) == len(names)
    assert len(set(fleet.files()) - first) == 3
    restored = laptop.restored("laptop").path
    for note in notes:
        assert (restored / note.relative_to(laptop.path)).read_text() == note.read_text()
        with laptop.in_process() as config:
            source = stat_source(str(laptop.path / ".claude"), str(note))
            assert archive.is_archived(config, "claude", source)
    server = fleet.join("server")
    server.sync()
    assert len(server.json("search", '"please run echo"')) == 3


@pytest.mark.slow
@pytest.mark.parametrize("excludes", [False, True])
def test_whatever_is_left_out_is_listed_unless_it_may_be_excluded(fleet, laptop, excludes):
    results = laptop.work("ls", "claude").path.with_suffix("") / "tool-results"
    for name in ("two\nlines.txt", ".git.txt", "auth.json", os.fsdecode(b"latin\xe9.txt")):
        write(results / name, "x")
    write(laptop.path / ".hermes/state.db", "no database" * 100)
    packed = laptop.work("echo " + "long " * 50_000)
    packed.path.with_suffix(".jsonl.zst").write_bytes(zstd.compress(packed.path.read_bytes()))
    packed.path.unlink()
    packed.path.with_name("rollout-lines.jsonl.zst").write_bytes(zstd.compress(b"\n" * 10**6))
    laptop.run("--once", code=1)
    day = gzip.compress(b'{"tool": "ls"}\n' * 9)[:-6]
    (laptop.output / "codex/session_20200101.jsonl.gz").write_bytes(day)
    laptop.set('max_source_size = "100kB"', in_archive=True)
    laptop.set('exclude_projects = ["/work/hush"]' * excludes)

    for _ in range(2):
        laptop.sync(code=1)
        listed = fleet.show("sessions/laptop/SKIPPED.md").replace("\\", "")
        for words in ("lines.txt", ".git.txt", "latin", "a credential", "expands", "20200101"):
            assert words in listed
        assert ("expands too far" in listed) != excludes
        assert ("state.db" in listed, "cannot be read" in listed) == (not excludes, excludes)
    assert not [path for path in fleet.files() if path.endswith((".zst", ".txt"))]


@pytest.mark.slow
def test_all_brings_copies_up_to_new_built_in_rules(fleet, laptop, monkeypatch):
    gone, _ = laptop.work(f"echo {TOKEN}", "claude"), laptop.work(f"echo {TOKEN}", "hermes")
    with monkeypatch.context() as older_rules:
        older_rules.setattr(Redactor, "redact", lambda self, text, *_, **__: text)
        laptop.sync()
    gone.path.unlink()
    shutil.rmtree(laptop.output / "claude")
    laptop.sync()
    assert TOKEN in fleet.tip_text()
    head = fleet.head()

    laptop.run("--once", "--all")
    laptop.sync()
    assert TOKEN not in fleet.tip_text() and gone.path.name in str(fleet.files())
    assert head.strip() in git(fleet.remote, "rev-list", "HEAD")


@pytest.fixture
def bytes_copied(monkeypatch):
    """The sizes of what the mirror reads to compare, redact or move."""
    sizes = []

    def counted(*given, chunks_of=parts.chunks_of):
        for chunk in chunks_of(*given):
            sizes.append(len(chunk))
            yield chunk

    monkeypatch.setattr(parts, "chunks_of", counted)
    monkeypatch.setattr(copying, "chunks_of", counted)
    return sizes


@pytest.mark.slow
def test_one_more_call_costs_only_its_own_lines(fleet, laptop, bytes_copied, monkeypatch):
    monkeypatch.setattr(copying, "WHOLLY_COMPARED_BYTES", 0)
    session, agent = laptop.work("ls", "claude"), laptop.simulator("claude")
    for number in range(200):
        agent.run(session, f"echo {number} {TOKEN}")
    laptop.sync()
    for command in ("make", f"make {TOKEN}"):
        agent.run(session, command)
        bytes_copied.clear()
        laptop.sync()
        assert sum(bytes_copied) < session.path.stat().st_size / 20

    (copy,) = laptop.own.rglob(session.path.name)
    assert copy.read_text() == session.path.read_text().replace(TOKEN, "[REDACTED:github_token]")
    for kind in ("session", "usage"):
        assert laptop.records(kind, laptop.own / "orchestrator") == laptop.records(kind)
    session.path.write_text(session.path.read_text().replace("echo 100", "echo ten"))
    laptop.sync()
    assert "echo ten" in copy.read_text()


@pytest.mark.slow
def test_forgetting_a_session_copies_no_other_again(fleet, laptop):
    sessions = [laptop.work(f"echo kept {p} {s}.", p, s) for p, s in every_style()]
    unwanted = [laptop.work("echo hush", "gemini", "jsonl"), laptop.work("echo hush", "hermes")]
    laptop.sync()
    for session in unwanted:
        shutil.rmtree(laptop.output / "hermes", ignore_errors=True)  # Only the archive has it now.
        laptop.run("forget", "--session", session.id, "--yes")
        done = laptop.json("archive", "sync")
        assert done["figures"]["mirrored_files"] <= 2  # The indexes that projects share.

    assert "hush" not in fleet.tip_text()
    assert len(sessions) == len(
        {r["cmd"] for r in laptop.records(output=laptop.own / "orchestrator")}
    )


@pytest.mark.slow
def test_a_damaged_day_is_listed_and_the_others_are_copied(fleet, laptop):
    laptop.work("echo one")
    laptop.run("--once")
    (laptop.output / "codex/session_20200101.jsonl.gz").write_bytes(b"\x1f\x8bdamaged" * 9)
    laptop.sync(code=None)

    assert "20200101" in fleet.show("sessions/laptop/SKIPPED.md")
    assert len(laptop.records(output=laptop.own / "orchestrator")) == 1
