"""The speed of a sync, kept by counting its work. No short cut may change what is archived."""

import shutil
import sys

import psutil
import pytest

from agentlogd import history
from agentlogd.archive import syncing
from agentlogd.archive.git import clone
from agentlogd.archive.mirroring import drafts, redaction
from agentlogd.history import prices
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.privacy.verdict import Privacy
from agentlogd.sources import backlog, process_pool, slices
from tests.agents import every_style
from tests.archive.fleet import TOKEN, every_object, git, write
from tests.home import let_clock_tick


def count_calls(monkeypatch, owner, name):
    """The arguments of each call in this process. A helper's calls are not among them."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *given, **more: calls.append(given) or function(*given, **more)
    )
    return calls


@pytest.fixture
def use_helpers(monkeypatch):
    def use():
        monkeypatch.setattr(process_pool, "helper_count", lambda: 2)
        monkeypatch.setattr(backlog, "HELPER_THRESHOLD_BYTES", 0)
        monkeypatch.setattr(drafts, "HELPER_THRESHOLD_BYTES", 0)
        monkeypatch.setattr(syncing, "MANY_SLICES", 0)

    return use


def own_files(host):
    return git(host.clone, "ls-tree", "-r", "HEAD", f"sessions/{host.alias}")


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["", "redact = false", 'max_source_size = "3kB"'])
def test_helpers_archive_the_same_bytes_as_one_process(fleet, laptop, use_helpers, setting):
    laptop.set('exclude_projects = ["/srv/zebracorp"]\nredact_patterns = ["narwhal"]')
    laptop.set(setting, in_archive=True)
    for provider, style in every_style():
        laptop.work(f"narwhal xq7zebra9fish {TOKEN}", provider, style)
    laptop.work("echo hush", "claude", cwd="/srv/zebracorp")
    linked = laptop.work("ls", "claude").path.with_stem("linked")
    linked.symlink_to(write(laptop.path / "elsewhere", '{"note":"hush"}\n'))
    laptop.run("forget", "--secret", "--yes", stdin="xq7zebra9fish")
    before = shutil.copytree(laptop.clone, fleet.folder / "before")
    with fleet.away():
        laptop.sync(code=5)
    expected = own_files(laptop)
    shutil.rmtree(laptop.clone)
    before.rename(laptop.clone)
    use_helpers()
    laptop.sync()

    assert own_files(laptop) == expected
    assert "hush" not in every_object(fleet.remote)


def test_helpers_redact_and_index_a_backlog_and_its_files_can_grow(
    fleet, laptop, use_helpers, monkeypatch
):
    sessions = [laptop.work(f"echo {TOKEN}", provider) for provider in ("codex", "hermes")]
    use_helpers()
    redacted = count_calls(monkeypatch, redaction.StreamRedactor, "blocks")
    updates, update = [], history.update_index

    def update_index(config, **options):
        updates.append(history.index_file().exists())
        return update(config, **options)

    monkeypatch.setattr(history, "update_index", update_index)
    laptop.sync()

    assert len(redacted) == len([*(laptop.own / "orchestrator").rglob("*.jsonl")])
    assert updates == [True]
    laptop.simulator().run(sessions[0], "make")
    laptop.sync()
    (copy,) = laptop.own.rglob("rollout-*")
    original = sessions[0].path.read_text()
    assert copy.read_text() == original.replace(TOKEN, "[REDACTED:github_token]")
    assert TOKEN not in every_object(fleet.remote)


@pytest.mark.slow
def test_what_is_too_large_for_a_helper_is_copied_all_the_same(fleet, laptop, use_helpers):
    agent = laptop.simulator("hermes")
    agent.run(agent.start(), "cat", output="many words " * (drafts.JOB_BYTES // 10) + TOKEN)
    use_helpers()
    laptop.sync()

    (copy,) = laptop.own.rglob("*.capture/*")
    assert "many words [REDACTED:github_token]" in copy.read_text()


def test_a_text_that_recurs_in_a_file_or_in_the_next_is_searched_once(monkeypatch):
    privacy = Privacy([], [], Forgotten())
    searched = count_calls(monkeypatch, privacy, "redact")
    output = "many words " * 50 + TOKEN
    line = f'{{"content":"{output}","stdout":"{output}"}}\n'
    redactor = redaction.stream_redactor(privacy)
    for _ in range(2):
        ((_, clean),) = redactor.blocks([line.encode()], True)
        assert clean.decode() == line.replace(TOKEN, "[REDACTED:github_token]")

    assert searched.count((output,)) == 1


def test_after_a_forgotten_session_no_source_is_read_again(fleet, laptop, monkeypatch):
    gone = laptop.work("echo hush", "hermes")
    for provider in ("hermes", "codex"):
        laptop.work("echo public", provider)
    let_clock_tick()
    laptop.sync()
    laptop.run("forget", "--session", gone.id, "--yes")
    read = [count_calls(monkeypatch, module, "read_slice") for module in (slices, backlog)]
    laptop.sync()

    assert read == [[], []]
    assert "hush" not in fleet.tip_text() and "please run echo public" in fleet.tip_text()


@pytest.mark.slow
def test_a_database_that_only_its_capture_can_read_is_archived_until_a_forget(
    fleet, laptop, monkeypatch
):
    gone = laptop.work("echo hush")
    laptop.work("echo public", "hermes")
    laptop.run("--once")
    laptop.set("[index]\nenabled = false", in_archive=True)
    read_slice = slices.read_slice

    def refuse_databases(consumer, source, checkpoint):
        if source.is_database:
            return slices.Failure(source, "garbled")
        return read_slice(consumer, source, checkpoint)

    monkeypatch.setattr(slices, "read_slice", refuse_databases)
    laptop.sync()
    assert "please run echo public" in fleet.tip_text()
    laptop.run("forget", "--session", gone.id, "--yes")
    assert "garbled" in laptop.sync(code=1).stderr


def test_the_price_list_is_not_read_to_see_whether_it_has_changed(require):
    require(met=sys.platform == "linux", reason="counts bytes through /proc")
    before = psutil.Process().io_counters().read_chars
    prices.price_list_checksum()
    assert psutil.Process().io_counters().read_chars - before < 100_000


def test_a_few_large_files_go_straight_into_one_pack(laptop, monkeypatch, require):
    require(met=clone.git_version() >= clone.PACKS_IN_BULK_SINCE, reason="needs a newer git")
    monkeypatch.setattr(clone, "MAX_LOOSE_BYTES", 1000)
    own = clone.Clone(laptop.clone, "laptop")
    for size, packed in ((1000, 0), (1001, 1)):
        write(laptop.clone / "sessions/laptop/file", "x" * size)
        own.commit(["sessions/laptop/file"], "One")
        assert f"in-pack: {packed}\n" in git(laptop.clone, "count-objects", "-v")
