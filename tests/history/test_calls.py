import subprocess

import pytest

from agentlogd import api
from agentlogd.history import CallFilter
from agentlogd.history.call_names import command_name, commit_subject
from tests.history.asking import traces
from tests.history.logged import NOON, call, edit, failed, index, spent
from tests.history.terminal import on_terminal


def counts(by, **wanted):
    return {group.key: group.calls for group in api.count_calls(by, **wanted)}


def at(minute):
    return f"2026-01-05T12:{minute:02}:00.000Z"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("pytest -q tests/test_cart.py", "pytest"),
        ("cd app && CI=1 npm run build -- --watch | tail", "npm run build"),
        ("timeout 60 .venv/bin/python -m pytest -x", "python -m pytest"),
        ("git -C /work/shop push origin main", "git push"),
        ("(cd web; make -j 4 check)", "make check"),
        ("uv run pytest tests", "uv run pytest"),
        ("python3 -c 'print(1)'", "python3"),
        ("for f in *.py; do wc -l $f; done", "wc"),
        ("cd /work", "cd"),
        ("'", "'"),
    ],
)
def test_a_command_is_named_by_the_program_that_matters(command, name):
    assert command_name(command) == name


@pytest.mark.parametrize(
    ("command", "subject"),
    [
        ("git add -A && git commit -qam 'Round totals' && git push", "Round totals"),
        ("git commit -m \"$(cat <<'EOF'\nRound totals\n\nWhy.\nEOF\n)\"", "Round totals"),
        ("git commit --amend --no-edit", ""),
        ("git commit -m x || true", None),
        ("git commit --dry-run", None),
        ("echo git commit -m x", None),
    ],
)
def test_a_commit_counts_only_if_the_commands_success_shows_it(command, subject):
    assert commit_subject(command) == subject


@pytest.fixture
def work(home):
    index(
        home,
        edit("src/cart.py", 5, ts=at(1), branch="fix"),
        failed("pytest -q", "E   KeyError: 'total'", ts=at(2)),
        failed("pytest -x", "E   KeyError: 'total'", ts=at(3)),
        call("pytest", ts=at(4)),
        failed("git push", "Refused by a hook", reason="blocked", ts=at(5)),
        call("git commit -m 'Round [all] totals'", ts=at(6)),
        failed(None, "No match", tool="Edit", file="/work/shop/src/cart.py", ts=at(7)),
        call(tool="Skill", skill_name="deploy", session_id="two", ts=at(8)),
        call(tool="mcp__notes__find", mcp_server="notes", session_id="two", ts=at(9)),
        call(tool="Grep", query="total", search_root="src", session_id="two", ts=at(10)),
        edit("src/cart.py", 2, files=["src/cart.py", "src/tax.py"], session_id="two", ts=at(11)),
        spent(input=100_000),
    )


def test_calls_are_counted_under_each_kind_of_name(work):
    assert counts("command") == {"pytest": 3, "git push": 1, "git commit": 1}
    assert counts("error") == {"KeyError: 'total'": 2, "Refused by a hook": 1, "No match": 1}
    assert counts("file") == {"/work/shop/src/cart.py": 3, "/work/shop/src/tax.py": 1}
    assert (counts("skill"), counts("server")) == ({"deploy": 1}, {"notes": 1})
    assert counts("command", failed=True) == {"pytest": 2, "git push": 1}
    assert counts("command", reason="blocked") == {"git push": 1}
    assert counts("error", file="/work/shop/src") == {"No match": 1}
    assert counts("tool", session="tw", tools=["edit"]) == {"Edit": 1}
    changed = api.count_calls("session", file="/work/shop/src/cart.py")
    assert [(g.key, g.failures, g.lines_added) for g in changed] == [("one", 1, 5), ("two", 0, 2)]


