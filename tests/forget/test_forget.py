import gzip
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from agentlogd.core.locks import locked
from agentlogd.forget import Secret
from agentlogd.health.stats import read_stats
from agentlogd.sources import backlog
from agentlogd_exporters import PROVIDERS
from tests.history.asking import catch_up, chat, found, sessions, traces, usage
from tests.history.terminal import on_terminal
from tests.home import PROGRAM, let_clock_tick, snapshot, wait_for
from tests.marks import slow_but_first

SECRET = "xq7zebra9fish"


def assert_gone_for_good(home, *texts):
    assert not traces(home.data, *texts)
    catch_up()
    shutil.rmtree(home.output / ".agentlogd")
    catch_up(revise=True)
    assert not traces(home.data, *texts)


def test_a_session_and_a_secret_are_in_no_byte_of_the_data_folder_after_all(home):
    agent = home.agent("claude")
    gone = chat(agent, "the quokka plan", "a wombat reply", ["feed numbat"])
    agent.begin(gone, "held bilby")
    kept = chat(agent, f"my key is {SECRET}", commands=[f"login --as x{SECRET}y"])
    agent.begin(kept, f"held {SECRET}")
    home.real.run("index")
    texts = ("quokka", "wombat", "numbat", "bilby", gone.id, SECRET)
    assert all(traces(home.data, text) for text in texts)
    # While a connection is open, SQLite keeps the WAL.
    with closing(sqlite3.connect(home.data / "history.db")) as bystander:
        bystander.execute("SELECT * FROM feeds").fetchall()
        assert gone.path.name in home.real.run("forget", "--session", gone.id[:8], "--yes").stdout
        done = home.real.run("forget", "--secret", "--yes", stdin=f"\ufeff{SECRET}\r\n")
        assert SECRET not in done.stdout + done.stderr
        assert not traces(home.data, *texts)
    home.run("--once", "--all", "--settle-after", "0")
    home.run("index")
    assert not traces(home.path / ".local", *texts)
    assert home.commands() == ["held [REDACTED:forgotten]", "login --as x[REDACTED:forgotten]y"]
    assert [session.title for session in sessions()] == ["my key is [REDACTED:forgotten]"]


@pytest.mark.parametrize("provider", slow_but_first(PROVIDERS, 2))
def test_a_forgotten_session_does_not_come_back_through_its_fork(home, provider):
    agent = home.agent(provider)
    gone = chat(agent, "the quokka plan", commands=["feed numbat"])
    agent.say(agent.fork(gone), "more", "yes")
    kept = chat(agent, "walrus", commands=["ls"])
    catch_up()
    home.run("forget", "--session", gone.id, "--yes")
    assert_gone_for_good(home, "quokka", "numbat", gone.id)
    assert (found("walrus"), home.commands()) == ([kept.id], ["ls"])


@pytest.mark.parametrize("provider", slow_but_first(PROVIDERS))
def test_the_index_then_reads_only_what_changes_and_keeps_no_checkpoint(
    home, provider, monkeypatch
):
    agent = home.agent(provider)
    gone, kept = chat(agent, "the quokka plan"), chat(agent, "walrus", commands=["ls"])
    let_clock_tick()
    catch_up()
    home.run("forget", "--session", gone.id, "--yes")
    with closing(sqlite3.connect(home.data / "history.db")) as index:
        query = "SELECT checkpoint FROM checkpoints WHERE provider NOT GLOB '*/log'"
        assert set(index.execute(query)) == {(b"",)}
    read, read_slice = [], backlog.read_slice
    monkeypatch.setattr(backlog, "read_slice", lambda *args: read.append(1) or read_slice(*args))
    catch_up()
    assert not read

    agent.say(gone, "more of the quokka", "yes")
    agent.say(kept, "narwhal", "yes")
    catch_up()
    assert read and found("walrus narwhal") == [kept.id]
    assert [(each.calls, each.messages) for each in sessions()] == [(1, 4)]
    for folder in (home.data, home.path / ".local/state"):
        assert not traces(folder, "quokka", gone.id)


