"""What `forget` has removed does not reach the remote by another way."""

from agentlogd.forget.plan import Target
from agentlogd.forget.removal import carry_out
from tests.agents import every_style
from tests.archive.fleet import every_object, git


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


def test_forgetting_the_host_clears_the_latest_commit_even_of_deleted_sessions(fleet, laptop):
    laptop.work("echo hush", "hermes")
    deleted = laptop.work("echo hush")
    laptop.sync()
    deleted.path.unlink()
    laptop.run("forget", "--host", "laptop", "--yes")
    laptop.sync()

    assert "hush" not in fleet.tip_text()


def test_what_is_forgotten_while_its_commit_waits_is_never_pushed(fleet, laptop):
    session = laptop.work("echo hush")
    laptop.work("echo public")
    away = fleet.remote.rename(fleet.folder / "away")
    laptop.sync(code=5)
    laptop.run("forget", "--session", session.id, "--yes")
    laptop.sync(code=5)
    away.rename(fleet.remote)
    laptop.sync()

    history = every_object(fleet.remote)
    assert "hush" not in history
    assert session.id not in history
    assert "please run echo public" in fleet.tip_text()
    assert not git(laptop.clone, "status", "--porcelain")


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
