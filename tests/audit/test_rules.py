import tomllib

import pytest

from agentlogd.audit.repository.rules import load_rules
from agentlogd.core.paths import shipped_file
from tests.audit.project import bash, read

RULES = """
[[rule]]
id = "queue"
patterns = ["queue/start.py", "wiki/"]
canonical_targets = ["src/app.py"]

[guard]
allow = ["docs/legacy/**", "CHANGELOG.md"]
strict = ["docs/legacy/index.md", "*.yml"]
"""


def test_the_example_rules_are_valid():
    rules = load_rules(shipped_file("config/rules.example.toml"))
    assert rules.rule_for("wiki/a.md").id == "legacy_wiki"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[rule]]\nid = "a"', "rule['a'].patterns is missing"),
        ('[[rule]]\nid = "a"\npatterns = "x"', "rule['a'].patterns cannot be"),
        ('[[rule]]\nid = "a"\npatterns = [""]', "rule['a'].patterns cannot be"),
        ('[[rule]]\nid = "a"\npatterns = ["x"]\ntarget = 1', "unknown key rule['a'].target"),
        ('[[rule]]\npatterns = ["x"]', "rule[1].id is missing"),
        ('[[rule]]\nid = "a"\npatterns = ["x"]\n' * 2, "rule['a'].id is that of 2 rules"),
        ("version = 2", "needs a newer agentlogd"),
    ],
)
def test_a_bad_rules_file_names_the_rule_and_key(project, text, words):
    project.rules(text)
    assert words in project.run("audit", code=2).stderr
    assert not project.json.exists()


def test_the_guard_lists_each_mention_that_is_not_allowed(project, home):
    project.rules(RULES)
    harmless = "queue/start.py.bak my-queue/start.py docs/wiki/a https://x.invalid/wiki/a"
    project.commit(
        {
            "AGENTS.md": f"\ufeff{harmless}\r\nRun `./queue/start.py`.\r\n$ROOT/wiki/a.md.\r\n",
            "docs/guide.md": "[a](../wiki/b.md)\n[near](wiki/here.md)\n",
            "docs/wiki/here.md": "",
            "docs/legacy/old/map.md": "queue/start.py",
            "docs/legacy/index.md": "queue/start.py",
            "ci.yml": "run: queue/start.py",
            "src/b.py": "# queue/start.py",
        }
    )
    project.write({"untracked.md": "queue/start.py"})
    lines = home.run("audit", "guard", cwd=project.root / "src", code=1).stdout.splitlines()
    assert [line.partition(" is stale")[0] for line in lines] == [
        "AGENTS.md:2: queue/start.py",
        "AGENTS.md:3: wiki/a.md",
        "ci.yml:1: queue/start.py",
        "docs/guide.md:1: wiki/b.md",
        "docs/legacy/index.md:1: queue/start.py",
    ]
    assert all(line.endswith("use src/app.py") for line in lines)


def test_the_guard_knows_a_folder_without_its_slash_and_an_escaped_underscore(project):
    project.rules('[[rule]]\nid = "a"\npatterns = ["tools/old/", "wiki/", "run_all.sh"]')
    lines = ["cd tools/old", r"Use run\_all.sh.", "The wiki has tools/older and tools/old.md."]
    project.commit({"AGENTS.md": "\n".join(lines)})
    printed = project.run("audit", "guard", code=1).stdout.splitlines()
    assert [line.split()[1] for line in printed] == ["tools/old", "run_all.sh"]


def test_the_guard_passes_over_the_audits_own_report(project):
    project.rules(RULES)
    project.old_lines("claude", read("queue/start.py"))
    project.audit()
    project.git("add", "docs", ".agentlogd")
    assert project.run("audit", "guard").stdout == ""


def test_git_says_what_became_of_a_path_and_the_suggested_rules_cover_it(project):
    project.commit({"a.sh": "one\n" * 9, "b.sh": "two\n", "old/c.md": "three\n" * 9})
    for words in (["mv", "a.sh", "m.sh"], ["mv", "m.sh", "z.sh"], ["mv", "old", "new"]):
        project.git(*words)
        project.git("commit", "-m", "Move")
    project.git("rm", "b.sh")
    project.commit({"AGENTS.md": "# Agents\nRun a.sh.\n"})
    odd = '*"\x1b😀.md'
    project.records("codex", bash("cat a.sh"), read("a.sh"), read("b.sh"), read("./old"), read(odd))
    rows = {row["path"]: row for row in project.audit()["unmapped_missing_paths"]}
    assert {path: (row["history"], row.get("renamed_to")) for path, row in rows.items()} == {
        "a.sh": ("renamed", "z.sh"),
        "b.sh": ("deleted", None),
        "old": ("renamed", "new"),
        odd: ("unknown", None),
    }
    assert (rows["a.sh"]["count"], rows["a.sh"]["named_in"]) == (2, ["AGENTS.md:2"])
    project.rules(suggested := project.run("audit", "--suggest-rules").stdout)
    assert tomllib.loads(suggested)["rule"][0]["canonical_targets"] == ["z.sh"]
    assert project.audit()["unmapped_missing_paths"] == []
