import gzip
import json

import pytest

from agentlogd.audit import audit_repositories
from agentlogd.core.config import load_config
from tests.agents.base import append
from tests.audit.project import bash, counts, read
from tests.home import snapshot

RULES = """
repo_aliases = ["/mnt/demo"]

[[rule]]
id = "queue"
patterns = ["queue/start.py"]
canonical_targets = ["src/app.py"]

[[rule]]
id = "wiki"
patterns = ["wiki/"]
"""


def test_reads_are_sorted_into_symbolic_repository_and_external(project, home):
    project.rules(RULES)
    targets = """
        Makefile src plan github/review https://example.invalid/a /mnt/demo/README.md
        ~/projects/demo/README.md /mnt/demo-2/a.md ~/gone.md ../other/b.md gone.md src/gone
    """
    skill = read("src/app.py", hermes_tool="skill_view")
    project.old_lines("hermes", *map(read, targets.split()), skill, read(" "), {"tool": "Read"})
    figures = project.figures("hermes")
    assert figures["blank_reads"] == 2
    symbolic = ["plan", "github/review", "https://example.invalid/a", "src/app.py"]
    assert [*counts(figures["top_symbolic_reads"])] == symbolic
    assert [*counts(figures["top_reads"]).items()][:3] == [
        ("README.md", 2),
        ("Makefile", 1),
        ("src", 1),
    ]
    assert [*counts(figures["top_missing_repo_reads"])] == ["gone.md", "src/gone"]
    assert [*counts(figures["top_missing_external_reads"])] == [
        "/mnt/demo-2/a.md",
        f"{home.path}/gone.md",
        f"{home.path}/projects/other/b.md",
    ]


def test_providers_are_ranked_by_the_density_of_their_debt(project):
    project.rules(RULES)
    stale = [read("wiki/a.md"), read("wiki/b.md"), read("queue/start.py")]
    project.old_lines("claude", *stale, read("queue/start.py.bak"), *[bash("ls")] * 6)
    project.old_lines("claude", read("wiki/a.md", hook="pre"), day="20250302")
    project.old_lines("codex", read("queue/start.py"), bash("ls"))
    report = project.audit()
    debt = report["executive_summary"]["migration_debt"]
    keys = ("provider", "known_migration_debt_per_1k_records", "top_migration_rule_id")
    assert [tuple(row[key] for key in keys) for row in debt["ranked_providers"]] == [
        ("codex", 500, "queue"),
        ("claude", 300, "wiki"),
        ("gemini", 0, None),
        ("hermes", 0, None),
    ]
    assert (debt["highest_density_provider"], debt["highest_volume_provider"]) == (
        "codex",
        "claude",
    )
    assert report["providers"]["claude"]["sessions"] == 2


def test_spaced_commands_are_decoded_in_old_records_only(project):
    spaced = "".join(f" {character}" for character in "git status")
    project.old_lines("codex", bash(spaced), bash("echo a b c"), {"tool": "Bash"})
    project.records("codex", bash(" l s"))
    families = project.figures("codex")["top_bash_command_families"]
    assert counts(families) == {"git status": 1, "echo": 1, "l": 1}
    assert (families[0]["example_command"], families[0]["share_of_bash_calls"]) == (
        "git status",
        25,
    )


def test_shell_reads_honour_the_directory_and_leave_the_old_keys_alone(project):
    project.rules(RULES)
    source = str(project.root / "src")
    project.records(
        "codex",
        bash("sed -n '1,9p' app.py", cwd=source),
        bash("cat app.py", workdir="src"),
        bash("cd ../wiki && nl -ba a.md | head", cwd=source),
    )
    project.old_lines("claude", bash(f"echo {'x' * 130} && cat src/app.py"[:150]))
    providers = project.audit()["providers"]
    figures = providers["codex"]
    assert counts(figures["top_shell_reads"]) == {"src/app.py": 2, "wiki/a.md": 1}
    assert (figures["missing_repo_shell_reads"], figures["stale_path_reads"]) == (1, 1)
    assert (figures["missing_repo_reads"], figures["top_reads"]) == (0, [])
    assert providers["claude"]["shell_reads"] == 0


def test_failed_reads_stand_apart_from_files_deleted_since(project):
    failed = {"tool_status": "error"}
    project.records(
        "claude",
        read("never.md", **failed),
        read("was.md"),
        bash("cat typo.md", **failed),
        bash("cat README.md && make", **failed, error="make: no rule"),
        bash("cat README.md x.md", **failed, error="cat: x.md: No such file or directory"),
        bash("cat maybe.md | head"),
    )
    figures = project.figures("claude")
    assert [*counts(figures["top_failed_reads"])] == ["never.md", "typo.md", "x.md"]
    assert counts(figures["top_deleted_since_reads"]) == {"was.md": 1}


