"""What `forget` has removed does not reach the remote by another way."""

import shutil

import pytest

from agentlogd.archive.git import remote
from agentlogd.archive.mirroring import candidates, mirror
from agentlogd.forget import Target, carry_out
from tests.agents import every_style
from tests.archive.fleet import TOKEN, every_object, git, write
from tests.history.asking import traces
from tests.marks import slow_but_first


@pytest.mark.slow
def test_a_later_copy_of_a_forgotten_session_stays_local_whatever_it_calls_itself(fleet, laptop):
    session = laptop.work("echo hush", "gemini", "jsonl")
    laptop.work("echo public", "gemini", "jsonl")
    laptop.run("--once")
    laptop.run("forget", "--session", session.id, "--yes")
    agent = laptop.simulator("gemini", "jsonl")
    agent.run(agent.fork(session), "echo in the import")
    laptop.sync()

    assert "hush" not in every_object(fleet.remote)
    assert "please run echo public" in fleet.tip_text()


def test_a_copy_that_is_archived_already_goes_with_what_is_forgotten_later(fleet, laptop):
    laptop.set("[index]\nenabled = false", in_archive=True)  # It would know the copy for one.
    session = laptop.work("echo hush", "gemini", "jsonl")
    laptop.work("echo public", "gemini", "jsonl")
    laptop.simulator("gemini", "jsonl").fork(session)
    laptop.sync()
    laptop.run("forget", "--session", session.id, "--yes")
    laptop.sync()

    assert "hush" not in fleet.tip_text()
    assert "please run echo public" in fleet.tip_text()


@pytest.mark.slow
def test_a_forgotten_hosts_sessions_stay_local_when_resumed_or_in_a_database(fleet):
    host = fleet.host("laptop")
    sessions = [(host.work("echo hush", p, s), p, s) for p, s in every_style() if p != "cursor"]
    host.run("--once")
    host.run("forget", "--host", host.records()[0]["host"], "--yes")  # It has no alias yet.
    for session, provider, style in sessions:
        host.simulator(provider, style).run(session, "echo resumed")
    agent = host.simulator("hermes")
    agent.now = agent.now.replace(year=2100)
    host.work("echo later", "hermes")
    host.init()
    host.sync()

    assert "hush" not in every_object(fleet.remote)
    assert "please run echo later" in fleet.tip_text()


@pytest.mark.slow
def test_forgetting_the_host_clears_the_latest_commit_even_of_deleted_sessions(fleet, laptop):
    laptop.work("echo hush", "hermes")
    deleted = laptop.work("echo hush")
    laptop.sync()
    deleted.path.unlink()
    laptop.run("forget", "--host", "laptop", "--yes")
    laptop.sync()

    assert "hush" not in fleet.tip_text()


@pytest.mark.slow
def test_a_file_that_names_no_project_leaves_with_the_project_that_it_lies_among(fleet, laptop):
    for project in ("hush", "public"):
        session = laptop.work("ls", "claude", cwd=f"/work/{project}")
        write(session.path.with_stem("nothing-said"), f'{{"type":"x","note":"{project} note"}}\n')
    laptop.sync()
    assert "hush note" in fleet.tip_text()
    laptop.run("forget", "--project", "/work/hush", "--yes")
    laptop.sync()

    assert "hush" not in fleet.tip_text() and "public note" in fleet.tip_text()


def forget_while_waiting(fleet, host):
    """Leave a forgotten session, and another, in a commit that could not be pushed."""
    session = host.work("echo hush")
    host.work("echo public")
    with fleet.away():
        host.sync(code=5)
    host.run("forget", "--session", session.id, "--yes")
    return session


def sync_twice_away(fleet, host):
    with fleet.away():
        host.sync(code=5)
    host.sync()


def merge_by_hand(fleet, host):
    fleet.push_by_hand(lambda desk: write(desk / "NOTES.md", "a note"))
    git(host.clone, "pull", "-q", "--no-rebase", "--no-edit")
    host.sync()


def lose_the_notes(fleet, host):
    shutil.rmtree(host.clone / ".git/agentlogd")
    host.sync()


PUSHES = {
    "sync": sync_twice_away,
    "sync after a merge": merge_by_hand,
    "sync without its notes": lose_the_notes,
    "ingest": lambda fleet, host: host.run("wiki", "ingest"),
    "expect": lambda fleet, host: host.run("archive", "hosts", "--expect", "attic"),
    "init": lambda fleet, host: host.run("archive", "init", fleet.url, "--host", "renamed"),
}


@pytest.mark.parametrize("push", slow_but_first(PUSHES.values()), ids=PUSHES)
def test_what_is_forgotten_while_its_commit_waits_is_never_pushed(fleet, push):
    host = fleet.join("server", ingest=True)
    session = forget_while_waiting(fleet, host)
    push(fleet, host)

    history = every_object(fleet.remote)
    assert "hush" not in history
    assert session.id not in history
    assert "please run echo public" in fleet.tip_text()
    assert not git(host.clone, "status", "--porcelain")
    assert git(host.clone, "rev-parse", "HEAD") == fleet.head()


