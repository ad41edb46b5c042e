"""Making a clone, full or sparse, and finding how one differs from what the config asks for."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from agentlogd.archive import layout
from agentlogd.archive.errors import EXIT_REFUSED, REPAIR_STEP, name_some
from agentlogd.archive.git import recovery, remote
from agentlogd.archive.git.clone import (
    CLONE_SETTINGS,
    MIRROR_STATE,
    Clone,
    git_in,
    nul_split,
    without_password,
)
from agentlogd.archive.git.recovery import check_out
from agentlogd.archive.parts import files_under
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.storage import make_folder, write_file
from agentlogd.health.hosts import HEALTH

BLOB_FILTER = "blob:none"
# It outranks every .gitattributes, so nothing from the remote can convert or filter a file.
ATTRIBUTES = b"* -text -filter -ident -working-tree-encoding\n"
# What a file manager or Obsidian leaves behind is nobody's work.
EXCLUDES = b".DS_Store\nThumbs.db\n.directory\n.obsidian/\n"
# What a person may have set in the clone to reach the remote. A new clone inherits it.
ACCESS_SETTINGS = r"^(core\.sshcommand|credential\..*|http\..*|url\..*|user\..*)$"


def cone(host: str) -> list[str]:
    return [HEALTH, layout.host_folder(host)]


def in_cone(path: str, host: str) -> bool:
    parent = os.path.dirname(path)
    return parent in ("", layout.SESSIONS) or path.startswith(tuple(f"{f}/" for f in cone(host)))


def apply_settings(clone: Clone) -> None:
    for key, value in CLONE_SETTINGS.items():
        clone.git("config", key, value)
    write_file(clone.git_folder / "info/attributes", ATTRIBUTES)
    if not (clone.git_folder / "info/exclude").exists():
        write_file(clone.git_folder / "info/exclude", EXCLUDES)


def settings_drift(clone: Clone, url: str) -> list[str]:
    found = []
    if (origin := clone.setting("remote.origin.url")) != url:
        origin, url = without_password(origin), without_password(url)
        found.append(f"the clone's origin is {origin or 'not set'}, and the config says {url}")
    attributes = b""
    with suppress(FileNotFoundError):
        attributes = (clone.git_folder / "info/attributes").read_bytes()
    if not attributes.endswith(ATTRIBUTES):
        found.append("the clone's info/attributes no longer keeps git from converting files")
    return found


def cone_drift(clone: Clone) -> list[str]:
    has_cone = clone.setting("core.sparseCheckout") == "true"
    blob_filter = clone.setting("remote.origin.partialclonefilter")
    if not clone.sparse:
        narrowed = {"a cone": has_cone, "a blob filter": blob_filter}
        return [f"the clone should be full, and has {what}" for what in narrowed if narrowed[what]]
    found = []
    folders = sorted(clone.git("sparse-checkout", "list").splitlines()) if has_cone else []
    if folders != cone(clone.host):
        wanted = " and ".join(cone(clone.host))
        found.append(f"the cone is {name_some(folders) or 'off'}, and should be {wanted}")
    if blob_filter != BLOB_FILTER:
        found.append(f"the blob filter is {blob_filter or 'off'}, and should be {BLOB_FILTER}")
    return found


def content_drift(clone: Clone) -> list[str]:
    """What a sparse clone holds that it should not, on disk or among git's objects."""
    if not clone.sparse:
        return []
    on_disk = [
        path
        for top in sorted(os.listdir(clone.path))
        if not top.startswith(".")
        for path in files_under(clone.path / top, f"{top}/")
    ]
    outside = {
        "on disk": [path for path in on_disk if not in_cone(path, clone.host)],
        "in the object store": _foreign_blobs(clone),
    }
    return [
        f"files outside the cone are {where}: {name_some(paths)}"
        for where, paths in outside.items()
        if paths
    ]


def _foreign_blobs(clone: Clone) -> list[str]:
    """Two hosts may have a file of the same content, and then it is this host's too."""
    present = set(clone.git("cat-file", "--batch-all-objects", "--batch-check").split())
    words = ("--format=", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "-z")
    fields = nul_split(clone.git("log", "--all", "--root", *words))
    foreign, own = {}, set()
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        blob = header.split()[3]
        if in_cone(path, clone.host):
            own.add(blob)
        elif blob in present:
            foreign[blob] = path
    return sorted({path for blob, path in foreign.items() if blob not in own})


def require_shape(clone: Clone, url: str) -> None:
    """Refuse the drift that would send data to the wrong place, alter it, or fetch too much."""
    if drift := settings_drift(clone, url) or (cone_drift(clone) if clone.sparse else []):
        raise AgentlogdError(drift[0], REPAIR_STEP, EXIT_REFUSED)


@contextmanager
def shaped(clone: Clone, url: str) -> Iterator[Clone]:
    """A clone of the wanted shape: the one that is there, or else a new one.

    Git cannot take objects out of a clone, so narrowing means cloning again. The new clone takes
    the old one's place only once the caller is done with it, and is removed if the caller fails.
    """
    exists = clone.git_folder.is_dir()
    is_right = exists and clone.setting("remote.origin.url") == url
    if is_right and not (cone_drift(clone) or content_drift(clone)):
        apply_settings(clone)
        yield clone
        return
    if exists and _is_same_history(clone, url):
        with _pointed_at(clone, url), shaped(clone, url) as moved:
            yield moved
        return
    if exists:
        refuse_to_endanger(clone, unpushed_too=True)
    elif clone.path.exists() and any(clone.path.iterdir()):
        problem = f"{clone.path} is not empty, and is no clone"
        raise UsageError(problem, "Move it away, or set `path` under [archive] in the config.")
    retired = beside(clone, ".{}.agentlogd-old")
    with cloned_again(clone, url, retired) as fresh:
        if exists:
            require_history(fresh, clone, clone.resolve("HEAD"))
            with suppress(FileNotFoundError):
                shutil.copy(clone.private / MIRROR_STATE, fresh.private)
        yield fresh
    shutil.rmtree(retired, ignore_errors=True)