def test_what_two_forks_have_copied_stays_with_the_one_that_is_kept(home):
    agent = home.agent("claude")
    original = chat(agent, "walrus")
    forks = [agent.fork(original), agent.fork(original)]
    for fork in forks:
        agent.say(fork, "more", "yes")
    original.path.unlink()
    let_clock_tick()
    catch_up()
    (holder,) = found("walrus")
    home.run("forget", "--session", holder, "--yes")
    catch_up()

    assert found("walrus") == [fork.id for fork in forks if fork.id != holder]


def test_sub_agents_go_with_their_session_however_deep(home):
    agent = home.agent("codex")
    parent = top = chat(agent, "delegate")
    for _ in range(2):
        parent = agent.start(parent_thread_id=parent.id)
        agent.run(parent, "feed numbat")
    catch_up()
    assert (len(sessions()), len(sessions(subagents=True))) == (1, 3)
    home.run("forget", "--session", top.id, "--yes")
    assert_gone_for_good(home, "numbat", parent.id)


@pytest.mark.parametrize("provider", ["claude", "gemini"])
def test_a_project_goes_with_its_usage_and_its_later_sessions(home, provider):
    agent = home.agent(provider)
    gone = chat(agent, "quokka", commands=["feed numbat"], cwd="/work/bigclient/api")
    chat(agent, "wombat", cwd="/work/bigclient")
    kept = chat(agent, "walrus", commands=["ls"], cwd="/work/bigclients-rival")
    catch_up()
    home.run("forget", "--project", "/work/bigclient", "--yes")
    chat(agent, "bilby", commands=["feed bilby"], cwd="/work/bigclient")
    assert_gone_for_good(home, "quokka", "numbat", "wombat", "bilby", gone.id, "bigclient/")
    assert {record["session_id"] for record in home.records("usage")} == {kept.id}
    assert list(usage("session")) == [kept.id]


@pytest.mark.parametrize("name_now", ["laptop", "renamed"])
def test_a_host_is_forgotten_up_to_now_and_goes_on_working(home, name_now):
    home.configure('host = "laptop"')
    agent = home.agent("pi")
    gone = chat(agent, "quokka", commands=["feed numbat"])
    catch_up()
    home.configure(f'host = "{name_now}"')
    home.run("forget", "--host", "laptop", "--yes")
    agent.now = agent.now.replace(year=2100)
    later = chat(agent, "walrus", commands=["ls"])
    assert_gone_for_good(home, "quokka", "numbat", gone.id)
    assert (found("walrus"), home.commands()) == ([later.id], ["ls"])


def test_a_secret_is_found_escaped_cut_short_gzipped_and_in_damaged_lines(home):
    secret = 'zebra"fish\\ü-0123456789'
    agent = home.agent("claude")
    session = chat(agent, "go", commands=[f"post {json.dumps(secret)}"])
    agent.run(
        session, "fail", exit_code=1, output="x" * 98 + secret + "y" * 900 + secret + "z" * 367
    )
    catch_up()
    [path] = home.output.glob("claude/session_*")
    error = home.records()[1]["error"]
    assert secret not in error and 'zebra"fish' in error and "0123456789" in error
    damaged = f'{{"cmd":{json.dumps(secret)},"x\n{{"cmd":"zebra\n'.encode()
    zipped = path.with_suffix(".jsonl.gz")
    zipped.write_bytes(gzip.compress(damaged + path.read_bytes()))
    path.unlink()
    home.run("forget", "--secret", "--yes", stdin=secret)
    assert gzip.decompress(zipped.read_bytes()).count(b"[REDACTED:forgotten]") == 5
    assert_gone_for_good(home, "zebra", "0123456789")
    assert b"zebra" not in gzip.decompress(zipped.read_bytes())


def test_configured_repository_logs_are_cleaned_and_others_are_named(home):
    agent = home.agent("claude")
    listed, unlisted = home.path / "listed", home.path / "unlisted"
    for repository in (listed, unlisted):
        (repository / ".git/HEAD").mkdir(parents=True)
        chat(agent, "go", commands=[f"echo {SECRET}"], cwd=str(repository))
        home.run("--once", "--repo", repository)
    catch_up()
    home.configure(f'[[repos]]\npath = "{listed}"')
    left = home.run("forget", "--secret", "--yes", stdin=SECRET).stdout
    assert not traces(listed, SECRET) and "unlisted/logs/orchestrator" in left
    output = unlisted / "logs/orchestrator"
    home.run("forget", "--secret", "--yes", "--output", output, stdin=SECRET)
    assert not traces(unlisted, SECRET)