@pytest.mark.parametrize("period", [{}, {"since": at(3), "until": at(9)}])
def test_every_figure_leads_to_its_calls_and_pages_join_up(work, period):
    for by in ("command", "error", "file", "tool", "skill", "session"):
        groups = api.count_calls(by, **period)
        assert groups and groups[1:2] == api.count_calls(by, limit=1, offset=1, **period)
        for group in groups:
            narrowed = {k: v for k, v in vars(CallFilter().narrowed(by, group.key)).items() if v}
            calls = api.calls(**narrowed, **period)
            assert (len(calls), calls[0].ts) == (group.calls, group.last_at)
    minutes = range(8, 2, -1) if period else range(11, 0, -1)
    pages = [api.calls(limit=2, offset=offset, **period) for offset in range(0, 12, 2)]
    assert [each.ts for page in pages for each in page] == [*map(at, minutes)]


def test_a_relative_path_is_the_same_file_in_every_worktree_even_a_removed_one(home):
    main, tree = home.path / "shop", home.path / "elsewhere"
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q", main], check=True)
    for words in (["commit", "-qm", "a", "--allow-empty"], ["worktree", "add", "-q", tree]):
        subprocess.run([*git, *words], cwd=main, check=True)
    agent = home.agent("claude")
    agent.run(agent.start(str(tree)), "ls")
    home.run("--once")
    subprocess.run([*git, "worktree", "remove", tree], cwd=main, check=True)
    index(
        home,
        edit(tree / "cart.py", cwd=str(tree), repo="shop"),
        edit("cart.py", cwd=str(main), repo="shop", session_id="two"),
        edit("cart.py", cwd="/other/shop", repo="shop", session_id="three"),
    )
    listed = home.run("calls", "--file", "cart.py", "--no-sync", cwd=main).stdout
    assert [line.split()[2] for line in listed.splitlines()[1:]] == ["two", "one"]
    assert counts("tool", project=str(main)) == {"Edit": 2, "Bash": 1}
    assert len(api.sessions(project=str(main))) == 3


def test_a_sub_agent_with_a_session_of_its_own_counts_and_is_found_under_its_parent(home):
    helper = {"session_id": "helper", "parent_session_id": "one", "subagent": True}
    index(home, call("ls"), failed("make", "walrus is missing", **helper))
    assert [each.cmd for each in api.calls(session="one")] == ["make", "ls"]
    [hit] = api.search("walrus")
    assert (hit.parent.session_id, hit.session.session_id) == ("one", "helper")
    shown = home.run("search", "walrus", "--no-sync").stdout
    assert shown.startswith("one ") and "sub-agent helper" in shown
    assert api.report(since=NOON).repositories[0].session_count == 1


def test_names_hide_what_a_new_pattern_matches_and_go_with_a_forgotten_session(home):
    index(home, failed("zebra-tool 4711", "fatal: no zebra 4711", file="/work/zebra 4711.txt"))
    home.configure(r"redact_patterns = ['zebra\S* \d+']")
    for by in ("command", "error", "file"):
        [group] = api.count_calls(by)
        assert "zebra" not in group.key
    assert "zebra" not in repr((api.calls(), api.report(since=NOON)))
    home.run("forget", "--session", "one", "--yes")
    assert not traces(home.data, "zebra")


def test_a_report_in_a_pipe_is_markdown(home, work):
    text = home.run("report", "--since", NOON, "--no-sync").stdout
    for part in (
        "## shop\n\n2 sessions · 11 calls, 4 failed · $0.30",
        "**Branches**\n\n- fix\n",
        "**Changed** 2 files, +7 -0\n\n- src/cart.py\n- src/tax.py\n",
        "**Committed** 1 commit\n\n- Round \\[all\\] totals\n",
        "**Failing**\n\n- 2x KeyError: 'total'\n\n**Blocked**\n\n- 1x Refused by a hook\n",
    ):
        assert part in text
    assert api.report().repositories == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["calls", "calls --by file", "usage --by model", "report --since 2026-01-01"]
)
def test_it_fits_80_columns(home, words):
    long = "very-long-name-" * 8
    places = [{"cwd": f"/work/{long}{n}", "session_id": f"{n}"} for n in range(2)]
    index(home, *(edit(long, **place) for place in places), spent(model="m" * 60, input=10**11))
    screen = on_terminal(home, *words.split(), "--no-sync", columns=80, plain=True)
    assert "…" in screen and max(map(len, screen.splitlines())) <= 80