@contextmanager
def cloned_again(clone: Clone, url: str, retired: Path) -> Iterator[Clone]:
    """A new clone. If the caller succeeds it takes the old one's place, which goes to `retired`."""
    place = clone.path.resolve()
    fresh = replace(clone, path=beside(clone, ".{}.agentlogd-new"))
    try:
        _make_clone(fresh, url, _access_settings(clone))
        yield fresh
        shutil.rmtree(retired, ignore_errors=True)
        with suppress(FileNotFoundError):
            place.rename(retired)
        fresh.path.rename(place)
    finally:
        shutil.rmtree(fresh.path, ignore_errors=True)


def beside(clone: Clone, name: str) -> Path:
    """`{}` stands for the name of the clone's folder."""
    place = clone.path.resolve()
    return place.with_name(name.format(place.name))


def _is_same_history(clone: Clone, url: str) -> bool:
    """Whether `url` is a new address of the clone's remote, so that local commits can go there."""
    if clone.setting("remote.origin.url") == url:
        return False
    if not (tip := remote.ask(clone.path, url).branches.get(clone.branch)):
        return not clone.sparse  # A full clone can fill an empty remote.
    return tip in clone.git("rev-list", "--all").split()


@contextmanager
def _pointed_at(clone: Clone, url: str) -> Iterator[None]:
    before = clone.setting("remote.origin.url")
    clone.git("config", "remote.origin.url", url)
    try:
        yield
    except BaseException:
        clone.git("config", "remote.origin.url", before)
        raise


def _make_clone(clone: Clone, url: str, settings: list[str]) -> None:
    shutil.rmtree(clone.path, ignore_errors=True)
    parent = make_folder(clone.path.parent)
    advertisement = remote.ask(parent, url, dict(s.split("=", 1) for s in settings))
    words = ["clone", "--quiet", "--no-checkout", "--no-local", "--no-tags", "--template="]
    words += ["--origin=origin", *(f"--config={setting}" for setting in settings)]
    if clone.sparse:
        remote.require_filter(advertisement, url)
        words.append(f"--filter={BLOB_FILTER}")
    remote.contact(parent, url, *words, "--", url, str(clone.path))
    apply_settings(clone)
    if clone.sparse:
        clone.git("sparse-checkout", "set", "--cone", "--no-sparse-index", *cone(clone.host))
    if advertisement.branches and not clone.resolve("HEAD"):
        # The remote's HEAD names a branch that was never pushed.
        branch = min(advertisement.branches, key=lambda ref: (ref != "refs/heads/main", ref))
        clone.git("symbolic-ref", "HEAD", branch)
        clone.git("branch", "--track", branch.removeprefix("refs/heads/"), clone.upstream)
    if clone.resolve("HEAD"):
        check_out(clone, "--reset", "HEAD")
    layout.read_manifest(clone.path)


def require_history(fresh: Clone, old: Clone, commit: str | None) -> None:
    if commit and commit not in fresh.git("rev-list", "--all").split():
        raise AgentlogdError(
            f"{old.path} has history that the remote lacks",
            "Check the remote's address. To start afresh with it, move that folder away.",
            EXIT_REFUSED,
        )


def _access_settings(clone: Clone) -> list[str]:
    """Read as a plain file, since the clone may be damaged or missing."""
    words = ("config", "--file", str(clone.git_folder / "config"), "-z", "--get-regexp")
    found = os.fsdecode(git_in(Path("/"), *words, ACCESS_SETTINGS, check=False).stdout)
    return ["=".join(setting.partition("\n")[::2]) for setting in nul_split(found)]


def refuse_to_endanger(clone: Clone, unpushed_too: bool) -> None:
    def refuse(problem: str, next_step: str) -> None:
        raise AgentlogdError(f"{problem}, so nothing was changed", next_step, EXIT_REFUSED)

    if problem := recovery.unsettled_state(clone):
        refuse(problem, recovery.SETTLE_STEP)
    if locks := recovery.git_locks(clone):
        refuse(f"git holds {locks[0]}", "Wait for git, or run `agentlogd archive sync`.")
    changes = [
        change.path
        for change in clone.changes()
        if (unpushed_too or not change.is_ignored) and not change.path.endswith(".DS_Store")
    ]
    if changes:
        problem = f"{clone.path} has local changes ({name_some(changes)})"
        refuse(problem, "Commit them or move them away, then run `agentlogd archive sync`.")
    if unpushed_too and clone.git("rev-list", "-1", "--all", "--not", "--remotes"):
        problem = f"{clone.path} has commits or a stash that the remote lacks"
        refuse(problem, "Run `agentlogd archive sync`, or `git push` there.")
    if unpushed_too and any(files_under(clone.private / recovery.SET_ASIDE)):
        problem = f"{clone.private / recovery.SET_ASIDE} holds files that are not archived"
        refuse(problem, "Look at them, then delete that folder.")