@pytest.mark.slow
def test_a_run_that_was_killed_half_way_is_finished_by_the_next(home):
    gone = chat(home.agent("claude"), "quokka", commands=["feed numbat"])
    catch_up()
    words = ["forget", "--session", gone.id[:8], "--yes"]
    with (
        locked(home.data / "history.lock", "the test"),
        subprocess.Popen([PROGRAM, *words], env=home.env, stderr=subprocess.DEVNULL) as process,
    ):
        wait_for(lambda: not home.records() and not home.records("usage"))
        process.kill()
    assert traces(home.data, "quokka") and found("quokka") == []
    home.run(*words)
    assert_gone_for_good(home, "quokka", "numbat", gone.id)


def test_a_session_too_new_for_the_log_can_be_forgotten(home):
    gone = chat(home.agent("pi"), "quokka")
    home.run("forget", "--session", gone.id, "--yes")
    assert_gone_for_good(home, "quokka")


def test_nothing_changes_without_consent(home):
    session = chat(home.agent("claude"), "quokka", commands=["ls"])
    catch_up()
    before = snapshot(home.data)
    refusal = home.run("forget", "--session", session.id, code=2).stderr
    assert "1 session, with 1 call" in refusal and "--yes" in refusal
    assert home.json("forget", "--session", session.id, "--dry-run")["calls"] == 1
    assert snapshot(home.data) == before
    assert "Aborted" in on_terminal(home, "forget", "--session", session.id, answers=[("on?", "n")])
    assert (found("quokka"), home.commands()) == ([session.id], ["ls"])


def test_a_terminal_does_not_echo_the_secret(home):
    chat(home.agent("claude"), f"use {SECRET}", commands=[f"echo {SECRET}"])
    catch_up()
    received = on_terminal(home, "forget", "--secret", answers=[("shown", SECRET), ("on?", "y")])
    assert "Done" in received and SECRET not in received
    assert not traces(home.data, SECRET)


