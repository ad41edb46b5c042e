"""`--once --repo`: a repository's own logs, and taking them over from the older writers."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from agentlogd_exporters import PROVIDERS
from tests.agents import simulator
from tests.agents.base import append, iso
from tests.agents.gemini import project_hash
from tests.agents.hermes import request, response, result
from tests.audit.project import Project
from tests.home import snapshot
from tests.marks import slow_but_first


@pytest.fixture
def project(home):
    return Project(home)


def export(project, *words):
    return project.run("--once", "--settle-after", "0", *words)


def lines_of(project):
    return project.home.records(output=project.logs)


def added(project):
    """Export twice, check that the old lines stand, and give the records that came."""
    before = {
        path: data for path, data in snapshot(project.logs).items() if "session_" in path.name
    }
    export(project)
    export(project)
    assert all(path.read_bytes().startswith(data) for path, data in before.items())
    return sorted((line for line in lines_of(project) if "id" in line), key=lambda x: x["ts"])


def added_ids(project):
    return [record["tool_call_id"] for record in added(project)]


def after_all(project):
    """The commands of the records and of the old lines, once `--all` has run twice."""
    export(project, "--all")
    export(project, "--all")
    lines = lines_of(project)
    return [sorted(x["cmd"] for x in lines if ("id" in x) == is_new) for is_new in (True, False)]


def times_of_calls(home):
    """When each call was made, going by the main log."""
    home.run("--once", "--settle-after", "0")
    return {(x["session_id"], x["tool_call_id"]): x["ts"] for x in home.records()}


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if simulator(name).stores_folders])
def test_only_the_sessions_of_the_repository_its_subfolders_and_worktrees_go_in(project, provider):
    agent, worktree = project.home.agent(provider), project.home.path / "fix"
    project.git("worktree", "add", worktree)
    folders = {"root": project.root, "sub": project.root / "src", "worktree": worktree}
    for name, folder in (folders | {"other": f"{project.root}-2"}).items():
        agent.run(agent.start(str(folder)), name)
    export(project)
    assert sorted((x["cmd"], x["repo"]) for x in lines_of(project)) == [
        (x, "demo") for x in folders
    ]
    assert not project.home.output.exists()


def test_gemini_hash_folders_are_matched_by_their_hash(project, home):
    gemini = home.agent("gemini", "json")
    for name, folder in {"root": "", "sub": "/src", "other": "-2"}.items():
        gemini.run(session := gemini.start(f"{project.root}{folder}"), name)
        named = session.path.parent.parent
        (named / ".project_root").unlink()
        named.rename(named.with_name(project_hash(session.cwd)))
    assert [record["cmd"] for record in added(project)] == ["root", "sub"]


def test_a_new_folder_is_explained_and_ignored_and_an_old_one_only_hides_the_state(project, home):
    def untracked(where):
        where.git("add", "--all")
        return where.git("diff", "--cached", "--name-only").split()

    old, codex = Project(home, "old"), home.agent("codex")
    old.old_lines("codex", {"tool": "Bash"})
    codex.run(codex.start(str(project.root)), "ls")
    export(project)
    export(old)
    assert untracked(project) == ["logs/orchestrator/.gitignore", "logs/orchestrator/README.md"]
    assert untracked(old) == ["logs/orchestrator/codex/session_20250301.jsonl"]


def test_a_link_out_of_the_repository_is_refused(project, home):
    (outside := home.path / "notes").write_text("no newline")
    (project.logs / "codex").mkdir(parents=True)
    (project.logs / "codex/session_20250301.jsonl").symlink_to(outside)
    assert "leads out of the repository" in project.run("--once", code=1).stderr
    assert outside.read_text() == "no newline"


def codex_line(call, times, *, spaced=False):
    line = {"tool": "Bash", "codex_tool": "exec_command", "session_id": call.session.id}
    line["ts"] = times[call.session.id, call.id]
    if spaced:
        return line | {"cmd": "".join(f" {character}" for character in call.cmd)[:500]}
    return line | {"cmd": call.cmd, "tool_call_id": call.id}


def test_both_codex_scripts_are_taken_over(project, home):
    codex = home.agent("codex", "legacy")
    session, doomed = codex.start(str(project.root)), codex.start(str(project.root))
    commands = ["ls", "echo " + "long " * 80, "pwd", "ls"]
    first, long, both, missed = (codex.run(session, command) for command in commands)
    gone = codex.run(doomed, "gone")
    forked = codex.run(codex.fork(session), "in the fork")
    times = times_of_calls(home)
    codex.delete(doomed)
    project.old_lines(
        "codex",
        *(codex_line(call, times, spaced=True) for call in (first, first, long, both)),
        *(codex_line(call, times) for call in (both, gone)),
        codex_line(both, times) | {"ts": iso(codex.now)},  # The fork's copy.
        codex_line(forked, times) | {"session_id": session.id},
    )
    assert added_ids(project) == [missed.id]
    assert after_all(project) == [sorted([*commands, "in the fork"]), ["gone"]]


def test_an_id_that_recurs_in_another_session_covers_only_its_own_call(project, home):
    gemini = home.agent("gemini", "json")
    logged, missed, gone = sessions = [gemini.start(str(project.root)) for _ in range(3)]
    for session in sessions:
        call = gemini.run(session, "ls")
        session.path.write_text(session.path.read_text().replace(call.id, "call_0"))
    line = {"tool": "Bash", "gemini_tool": "run_shell_command", "tool_call_id": "call_0"}
    line["cmd"] = "ls"
    gemini.delete(gone)
    project.old_lines("gemini", line | {"session_id": gone.id}, line | {"session_id": logged.id})
    assert [record["session_id"] for record in added(project)] == [missed.id]
    assert after_all(project) == [["ls", "ls"], ["ls"]]


def hermes_lines(session, commands, named=True):
    started = session.private["started"].replace(tzinfo=None).isoformat()
    line = {"ts": started, "tool": "Bash", "hermes_tool": "terminal"}
    line |= {"session_id": session.id} if named else {}
    return [line | {"cmd": command[:500]} for command in commands]


@pytest.mark.parametrize("named", slow_but_first([True, False]))
@pytest.mark.parametrize("style", ["json", "database"])
def test_hermes_covers_the_longest_export_however_often_it_was_repeated(project, style, named):
    hermes = project.home.agent("hermes", style)
    session, twin, doomed = (hermes.start(str(project.root)) for _ in range(3))
    commands = ["a", f"TOKEN=hunter2hunter2 {'b' * 600}", "c", "a", "c"]
    calls = [hermes.run(session, command) for command in commands]
    unlogged = hermes.run(twin, "a")
    hermes.delete(doomed)
    for each, export_of in ((session, commands[:2]), (doomed, ["x"]), (session, commands[:3])):
        project.old_lines("hermes", *hermes_lines(each, export_of, named))
    assert sorted(added_ids(project)) == sorted([calls[3].id, calls[4].id, unlogged.id])
    records, old = after_all(project)
    assert (len(records), old) == (6, ["x"])


def test_hermes_lines_with_no_session_do_not_take_a_later_session_that_began_alike(project, home):
    hermes = home.agent("hermes", "json")
    gone = hermes.start(str(project.root))
    hermes.now += timedelta(seconds=20)
    call = hermes.run(hermes.start(str(project.root)), "git status")
    hermes.delete(gone)
    project.old_lines("hermes", *hermes_lines(gone, ["git status"], named=False))
    assert added_ids(project) == [call.id]


def test_hermes_lines_after_an_undone_turn_still_cover_their_call(project, home):
    hermes = home.agent("hermes")
    session = hermes.start(str(project.root))
    calls = [hermes.run(session, command) for command in "abcde"]
    project.old_lines("hermes", *hermes_lines(session, "abc"), *hermes_lines(session, "abd"))
    assert added_ids(project) == [calls[4].id]


def test_a_hermes_line_of_the_bridge_covers_the_call_behind_it(project, home):
    hermes = home.agent("hermes", "json")
    session = hermes.start(str(project.root))
    hermes.add(session, response(request("a", "tool_call", name="session_search")), result("a", {}))
    later = hermes.run(session, "make")
    (line,) = hermes_lines(session, [""])
    project.old_lines("hermes", line | {"tool": "tool_call", "hermes_tool": "tool_call"})
    assert added_ids(project) == [later.id]


def hook_lines(call, times, hooks=("pre", "post"), named=True, late=0):
    moment = datetime.fromisoformat(times[call.session.id, call.id]) + timedelta(seconds=late)
    line = {"ts": moment.isoformat(timespec="seconds"), "tool": "Bash", "cmd": call.cmd[:150]}
    line |= {"session_id": call.session.id} if named else {}
    return [line | {"hook": hook} for hook in hooks]


@pytest.mark.parametrize("named", [True, False])
def test_the_hook_covers_the_calls_that_it_saw_finish(project, home, named):
    claude = home.agent("claude")
    session, doomed = claude.start(str(project.root)), claude.start(str(project.root))
    commands = ["ls", "ls", "make", "echo " + "long " * 80, "ls"]
    early, seen, failed, long, late = (claude.run(session, command) for command in commands)
    gone = claude.run(doomed, "gone")
    times = times_of_calls(home)
    claude.delete(doomed)
    for call in (seen, failed, long, gone):
        hooks = ["pre"] if call is failed else ["pre", "post"]
        project.old_lines("claude", *hook_lines(call, times, hooks, named))
    assert added_ids(project) == [early.id, failed.id, late.id]
    assert after_all(project) == [sorted(commands), ["gone", "gone", "make"]]


@pytest.mark.parametrize("late", [-90_000, 90_000])
def test_the_hook_is_matched_by_order_when_its_clock_is_off(project, home, late):
    claude = home.agent("claude")
    session = claude.start(str(project.root))
    calls = [claude.run(session, "ls") for _ in range(3)]
    times = times_of_calls(home)
    for call in calls[:2]:
        project.old_lines("claude", *hook_lines(call, times, late=late))
    assert added_ids(project) == [calls[2].id]


def test_a_lost_cache_repeats_nothing_that_old_lines_cover(project, home):
    hermes = home.agent("hermes")
    hermes.run(session := hermes.start(str(project.root)), "ls")
    path = project.old_lines("hermes", *hermes_lines(session, ["ls"]))
    append(path, b'not json\n{"hook": "post", "ts": 5, "cmd": [], "session_id": {}}\n')
    export(project)
    before = path.read_bytes()
    shutil.rmtree(project.logs / ".agentlogd")
    export(project)
    assert snapshot(path.parent) == {path: before}


def test_it_warns_for_as_long_as_an_old_script_writes(project):
    project.old_lines("codex", {"tool": "Bash"})
    state = project.logs / "codex/.export-state.json"
    state.write_text("{}")
    os.utime(state, (0, 0))
    project.old_lines("hermes", {"tool": "Bash", "ts": iso(datetime.now(UTC))})
    [warning] = export(project).stderr.splitlines()
    assert "hermes" in warning
    assert export(project).stderr == ""
    state.touch()
    assert ".export-state.json" in export(project).stderr
    project.old_lines("codex", {"tool": "Bash"})
    assert "still writes here" in export(project).stderr
    assert export(project).stderr == ""


def test_it_warns_while_the_old_hook_is_set_up(project):
    command = 'bash "$CLAUDE_PROJECT_DIR"/.claude/hooks/log.sh post'
    settings = {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": command}]}]}}
    project.write({".claude/settings.json": json.dumps(settings), ".claude/hooks/log.sh": "true"})
    assert export(project).stderr == ""
    project.write({".claude/hooks/log.sh": "cat >> logs/orchestrator/claude/$day"})
    assert ".claude/settings.json" in export(project).stderr