@pytest.mark.slow
def test_a_sparse_host_cleans_its_waiting_commits_without_the_others_files(fleet, laptop):
    laptop.work("echo only-on-laptop")
    laptop.sync()
    work = fleet.join("work", sparse=True)
    forget_while_waiting(fleet, work)
    work.run("archive", "hosts", "--retire", "laptop")

    assert "hush" not in every_object(fleet.remote)
    assert "only-on-laptop" in fleet.tip_text()
    assert "only-on-laptop" not in every_object(work.clone)


@pytest.mark.slow
def test_nothing_is_pushed_while_the_disk_is_too_full_to_clean_it(fleet, laptop):
    forget_while_waiting(fleet, laptop)
    head = fleet.head()
    laptop.set('min_free_disk = "999999GB"', in_archive=True)

    assert "nothing is pushed" in laptop.sync(code=1).stderr
    assert fleet.head() == head


@pytest.mark.slow
def test_what_is_forgotten_between_the_pushes_of_one_sync_stays_here(fleet, laptop, monkeypatch):
    laptop.work("echo first")
    unwanted = [laptop.work("echo hush", "pi")]
    contact = remote.contact

    def forget_at_first_push(folder, url, *words, **options):
        if words[0] == "push" and unwanted:
            laptop.run("forget", "--session", unwanted.pop().id, "--yes")
        return contact(folder, url, *words, **options)

    monkeypatch.setattr(mirror, "BATCH_BYTES", 1)
    monkeypatch.setattr(remote, "contact", forget_at_first_push)
    laptop.sync()

    assert "hush" not in every_object(fleet.remote)
    assert "please run echo first" in fleet.tip_text()


@pytest.mark.slow
def test_a_history_that_may_hold_forgotten_text_does_not_fill_an_empty_remote(fleet, laptop):
    session = laptop.work("echo hush")
    laptop.sync()
    laptop.run("forget", "--session", session.id, "--yes")
    shutil.rmtree(fleet.remote)
    git(fleet.folder, "init", "-q", "--bare", fleet.remote.name)

    assert "afresh" in laptop.sync(code=6).stderr
    assert not every_object(fleet.remote)


@pytest.mark.slow
def test_a_forgotten_secret_is_redacted_even_if_nothing_else_is(fleet, laptop):
    laptop.set("redact = false", in_archive=True)
    session = laptop.work(f"login xq7zebra9fish {TOKEN}")
    laptop.run("forget", "--secret", "--yes", stdin="xq7zebra9fish")
    laptop.sync()

    assert "zebra" not in every_object(fleet.remote)
    (copy,) = laptop.own.rglob("rollout-*")
    original = session.path.read_text()
    assert copy.read_text() == original.replace("xq7zebra9fish", "[REDACTED:forgotten]")


@pytest.mark.slow
def test_the_log_of_an_agent_that_was_turned_off_is_cleaned_too(fleet, laptop):
    forget_while_waiting(fleet, laptop)
    laptop.set("[providers.codex]\nenabled = false", in_archive=True)
    laptop.sync()

    assert "hush" not in every_object(fleet.remote)
    assert laptop.records(output=laptop.own / "orchestrator")[0]["cmd"] == "echo public"


@pytest.mark.slow
def test_forgetting_a_fork_keeps_its_original_in_the_archive(fleet, laptop):
    forks = []
    for provider, style in every_style():
        agent = laptop.simulator(provider, style)
        forks.append(agent.fork(laptop.work(f"echo kept {provider} {style}.", provider, style)))
        agent.run(forks[-1], "echo hush")
    laptop.run("--once")
    laptop.run("index")
    with laptop.in_process() as config:
        for fork in forks:
            carry_out(config, Target(session=fork.id))
    laptop.sync()

    assert "hush" not in every_object(fleet.remote)
    tip = fleet.tip_text()
    assert not [(p, s) for p, s in every_style() if f"please run echo kept {p} {s}." not in tip]


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["hermes", "codex"])
def test_the_mirrors_notes_name_no_forgotten_session_and_no_excluded_project(
    laptop, provider, monkeypatch
):
    monkeypatch.setattr(candidates, "MIN_CHECKPOINTED_BYTES", 0)
    laptop.set('exclude_projects = ["/srv/zebracorp"]')
    private = laptop.work("echo private", "claude", cwd="/srv/zebracorp")
    private.path.with_name("empty.jsonl").touch()
    session = laptop.work("echo unwanted", provider)
    laptop.sync()
    laptop.run("forget", "--session", session.id, "--yes")
    for _ in range(2):
        laptop.sync()
        assert traces(laptop.data, session.id, "zebracorp") == []