@pytest.mark.parametrize(
    ("words", "stdin", "code"),
    [
        ([], "", 2),
        (["--secret", SECRET], "", 2),
        ([f"--secret={SECRET}"], "", 2),
        (["--secret"], "abc\n", 2),
        (["--secret"], "x" * 70_000, 2),
        (["--secret", "--host", "x"], SECRET, 2),
        (["--session", "nothing"], "", 1),
        (["--project", "/no/such"], "", 1),
        (["--host", "nowhere"], "", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_slip_is_refused_without_repeating_the_secret(home, words, stdin, code):
    done = home.run("forget", *words, "--yes", stdin=stdin, code=code)
    assert SECRET not in done.stderr
    assert not (home.data / "forgotten.json").exists()


@pytest.mark.parametrize("provider", ["claude", "gemini", "codex", "pi"])
def test_a_fork_that_is_made_later_does_not_bring_a_forgotten_session_back(home, provider):
    agent = home.agent(provider)
    gone = chat(agent, "the quokka plan", "a wombat reply", ["feed numbat"])
    home.run("forget", "--session", gone.id, "--yes")
    agent.run(agent.fork(gone), "new work")
    assert_gone_for_good(home, "quokka", "wombat", "numbat")


def branch(agent, session, title):
    """What Claude Code's `/branch` writes before the first prompt: the copies, and a title."""
    fork_id = agent.new_uuid()
    origin = {"sessionId": fork_id, "forkedFrom": {"sessionId": session.id}}
    lines = [record | origin for record in session.private["chain"]]
    lines.append({"type": "custom-title", "customTitle": title, "sessionId": fork_id})
    path = session.path.with_stem(fork_id)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_title_that_a_fork_took_over_goes_too(home, when):
    agent = home.agent("claude")
    gone = chat(agent, "the quokka plan")
    if when == "before":
        branch(agent, gone, "the quokka plan (Branch)")
    home.run("forget", "--session", gone.id, "--yes")
    if when == "after":
        branch(agent, gone, "the quokka plan (Branch)")
    assert_gone_for_good(home, "quokka")


def test_a_later_forks_name_does_not_come_in_from_the_list_of_names(home):
    agent = home.agent("codex")
    gone = chat(agent, "the quokka plan")
    home.run("forget", "--session", gone.id, "--yes")
    name = {"id": agent.fork(gone).id, "thread_name": "the quokka plan"}
    (home.path / ".codex/session_index.jsonl").write_text(json.dumps(name) + "\n")
    assert_gone_for_good(home, "quokka")


def test_forgetting_in_a_repositorys_log_exports_no_other_project_into_it(home):
    agent, repository = home.agent("codex"), home.path / "shop"
    repository.mkdir()
    agent.run(gone := agent.start(str(repository)), "in the shop")
    agent.run(agent.start("/work/elsewhere"), "of another client")
    home.run("--once", "--repo", repository)
    log = repository / "logs/orchestrator"
    home.run("forget", "--session", gone.id, "--output", log, "--yes")
    assert home.records(output=log) == []


def test_the_figures_for_status_and_the_metrics_are_right_as_soon_as_it_is_done(home):
    agent = home.agent("codex")
    gone, _ = chat(agent, "one", commands=["ls"]), chat(agent, "two", commands=["pwd"])
    home.run("forget", "--session", gone.id, "--yes")
    assert read_stats(home.output)["codex"].total_calls == 1


def test_a_forgotten_host_stays_forgotten_under_a_new_name(home):
    home.configure("host = 'laptop'")
    codex = home.agent("codex")
    session = codex.start()
    codex.say(session, "the zeppelin bug", "on it")
    codex.run(session, "ls")
    home.run("forget", "--host", "laptop", "--yes")
    home.configure("host = 'renamed'")
    home.run("--once", "--all")
    assert home.records() == [] and home.json("search", "zeppelin") == []


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("A=[REDACTED:secret]&plum tree42 b", "A=[REDACTED:secret]# b"),
        ("a Xy7&plum[REDACTED:custom] b", "a #[REDACTED:custom] b"),
        ("[REDACTED:a]plum t[REDACTED:b]ee42", "[REDACTED:a]#[REDACTED:b]#"),
        ("a Xy7&p\n…\nee42 b", "a #\n…\n# b"),
        ("ask about Xy7&plum t…", "ask about #…"),
        ("x" * 140 + "Xy7&plum t", "x" * 140 + "#"),
        ("x" * 500 + "Xy7&", "x" * 500 + "#"),
        ("x" * 140 + "Xy7&", None),
        ("a plum tree42, Xy7&plum and [REDACTED:secret] b", None),
    ],
    ids=lambda value: ascii(value)[-24:],
)
def test_a_part_of_a_secret_goes_where_it_touches_a_cut(text, left):
    secret = Secret("Xy7&plum tree42")
    clean = secret.redact(text)
    assert clean.replace("[REDACTED:forgotten]", "#") == (left or text)
    assert secret.redact(clean) == clean


def test_the_rest_of_a_half_redacted_secret_goes_and_is_known_in_later_copies(home):
    home.configure("redact_patterns = ['Xy7']")
    agent = home.agent("claude")
    session = chat(agent, "use Xy7&plumtree42otter", commands=["login Xy7&plumtree42otter"])
    catch_up()
    agent.delete(session)
    [path] = home.output.glob("claude/session_*")
    copy = path.read_bytes()
    assert b"plumtree" in copy
    home.run("forget", "--secret", "--yes", stdin="Xy7&plumtree42otter")
    assert_gone_for_good(home, "plumtree")
    path.write_bytes(copy)
    catch_up()
    assert found("plumtree42otter") == []


def forget_concerns(home):
    concerns = home.json("status", code=None)["concerns"]
    return [concern for concern in concerns if "agentlogd forget" in concern["problem"]]


def cut_gzip(home, day):
    day.with_suffix(".jsonl.gz").write_bytes(gzip.compress(day.read_bytes())[:-6])
    day.unlink()
    return day.with_suffix(".jsonl.gz")


def newer_record(home, day):
    day.write_bytes(b'{"v": 99}\n' + day.read_bytes())
    return day


def link_to_nowhere(home, day):
    day.unlink()
    day.symlink_to(home.path / "unmounted")
    return day


def damaged_index(home, day):
    (home.data / "history.db").write_bytes(SECRET.encode() * 999)
    return home.data / "history.db"


@pytest.mark.parametrize("damage", [cut_gzip, newer_record, link_to_nowhere, damaged_index])
def test_it_goes_on_past_damage_and_stands_in_status_until_it_is_done(home, damage):
    for provider in ("claude", "pi"):
        chat(home.agent(provider), f"use {SECRET}", commands=[f"echo {SECRET}"])
    catch_up()
    damaged = damage(home, *home.output.glob("claude/session_*"))
    done = home.run("forget", "--secret", "--yes", stdin=SECRET, code=1)
    assert "Done" not in done.stdout and damaged.name in done.stdout
    assert {name for name, _ in traces(home.data, SECRET)} <= {damaged.name}
    [concern] = forget_concerns(home)
    assert "--secret" in concern["problem"] and damaged.name in concern["details"][0]
    damaged.unlink()
    home.run("forget", "--secret", "--yes", stdin="another secret")
    assert len(forget_concerns(home)) == 1
    assert "Done" in home.run("forget", "--secret", "--yes", stdin=SECRET).stdout
    assert forget_concerns(home) == []


def test_a_day_that_is_a_link_is_cleaned_where_it_lies(home):
    chat(home.agent("claude"), "go", commands=[f"echo {SECRET}"])
    catch_up()
    [day] = home.output.glob("claude/session_*")
    day.symlink_to(moved := day.rename(home.path / "on another disk"))
    home.run("forget", "--secret", "--yes", stdin=SECRET)
    assert day.is_symlink() and "echo [REDACTED:forgotten]" in moved.read_text()


def test_a_link_out_of_a_repository_is_reported_and_not_followed(home):
    (victim := home.path / "notes").write_text(SECRET)
    (folder := home.path / "app/logs/orchestrator/pi").mkdir(parents=True)
    (folder / "session_20250301.jsonl").symlink_to(victim)
    chat(home.agent("claude"), "go", commands=[f"echo {SECRET}"])
    catch_up()
    home.configure(f'[[repos]]\npath = "{home.path}/app"')
    assert "leads out" in home.run("forget", "--secret", "--yes", stdin=SECRET, code=1).stdout
    home.run("forget", "--secret", "--yes", "--output", folder.parent, stdin=SECRET, code=1)
    assert victim.read_text() == SECRET and not traces(home.data, SECRET)


def test_a_projects_usage_goes_though_no_call_and_no_index_names_its_folder(home):
    home.configure("index.enabled = false")
    agent = home.agent("claude")
    chat(agent, "quokka", cwd="/work/bigclient/api")
    deleted = chat(agent, "wombat", cwd="/work/bigclient")
    namesake = chat(agent, "walrus", cwd="/other/bigclient")
    home.run("--once", "--settle-after", "0")
    assert len({record["session_id"] for record in home.records("usage")}) == 3
    agent.delete(deleted)
    home.run("forget", "--project", "/work/bigclient", "--yes")
    assert {record["session_id"] for record in home.records("usage")} == {namesake.id}


def test_a_session_dated_in_the_future_goes_with_its_host_and_takes_no_later_work(home):
    home.configure('host = "laptop"')
    agent = home.agent("claude")
    agent.now = agent.now.replace(year=2200)
    gone = chat(agent, "quokka", commands=["feed numbat"])
    home.run("forget", "--host", "laptop", "--yes")
    agent.now = agent.now.replace(year=2100)
    chat(agent, "walrus", commands=["ls"])
    assert_gone_for_good(home, "quokka", "numbat", gone.id)
    assert home.commands() == ["ls"]


@pytest.mark.parametrize("words", [["--secret"], ["--project", "."]])
def test_nothing_matched_is_not_done(home, words):
    chat(home.agent("pi"), "walrus", commands=["ls"])
    catch_up()
    said = home.run("forget", *words, "--yes", stdin=SECRET).stdout
    assert "Nothing matched" in said and "Done" not in said
