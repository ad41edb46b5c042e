"""Making a clone, checking its shape, and changing that shape."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from agentlogd.archive import drift, layout, ledger, recovery, remote
from agentlogd.archive.access import archive_lock, configured_clone
from agentlogd.archive.checkout import check_out
from agentlogd.archive.clone import Clone, nul_split
from agentlogd.archive.errors import EXIT_REFUSED, name_some
from agentlogd.archive.indexing import drop_other_hosts, index_under_lock
from agentlogd.archive.settings import record_settings
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.storage import make_folder

# What a person may have set in the clone to reach the remote. A new clone inherits it.
ACCESS_SETTINGS = r"^(core\.sshcommand|credential\..*|http\..*|url\..*|user\..*)$"


def check(config: Config) -> list[str]:
    """Each way in which the clone is not as it should be. Changes nothing, and uses no network."""
    clone = configured_clone(config)
    if not clone.git_folder.is_dir():
        return [f"the clone is missing from {clone.path}"]
    layout.read_manifest(clone.path)
    found = [
        *filter(None, [recovery.unsettled_state(clone)]),
        *drift.settings_drift(clone, config.archive.remote),
        *drift.cone_drift(clone),
        *drift.content_drift(clone),
    ]
    changes = (change for change in clone.changes() if not change.is_ignored)
    if strays := [change.path for change in changes if not layout.is_own(change.path, clone.host)]:
        found.append(f"stray or changed paths that are not this host's: {name_some(strays)}")
    return found


def reshape(config: Config, config_file: Path, sparse: bool) -> Config:
    """Give the clone this shape, and record it. Returns the config as it then is."""
    clone, url = replace(configured_clone(config), sparse=sparse), config.archive.remote
    if sparse and config.archive.ingest:
        problem = "the ingest host needs every host's sessions, so it cannot be sparse"
        next_step = "Move the role to another host, and set `ingest = false` in the config here."
        raise AgentlogdError(problem, next_step, EXIT_REFUSED)
    with archive_lock():
        if clone.git_folder.is_dir():
            _refuse_to_endanger(clone, unpushed_too=False)
        with shaped(clone, url):
            pass
        if sparse != config.archive.sparse:
            record_settings(config_file, sparse=sparse)
        archive = msgspec.structs.replace(config.archive, sparse=sparse)
        config = msgspec.structs.replace(config, archive=archive)
        if sparse:
            drop_other_hosts()
        elif config.index.enabled:
            index_under_lock(config)
    return config


@contextmanager
def shaped(clone: Clone, url: str) -> Iterator[Clone]:
    """A clone of the wanted shape: the one that is there, or else a new one.

    Git cannot take objects out of a clone, so narrowing means cloning again. The new clone takes
    the old one's place only once the caller is done with it, and is removed if the caller fails.
    """
    exists = clone.git_folder.is_dir()
    is_right = exists and clone.setting("remote.origin.url") == url
    if is_right and not (drift.cone_drift(clone) or drift.content_drift(clone)):
        drift.apply_settings(clone)
        yield clone
        return
    if exists and _is_same_history(clone, url):
        with _pointed_at(clone, url), shaped(clone, url) as moved:
            yield moved
        return
    if exists:
        _refuse_to_endanger(clone, unpushed_too=True)
    elif clone.path.exists() and any(clone.path.iterdir()):
        problem = f"{clone.path} is not empty, and is no clone"
        raise UsageError(problem, "Move it away, or set `path` under [archive] in the config.")
    place = clone.path.resolve()
    fresh = replace(clone, path=place.with_name(f".{place.name}.agentlogd-new"))
    retired = place.with_name(f".{place.name}.agentlogd-old")
    try:
        _make_clone(fresh, url, _access_settings(clone) if exists else [])
        if exists:
            _inherit(fresh, clone)
        yield fresh
        shutil.rmtree(retired, ignore_errors=True)
        with suppress(FileNotFoundError):
            place.rename(retired)
        fresh.path.rename(place)
        shutil.rmtree(retired, ignore_errors=True)
    finally:
        shutil.rmtree(fresh.path, ignore_errors=True)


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
        words.append(f"--filter={drift.BLOB_FILTER}")
    remote.contact(parent, url, *words, "--", url, str(clone.path))
    drift.apply_settings(clone)
    if clone.sparse:
        clone.git("sparse-checkout", "set", "--cone", "--no-sparse-index", *drift.cone(clone.host))
    if advertisement.branches and not clone.resolve("HEAD"):
        # The remote's HEAD names a branch that was never pushed.
        branch = min(advertisement.branches, key=lambda ref: (ref != "refs/heads/main", ref))
        clone.git("symbolic-ref", "HEAD", branch)
        clone.git("branch", "--track", branch.removeprefix("refs/heads/"), clone.upstream)
    if clone.resolve("HEAD"):
        check_out(clone, "--reset", "HEAD")
    layout.read_manifest(clone.path)


def _inherit(fresh: Clone, old: Clone) -> None:
    head = old.resolve("HEAD")
    if head and head not in fresh.git("rev-list", "--all").split():
        raise AgentlogdError(
            f"{old.path} has history that the remote lacks",
            "Check the remote's address. To start afresh with it, move that folder away.",
            EXIT_REFUSED,
        )
    with suppress(FileNotFoundError):
        shutil.copy(old.private / ledger.FILE_NAME, fresh.private)


def _access_settings(clone: Clone) -> list[str]:
    found = clone.git("config", "--local", "-z", "--get-regexp", ACCESS_SETTINGS, check=False)
    return ["=".join(setting.partition("\n")[::2]) for setting in nul_split(found)]


def _refuse_to_endanger(clone: Clone, unpushed_too: bool) -> None:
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
    if unpushed_too and any(layout.files_under(clone.private / recovery.SET_ASIDE)):
        problem = f"{clone.private / recovery.SET_ASIDE} holds files that are not archived"
        refuse(problem, "Look at them, then delete that folder.")
