"""Where sessions are looked for, and which project and repository their calls get."""

import shutil
import subprocess

import pytest

from tests.exporting import export


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, "-C", folder, *words], check=True, capture_output=True)


@pytest.fixture
def shop(home):
    (folder := home.path / "shop").mkdir()
    git(folder, "init", "-q")
    git(folder, "commit", "-q", "--allow-empty", "-m", "start")
    return folder


def names(home, cwd):
    claude = home.agent("claude")
    claude.run(claude.start(str(cwd)), "make")
    export("claude")
    [record] = home.records()
    return record["project"], record["repo"]


@pytest.mark.parametrize(
    ("cwd", "project", "repo"),
    [
        (r"C:\Users\dev\shop", "shop", "shop"),
        ("c:/Users/dev/shop/", "shop", "shop"),
        (r"\\?\D:\src\shop", "shop", "shop"),
        (r"\\wsl.localhost\Ubuntu\home\dev\shop", "shop", "shop"),
        (r"\\server\share\shop", "shop", "shop"),
        (r"C:\src\shop\.worktrees\3", "3", "shop"),
        ("/gone/shop/.worktrees/3/src", "src", "shop"),
        ("/gone/shop/.claude/worktrees/tax", "tax", "shop"),
        ("/gone/shop.worktrees/tax", "tax", "shop"),
        ("/home/dev/.worktrees/tax", "tax", "tax"),
        (r"/gone/back\slash", r"back\slash", r"back\slash"),
    ],
)
def test_a_folder_that_is_not_here_is_named_by_its_path(home, cwd, project, repo):
    assert names(home, cwd) == (project, repo)


def test_an_empty_git_folder_is_no_repository(home):
    (home.path / "work/.git").mkdir(parents=True)
    (home.path / "work/app").mkdir()

    assert names(home, home.path / "work/app") == ("app", "app")


def test_a_worktree_keeps_its_repository_after_it_is_removed(home, shop):
    git(shop, "worktree", "add", "-q", tree := home.path / "hotfix")
    claude = home.agent("claude")
    claude.run(session := claude.start(str(tree)), "make before")
    export("claude")

    git(shop, "worktree", "remove", tree)
    claude.run(session, "make after")
    export("claude")
    home.run("--once", "--repo", shop)

    assert [record["repo"] for record in home.records()] == ["shop", "shop"]
    assert len(home.records(output=shop / "logs/orchestrator")) == 2
    assert not any(b"shop" in path.read_bytes() for path in home.data.glob("worktrees-v1/*"))


def test_a_deleted_worktree_that_git_still_lists_is_known_at_first_sight(home, shop):
    git(shop, "worktree", "add", "-q", tree := home.path / "shop-fix")
    shutil.rmtree(tree)

    assert names(home, tree) == ("shop-fix", "shop")


def test_a_deleted_neighbour_that_was_no_worktree_is_its_own_project(home, shop):
    assert names(home, home.path / "shop-docs") == ("shop-docs", "shop-docs")


def add_task(home, name):
    claude = home.agent("claude", seed=name)
    claude.home = home.path / "tasks" / name
    claude.run(claude.start(), f"make {name}")


def test_a_root_takes_wildcards(home):
    home.configure('[providers.claude]\nroots = ["~/tasks/*/.claude"]')
    add_task(home, "one")
    add_task(home, "[two]")

    assert home.run("--once").stderr == ""
    assert home.commands() == ["make [two]", "make one"]


def test_a_root_that_holds_nothing_of_its_agent_gets_a_warning(home):
    add_task(home, "one")
    home.configure('[providers.claude]\nroots = ["~/tasks/one/.claude/projects"]')

    warning = home.run("--once").stderr

    assert "one/.claude/projects: this root holds no session of Claude Code" in warning
    [note] = home.json("status", code=1)["notes"]
    assert note["details"] == ["~/tasks/one/.claude/projects"]
