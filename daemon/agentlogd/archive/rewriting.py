"""Making the local commits again. This works on whole files, and never on the work tree."""

from collections.abc import Mapping

from agentlogd.archive import layout
from agentlogd.archive.clone import AUTHOR, Clone
from agentlogd.archive.errors import EXIT_CONFLICT, name_some
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.projects import is_within

AUTHOR_FIELDS = {"GIT_AUTHOR_NAME": "%an", "GIT_AUTHOR_EMAIL": "%ae", "GIT_AUTHOR_DATE": "%aI"}


def rebased(clone: Clone, onto: str) -> str:
    """Hosts change different paths, so a file that changed on both sides is a conflict."""
    entries = clone.entries(onto)
    for commit in clone.commits_since(onto, "--no-merges"):
        edits = [edit for edit in clone.edits(commit) if entries.get(edit.path) != edit.new]
        if clashes := [edit.path for edit in edits if entries.get(edit.path) != edit.old]:
            raise AgentlogdError(
                f"{name_some(clashes)} changed both on the remote and in {clone.path}",
                "Run `git pull --rebase` there, resolve the conflict, and sync again.",
                EXIT_CONFLICT,
            )
        if changed := {edit.path: edit.new for edit in edits}:
            onto = _recommitted(clone, commit, onto, changed)
            entries |= changed
    return onto


def without_earlier_text(clone: Clone, onto: str) -> str:
    """The commits since `onto`, with only the latest version of each file, and no new page.

    A file that HEAD lacks is in none of them. What a person has added to the wiki stays.
    """
    entries, wanted = clone.entries(onto), clone.entries("HEAD")
    for commit in clone.commits_since(onto, "--fixed-strings", f"--author={AUTHOR} "):
        pages = (edit.path for edit in clone.edits(commit) if is_within(edit.path, layout.WIKI))
        wanted |= {page: entries.get(page) for page in pages}
    # The last edit of a path may be a merge's, which is made again as a plain commit.
    for commit in clone.commits_since(onto):
        paths = (edit.path for edit in clone.edits("-m", commit))
        if changed := {p: wanted.get(p) for p in paths if wanted.get(p) != entries.get(p)}:
            onto = _recommitted(clone, commit, onto, changed)
            entries |= changed
    return onto


def _recommitted(clone: Clone, commit: str, onto: str, changed: Mapping[str, str | None]) -> str:
    """A commit of these changes, with the author and the message of `commit`."""
    fields = "%x00".join([*AUTHOR_FIELDS.values(), "%B"])
    described = clone.git("rev-list", "-1", f"--format={fields}", commit)
    *author, message = described.partition("\n")[2].split("\0")
    return clone.commit_aside(onto, changed, message, dict(zip(AUTHOR_FIELDS, author, strict=True)))