def test_failure_rates_and_retry_loops(project):
    fails = bash("make test", tool_status="error", error="boom")
    project.records("pi", fails, fails, bash("make test"), fails, fails, bash("ls"))
    project.records("pi", fails | {"session_id": "other"}, bash("ls", tool_status="pending"))
    project.records("pi", fails, fails, day="20250302")
    figures = project.figures("pi")
    assert (figures["failed_calls"], figures["failure_rate_pct"]) == (7, 77.78)
    rates = figures["failure_rates_by_command_family"]
    assert {row["prefix"]: row["failure_rate_pct"] for row in rates} == {"make": 87.5, "ls": 0}
    assert figures["top_retry_loops"] == [
        {"command": "make test", "session_id": "s1", "failures": 4, "error": "boom"}
    ]


def test_a_period_is_compared_with_the_one_before(project):
    for day, calls in {1: 9, 2: 1, 3: 1, 4: 2, 5: 3, 6: 9}.items():
        call = bash("ls", ts=f"2025-03-0{day}T18:00:00-05:00")
        project.old_lines("claude", *[call] * calls, day=f"2025030{day}")
    figures = project.figures("claude", "--since", "2025-03-04", "--until", "2025-03-05")
    assert figures["sessions"] == 2
    change = figures["change_from_previous_period"]["post_records"]
    assert change == {"previous": 2, "current": 5, "change": 3}
    assert "not_in_period" in project.figures("claude", "--since", "7d")["coverage"]
    project.run("audit", "--since", "2025-03-04", "--until", "2025-03-01", code=2)


def test_bad_lines_are_counted_and_odd_ones_are_read(project):
    path = project.old_lines("claude", bash("ls 'a\u2028b'"), read("a\0b.md"), bash(5, ts=None))
    append(path, b'\r\n[1]\n{"cut\n\xff\n\xef\xbb\xbf{"hook":"post","cmd":"\\ud83d"}\r\n')
    (path.parent / "session_20250228.jsonl.gz").write_bytes(gzip.compress(b'{"hook":"post"}\n'))
    figures = project.figures("claude")
    assert (figures["post_records"], figures["bad_lines"]) == (5, 3)


def test_half_a_character_in_a_command_or_a_path_is_counted_like_any_other(project):
    path = project.old_lines("claude", bash("ls"))
    failed = bash("cat \ud83d.md", tool_status="error", session_id="\ud83d")
    for call in (*[failed] * 3, read("\ud83d.md"), {"tool": "\ud83d"}):
        append(path, json.dumps(call | {"hook": "post"}).encode() + b"\n")
    figures = project.figures("claude")
    assert (figures["post_records"], figures["retry_loops"]) == (6, 1)


def test_a_damaged_or_newer_log_is_reported(project):
    path = project.old_lines("claude", bash("ls"))
    path.with_suffix(".jsonl.gz").write_bytes(b"not gzip")
    figures = project.audit(code=1)["providers"]["claude"]
    assert figures["post_records"] == 1
    assert "unreadable" in figures["coverage"]
    project.records("codex", {"v": 2})
    assert "Upgrade agentlogd" in project.run("audit", code=1).stderr


@pytest.mark.slow
def test_a_log_that_is_read_in_parts_loses_no_line_and_no_loop(project, home):
    project.home = home.real
    line = bash("make", tool_status="error", padding="x" * 9000)
    project.records("codex", *[line] * 2000)
    figures = project.figures("codex")
    assert (figures["post_records"], figures["bad_lines"]) == (2000, 0)
    assert [loop["failures"] for loop in figures["top_retry_loops"]] == [2000]


def test_the_same_input_gives_the_same_files(project, home):
    project.home = home.real  # Each process orders its sets differently.
    project.records("codex", *(bash(f"cat {n}.md", session_id=str(n)) for n in range(30)))

    def outputs():
        generated_at = project.audit()["generated_at"]
        files = (project.json, project.markdown, project.html)
        return [path.read_text().replace(generated_at, "") for path in files]

    first = outputs()
    project.git("add", "docs", "analysis")
    assert outputs() == first
    assert [*json.loads(first[0])["providers"]] == ["claude", "codex", "hermes", "gemini"]


