"""`archive check`: finding what is wrong with the clone, and putting it right."""

from dataclasses import replace
from pathlib import Path

import msgspec

from agentlogd.archive import layout
from agentlogd.archive.errors import EXIT_REFUSED, name_some
from agentlogd.archive.git import cloning, damage, recovery
from agentlogd.archive.git.clone import archive_lock, configured_clone, require_git
from agentlogd.archive.joining import record_settings
from agentlogd.archive.own_heartbeat import holds_ingest_role
from agentlogd.archive.reading.indexing import drop_other_hosts, index_clone
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError


def check(config: Config) -> list[str]:
    """Each way in which the clone is not as it should be. Changes nothing, and uses no network."""
    clone = configured_clone(config)
    require_git(clone)
    if found_damage := damage.find_damage(clone, thorough=True):
        return [f"the clone is damaged: {found_damage}"]
    if not clone.git_folder.is_dir():
        return [f"the clone is missing from {clone.path}"]
    layout.read_manifest(clone.path)
    found = [
        *filter(None, [recovery.unsettled_state(clone)]),
        *cloning.settings_drift(clone, config.archive.remote),
        *cloning.cone_drift(clone),
        *cloning.content_drift(clone),
    ]
    changes = (change for change in clone.changes() if not change.is_ignored)
    if strays := [change.path for change in changes if not layout.is_own(change.path, clone.host)]:
        found.append(f"stray or changed paths that are not this host's: {name_some(strays)}")
    return found


def reshape(config: Config, config_file: Path, sparse: bool) -> Config:
    """Give the clone this shape, and record it. Returns the config as it then is."""
    clone, url = replace(configured_clone(config), sparse=sparse), config.archive.remote
    require_git(clone)
    if sparse and holds_ingest_role(config, clone):
        problem = "the ingest host needs every host's sessions, so it cannot be sparse"
        next_step = "Run `agentlogd archive init --move-ingest` on another host, then sync here."
        raise AgentlogdError(problem, next_step, EXIT_REFUSED)
    with archive_lock():
        is_damaged = damage.find_damage(before := configured_clone(config), thorough=True)
        if is_damaged:
            damage.mend(before, url)
        if not is_damaged or clone != before:
            if clone.git_folder.is_dir():
                cloning.refuse_to_endanger(clone, unpushed_too=False)
            with cloning.shaped(clone, url):
                pass
        if sparse != config.archive.sparse:
            record_settings(config_file, sparse=sparse, ingest=holds_ingest_role(config, clone))
        archive = msgspec.structs.replace(config.archive, sparse=sparse)
        config = msgspec.structs.replace(config, archive=archive)
        if sparse:
            drop_other_hosts(clone.host)
        index_clone(config)
    return config
