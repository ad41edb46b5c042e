import shutil

from agentlogd.audit import audit_repositories
from agentlogd.audit.report.building import run_audit
from agentlogd.audit.repository.paths import Repository
from agentlogd.audit.repository.rules import PathRules
from agentlogd.core.config import load_config
from tests.audit.project import Project, bash, counts, read


def run_in(agent, folder, *commands):
    session = agent.start(str(folder))
    for command in commands:
        agent.run(session, command)
    return session


def test_a_new_user_is_audited_from_the_main_log(project, home):
    codex, worktree = home.agent("codex"), home.path / "fix"
    project.git("worktree", "add", worktree)
    run_in(codex, project.root / "src", "cat app.py")
    run_in(codex, worktree, f"cat {worktree}/src/app.py")
    run_in(codex, Project(home, "elsewhere/demo").root, "cat README.md")
    run_in(home.agent("claude"), home.path, "ls")
    run_in(home.agent("pi"), home.path, "ls")
    providers = project.audit()["providers"]
    assert counts(providers["codex"]["top_shell_reads"]) == {"src/app.py": 2}
    assert {name: figures["coverage"] for name, figures in providers.items()} == {
        "claude": ["no_sessions"],
        "codex": [],
        "hermes": ["not_installed"],
        "gemini": ["not_installed"],
    }
    assert not project.logs.exists()
    assert home.tasks()["audit"]["exit_code"] == 0
    project.git("worktree", "remove", worktree)
    assert counts(project.figures("codex")["top_shell_reads"]) == {"src/app.py": 2}


def test_a_log_is_behind_only_for_calls_of_its_own_repository(project, home):
    codex = home.agent("codex")
    session = run_in(codex, project.root, "ls")
    project.run("--once")
    run_in(codex, home.path, "ls")
    assert project.figures("codex")["coverage"] == []
    codex.run(session, "pwd")
    assert project.figures("codex")["coverage"] == ["behind"]


def test_an_unreadable_source_is_named(project, home):
    project.old_lines("codex", bash("ls"))
    (home.path / ".hermes").mkdir()
    (home.path / ".hermes/state.db").write_bytes(b"not a database" * 100)
    figures = project.figures("hermes")
    assert figures["coverage"] == ["unreadable"]
    assert "state.db" in figures["limitations"][0]


def test_other_hosts_count_by_repository_name_and_each_record_once(project, home):
    archive = home.data / "archive"
    home.configure('host = "here"\n[archive]\nremote = "/nowhere.git"\n')
    (archive / ".git").mkdir(parents=True)
    there = {"host": "desk", "cwd": "/Users/dev/code/demo/src"}
    once = read("/Users/dev/code/demo/gone.md", id="f" * 32, **there)
    others = [read("app.py", **there), read("~/a.md", **there), read("x.md", **there, repo="shop")]
    project.records("claude", once, *others, logs=archive / "sessions/desk/orchestrator")
    project.records("claude", once, logs=archive / "sessions/spare/orchestrator")
    report = run_audit(load_config(), Repository(project.root, PathRules())).report
    figures = report["providers"]["claude"]
    assert report["archived_hosts"] == ["desk", "spare"]
    assert counts(figures["top_reads"]) == {"gone.md": 1, "src/app.py": 1, "/Users/dev/a.md": 1}
    assert (figures["missing_repo_reads"], figures["top_missing_external_reads"]) == (1, [])


def test_outside_a_repository_given_logs_are_reported_on_stdout(project, home):
    project.old_lines("codex", bash("ls"))
    assert "--repo" in home.run("audit", code=2).stderr
    assert "### codex top tools" in home.run("audit", "--logs", project.logs).stdout
    assert not (home.path / "analysis").exists()


def test_the_schedule_audits_what_is_due_and_outlives_a_failing_repository(project, home):
    broken = Project(home, "broken")
    broken.rules("nonsense")
    home.configure("".join(f'[[repos]]\npath = "{x.root}"\n' for x in (broken, project)))
    run_in(home.agent("codex"), project.root, "ls")
    result = audit_repositories(load_config())
    assert (result.failed, result.phase) == (True, "audit")
    assert str(broken.root) in result.problem
    assert [record["cmd"] for record in home.records(output=project.logs)] == ["ls"]
    project.audit()
    assert home.tasks()["audit"]["failed"]

    shutil.rmtree(broken.root / ".agentlogd")
    written = project.json.read_bytes()
    assert not audit_repositories(load_config()).failed
    assert broken.html.exists()
    assert project.json.read_bytes() == written
    project.html.write_text("<!doc")
    audit_repositories(load_config())
    assert project.html.read_text().endswith("</html>")
