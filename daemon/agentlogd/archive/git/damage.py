"""Finding that a clone is damaged, as after a power cut, and mending it without losing anything."""

import glob
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from agentlogd.archive import layout, parts
from agentlogd.archive.errors import EXIT_REFUSED, REPAIR_STEP
from agentlogd.archive.git import cloning, recovery
from agentlogd.archive.git.clone import Clone, nul_joined
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.git import GitError
from agentlogd.core.text import one_line

# What fsck has against the form of an object came from the remote, and is no damage.
_DAMAGE = re.compile(r"^(?:error:|fatal:|missing|broken link).*", re.MULTILINE)


def find_damage(clone: Clone, *, thorough: bool = False) -> str | None:
    """What is wrong, if anything. To be `thorough` is to read every object."""
    if not clone.git_folder.is_dir():
        return "its .git folder is missing" if (clone.path / layout.MANIFEST).exists() else None
    if not clone.resolve("HEAD^{tree}") and not _is_unborn(clone):
        return "git cannot read its latest commit"
    if not thorough:
        return None
    done = clone.run("fsck", "--no-dangling", "--no-reflogs", check=False)
    found = done.returncode and _DAMAGE.search(os.fsdecode(done.stderr + done.stdout))
    return one_line(found[0], 300) if found else None


def refuse_damaged(clone: Clone, *, thorough: bool = False) -> None:
    if damage := find_damage(clone, thorough=thorough):
        problem = f"the clone in {clone.path} is damaged: {damage}"
        raise AgentlogdError(problem, REPAIR_STEP, EXIT_REFUSED)


def _is_unborn(clone: Clone) -> bool:
    traces = (clone.git_folder / name for name in (clone.branch, f"logs/{clone.branch}"))
    return bool(clone.branch) and not any(map(Path.exists, traces))


def damaged_clones(clone: Clone) -> list[Path]:
    """Those that `mend` has replaced, and that nobody has deleted since."""
    return sorted(map(Path, glob.glob(f"{glob.escape(str(clone.path.resolve()))}.damaged-*")))


def mend(clone: Clone, url: str) -> None:
    """Make git's index again. If that is not enough, clone again and take over what was unpushed.

    The damaged clone is then kept beside the new one, since not all of it may be readable.
    """
    if not find_damage(clone):
        with suppress(GitError):
            _rebuild_index(clone)
            if not find_damage(clone, thorough=True):
                return
    kept = cloning.beside(clone, time.strftime("{}.damaged-%Y%m%d-%H%M%S"))
    while kept.exists():
        kept = kept.with_name(f"{kept.name}+")
    with cloning.cloned_again(clone, url, kept) as fresh:
        pushed = _last_commit(clone, fresh.upstream)
        # A history that was rewritten to be rid of something must not get it back from here.
        cloning.require_history(fresh, clone, pushed)
        head = _last_commit(clone, fresh.branch)
        if pushed and head and head != pushed and _copy_commits(clone, fresh, pushed, head):
            recovery.move_to(fresh, head)
        _copy_own_files(clone, fresh)


def _rebuild_index(clone: Clone) -> None:
    """The work tree stays as it is."""
    (draft := clone.private / "index").unlink(missing_ok=True)
    variables = {"GIT_INDEX_FILE": str(draft)}
    clone.git("read-tree", "HEAD", variables=variables)
    if clone.sparse:
        outside = (path for path in clone.entries("HEAD") if not cloning.in_cone(path, clone.host))
        words = ("update-index", "--skip-worktree", "-z", "--stdin")
        clone.git(*words, stdin=nul_joined(outside), variables=variables)
    draft.replace(clone.git_folder / "index")


def _last_commit(clone: Clone, ref: str) -> str | None:
    """Git's log of a ref tells where it stood, even if git can no longer open the clone."""
    logged = []
    with suppress(OSError):
        log = (clone.git_folder / "logs" / ref).read_text(errors="replace")
        logged = re.findall(r"^[0-9a-f]+ ([0-9a-f]{40,}) ", log, re.MULTILINE)
    return clone.resolve(ref) or (logged[-1] if logged else None)


def _copy_commits(old: Clone, fresh: Clone, pushed: str, head: str) -> bool:
    """All or nothing: git checks each object on the way in."""
    borrowing = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{old.git_folder / "objects"}"'}
    span, pack = f"{head}\n^{pushed}\n".encode(), fresh.private / "unpushed"
    try:
        name = fresh.git("pack-objects", "-q", "--revs", str(pack), stdin=span, variables=borrowing)
        fresh.git("index-pack", "--verify", f"{pack}-{name}.pack")
    except GitError:
        return False
    for suffix in ("pack", "idx"):
        Path(f"{pack}-{name}.{suffix}").rename(
            fresh.git_folder / f"objects/pack/pack-{name}.{suffix}"
        )
    return True


def _copy_own_files(old: Clone, fresh: Clone) -> None:
    """Those that the catalog or the log's layout vouch for, unless the new clone has as much.

    A power cut leaves a file shorter, never longer. The next sync applies the privacy rules.
    """
    source, target = (clone.path / layout.host_folder(clone.host) for clone in (old, fresh))
    listed = {entry.path for entry in layout.read_catalog(source)} | {layout.CATALOG, layout.ROOTS}
    written = []
    for path in parts.stored_files(source):
        if path not in listed and not path.startswith(f"{layout.LOG}/"):
            continue
        if parts.stored_size(source / path) > parts.stored_size(target / path):
            chunks = parts.read_joined(source / path)
            written += parts.store(target / path, chunks, fresh.private / "scratch")
        # A copy's time tells whether it is from before this host was forgotten.
        for was, now in zip(
            parts.pieces_of(source / path), parts.pieces_of(target / path), strict=False
        ):
            os.utime(now, (was.stat().st_mtime,) * 2)
    if written:
        paths = [str(file.relative_to(fresh.path)) for file in written]
        fresh.commit(paths, f"Keep what the damaged clone of {fresh.host} had not pushed")