def test_text_from_a_log_stays_text_and_is_redacted(project):
    secret = "ghp_" + "a1" * 18
    hostile = "<script>x</script> | `a` [b](c) \x1b[2J"
    spaced = "".join(f" {character}" for character in f"curl {secret}")
    project.old_lines(
        "codex",
        bash(f"echo '{hostile}'\nAPI_KEY=hunter2hunter2 make"),
        bash(spaced),
        bash("head postgres://app:hunter2hunter2@db/shop"),
        read("view-source:https://app:hunter2hunter2@host/a"),
        read(f"{hostile}/{secret}.md"),
        bash("make", tool_status="error", error=f"error: {secret} {hostile}"),
        {"tool": hostile, "codex_tool": secret, "repo": secret},
    )
    printed = project.run("audit").stdout + project.run("audit", "--suggest-rules").stdout
    pages = [project.markdown.read_text(), project.html.read_text()]
    for text in (*pages, project.json.read_text(), printed):
        assert not any(word in text for word in (secret, secret[4:], "hunter2", "\x1b"))
    assert all("<script" not in page and "&lt;script" in page for page in pages)
    assert r"\| \`a\` \[b\](c)" in pages[0]
    assert "<svg" in pages[1]


def test_a_link_out_of_the_repository_is_not_written_through(project, home):
    project.old_lines("codex", bash("ls"))
    (outside := home.path / "outside").mkdir()
    (outside / "notes").write_text("mine")
    (project.root / "docs").symlink_to(outside)
    assert "leads out of the repository" in project.run("audit", code=1).stderr
    (project.root / "docs").unlink()
    project.json.parent.mkdir()
    project.json.symlink_to(outside / "notes")
    project.run("audit")
    assert [path.read_text() for path in outside.iterdir()] == ["mine"]


def test_a_deleted_script_that_is_still_run_is_a_missing_path(project):
    project.commit({"AGENTS.md": "Run scripts/check.sh first.\n", "scripts/check.sh": "true\n"})
    project.git("rm", "scripts/check.sh")
    project.git("commit", "-m", "Drop it")
    commands = ("bash scripts/check.sh", "cd scripts && ./check.sh", "python3 src/app.py")
    project.records("claude", *map(bash, commands))
    report = project.audit()
    figures = report["providers"]["claude"]
    assert counts(figures["top_missing_repo_script_runs"]) == {"scripts/check.sh": 2}
    assert (figures["missing_repo_reads"], figures["shell_reads"]) == (0, 0)
    [row] = report["unmapped_missing_paths"]
    assert (row["history"], row["named_in"]) == ("deleted", ["AGENTS.md:1"])


def test_the_headline_ranking_counts_the_shell_beside_the_older_figure(project):
    project.rules(RULES)
    project.records("claude", read("wiki/a.md"))
    project.records("codex", *[bash("cat wiki/a.md")] * 2, bash("python3 queue/start.py"))
    summary = project.audit()["executive_summary"]
    ranked = summary["stale_paths"]["ranked_providers"]
    assert [(row["provider"], row["stale_path_uses"]) for row in ranked[:2]] == [
        ("codex", 3),
        ("claude", 1),
    ]
    assert summary["migration_debt"]["highest_density_provider"] == "claude"
    assert "| 1 | codex | 3 | 1,000.0 | 0 | 2 | 1 | 0 | 2 |" in project.markdown.read_text()


def test_the_summary_leads_with_failures_grouped_by_their_cause(project):
    for provider, name in (("claude", "tax"), ("codex", "cart")):
        error = f"Exit code 1\n/srv/{name}.py:{len(name)}: error: no module named yaml"
        project.records(provider, bash(f"mypy {name}.py", tool_status="error", error=error))
    project.records("codex", bash("ls"), bash("make", tool_status="error", error="No rule"))
    first, second = project.run("audit").stdout.splitlines()[:2]
    assert first == "- Failure rates: claude 100.0% (1 of 1), codex 66.7% (2 of 3)."
    assert second.startswith("- 2 calls in 2 sessions, such as mypy tax.py, failed with")
    causes = project.audit()["executive_summary"]["failure_causes"]
    assert [row["providers"] for row in causes] == [["claude", "codex"], ["codex"]]


def test_what_is_empty_is_left_out_of_the_pages(project):
    project.records("claude", bash("ls"))
    project.run("audit")
    for page in (project.markdown.read_text(), project.html.read_text()):
        assert "Nothing needs fixing" in page and "gemini: Gemini" in page
        for empty in ("## gemini", 'id="gemini"', "Stale", "ailures by", "Retry", "Blank"):
            assert empty not in page


def test_out_keeps_the_reports_out_of_the_repository(project, home):
    project.records("claude", bash("ls"))
    before = snapshot(project.root)
    project.run("audit", "--out", out := home.path / "reports/demo")
    assert sorted(path.suffix for path in out.iterdir()) == [".html", ".json", ".md"]
    assert snapshot(project.root) == before
    home.configure(f"[[repos]]\npath = '{project.root}'\nout = '{out}/scheduled'")
    assert not audit_repositories(load_config()).failed
    assert (out / "scheduled" / project.json.name).exists() and not project.json.exists()
