"""A damaged clone has one way out, and what it had not pushed is not lost."""

import shutil

import pytest

from tests.archive.fleet import every_object, git, write


def empty(pattern):
    def damage(clone):
        for file in list(clone.glob(pattern)):
            file.unlink()
            file.touch()

    return damage


def empty_object(name):
    def damage(clone):
        digits = git(clone, "rev-parse", name).strip()
        empty(f".git/objects/{digits[:2]}/{digits[2:]}")(clone)

    return damage


# Each with whether the unpushed commits themselves can still be read.
DAMAGE = {
    "index": (empty(".git/index"), True),
    "HEAD": (empty(".git/HEAD"), True),
    "branch": (empty(".git/refs/heads/*"), True),
    "config": (lambda clone: write(clone / ".git/config", "[\0"), True),
    "commit": (empty_object("HEAD"), False),
    "blob": (empty_object("HEAD:sessions/laptop/catalog.jsonl"), False),
    "all objects": (empty(".git/objects/*/*"), False),
    "no .git": (lambda clone: shutil.rmtree(clone / ".git"), False),
}


def leave_unpushed(fleet, host):
    """The clone then has the only copy of a session, and of a note."""
    host.work("echo pushed")
    host.sync()
    session = host.work("echo the-only-copy")
    write(host.clone / "NOTES.md", "by hand")
    git(host.clone, "add", "NOTES.md")
    git(host.clone, "commit", "-qm", "Note")
    with fleet.away():
        host.sync(code=5)
    host.run("index")
    session.path.unlink()
    shutil.rmtree(host.output)
    return session


CASES = [("index", True), ("HEAD", True), *((kind, False) for kind in DAMAGE)]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "sparse"), CASES)
def test_repair_is_advised_and_keeps_what_was_not_pushed(fleet, kind, sparse):
    server = fleet.join("server")
    server.work("echo on-the-server")
    server.sync()
    laptop = fleet.join("laptop", sparse=sparse)
    leave_unpushed(fleet, laptop)
    server.work("echo meanwhile")
    server.sync()
    damage, has_commits = DAMAGE[kind]
    damage(laptop.clone)

    assert "check --repair" in laptop.run("archive", "sync", code=None).stderr
    assert "damaged" in laptop.run("archive", "check", code=1).stdout
    said = laptop.run("archive", "check", "--repair").stderr
    laptop.sync()

    assert "please run echo the-only-copy" in fleet.tip_text()
    assert "echo meanwhile" in fleet.tip_text()
    assert len(laptop.records(output=laptop.own / "orchestrator")) == 2
    assert ("NOTES.md" in fleet.files()) == has_commits
    assert ("on-the-server" in every_object(laptop.clone)) != sparse
    kept = list(laptop.data.glob("archive.damaged-*"))
    assert len(kept) == (kind != "index")
    assert all(str(folder) in said and (folder / "NOTES.md").exists() for folder in kept)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["HEAD", "commit"])
def test_what_was_forgotten_does_not_come_back_from_a_damaged_clone(fleet, laptop, kind):
    session = leave_unpushed(fleet, laptop)
    laptop.run("forget", "--session", session.id, "--yes")
    DAMAGE[kind][0](laptop.clone)
    laptop.run("archive", "check", "--repair")
    laptop.sync()

    assert "the-only-copy" not in every_object(fleet.remote)


def test_without_the_remote_a_repair_changes_nothing(fleet, laptop):
    leave_unpushed(fleet, laptop)
    DAMAGE["HEAD"][0](laptop.clone)
    with fleet.away():
        assert "cannot reach" in laptop.run("archive", "check", "--repair", code=5).stderr

    assert (laptop.clone / "NOTES.md").exists() and not list(laptop.data.glob("*archive.*-*"))
