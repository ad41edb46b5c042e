"""`archive init`, changing the list of expected hosts, and recording settings in the config."""

import codecs
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomlkit
from msgspec import structs

from agentlogd import history
from agentlogd.archive import layout, own_heartbeat
from agentlogd.archive.exchange import Entry, Exchange, UnpushedCleaner, exchanging
from agentlogd.archive.git.clone import LOCK_WAIT_SECONDS, Clone, archive_lock, require_git
from agentlogd.archive.git.cloning import shaped
from agentlogd.archive.git.damage import refuse_damaged
from agentlogd.archive.git.recovery import working_in
from agentlogd.archive.reading.indexing import drop_other_hosts, index_other_hosts, index_own_host
from agentlogd.core import paths
from agentlogd.core.config import Config
from agentlogd.core.errors import AgentlogdError, UsageError
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import FILE_MODE, write_file
from agentlogd.core.units import format_time
from agentlogd.health import hosts as health
from agentlogd.health.heartbeat import Heartbeat, heartbeat_file, read_heartbeat
from agentlogd.health.hosts import EXPECTED_HOSTS, HEALTH, heartbeat_path


@dataclass(frozen=True)
class Membership:
    remote: str
    host: str
    sparse: bool = False
    ingest: bool = False
    take_over: bool = False
    move_ingest: bool = False

    def __post_init__(self) -> None:
        if self.sparse and self.ingest:
            problem = "the ingest host needs every host's sessions, so it cannot be sparse"
            raise UsageError(problem, "Leave out --sparse or --ingest.")
        if not self.remote.isprintable() or self.remote[:1] in ("", "-"):
            raise UsageError("REMOTE is not a git URL or a path", "Give what `git clone` takes.")


def remote_address(given: str) -> str:
    """A folder is made absolute, since the daemon runs elsewhere."""
    is_path = given[:1] not in ("", "-") and ":" not in given.partition("/")[0]
    return str(paths.absolute(given)) if is_path else given


@dataclass
class Joined:
    retired_alias: str | None = None  # The one that this installation had before.
    has_moved: bool = False  # Whether what was archived under that is now under the new.
    warnings: list[str] = field(default_factory=list)


def join(config: Config, config_file: Path, member: Membership) -> Joined:
    """Clone, claim the alias on the remote, and record the settings. No session is sent yet."""
    wanted = Clone(config.archive.path, member.host, member.sparse)
    require_git(wanted)
    with archive_lock(LOCK_WAIT_SECONDS):
        if config.archive.remote:  # Or else there is nothing that could be repaired from.
            refuse_damaged(wanted)
        with shaped(wanted, member.remote) as clone, working_in(clone):
            # Commits that wait were made under the alias that the config still has.
            cleaner = UnpushedCleaner(config, replace(clone, host=config.host or member.host))
            exchange = Exchange(clone, member.remote, cleaner)
            joined = Joined()

            def claim() -> dict[str, bytes | Entry]:
                old = _earlier_self(config, clone)
                moves = _moves(clone, old.host) if old else {}
                joined.retired_alias, joined.has_moved = old.host if old else None, bool(moves)
                return {**_claim(config, clone, member), **moves}

            exchange.publish(claim, f"Add {member.host}")
        settings = {"sparse": member.sparse, "ingest": member.ingest}
        record_settings(config_file, member.host, remote=member.remote, **settings)
        if (former_name := host_name(config)) != member.host:
            heartbeat_file(former_name).unlink(missing_ok=True)
        if member.sparse:
            drop_other_hosts(member.host)
    if member.take_over and config.index.enabled:
        archive = structs.replace(config.archive, remote=member.remote, sparse=member.sparse)
        joined.warnings = _index_past(structs.replace(config, host=member.host, archive=archive))
    return joined


def _index_past(config: Config) -> list[str]:
    try:
        warnings = index_own_host(config).warnings
        return warnings + history.update_index(config).warnings + index_other_hosts(config).warnings
    except AgentlogdError as error:
        advice = "Then run `agentlogd index --repair`."
        return [f"the earlier sessions are not indexed yet, since {error} {advice}"]


def _earlier_self(config: Config, clone: Clone) -> Heartbeat | None:
    """The heartbeat of the alias that this installation is giving up."""
    if not config.host or config.host == clone.host:
        return None
    heartbeat = health.archived_heartbeat(clone.path, config.host)
    is_own = heartbeat and heartbeat.installation == own_heartbeat.installation_id()
    return structs.replace(heartbeat, host=config.host) if heartbeat and is_own else None


def _moves(clone: Clone, old: str) -> dict[str, Entry]:
    """The old alias's files go along, since exclusions and `forget` reach only this host's folder.

    Two folders cannot be merged, so nothing moves if the new alias has one already.
    """
    entries = clone.entries("HEAD")
    source, target = (f"{layout.host_folder(host)}/" for host in (old, clone.host))
    if any(path.startswith(target) for path in entries):
        return {}
    moves = {heartbeat_path(old): Entry(None)}
    for path in (path for path in entries if path.startswith(source)):
        moves |= {path: Entry(None), target + path.removeprefix(source): Entry(entries[path])}
    return moves


def _claim(config: Config, clone: Clone, member: Membership) -> dict[str, bytes]:
    host, manifest = member.host, layout.read_manifest(clone.path)
    _refuse_taken_alias(clone, member)
    files, expected = {}, health.read_expected(clone.path)
    if old := _earlier_self(config, clone):
        expected = health.with_renamed_host(expected, old.host, host)
        files[heartbeat_path(old.host)] = layout.encoded(
            structs.replace(old, ingest=False, problems={})
        )
        if manifest.ingest_host == old.host:
            manifest.ingest_host = None
    if member.ingest and manifest.ingest_host not in (None, host) and not member.move_ingest:
        problem = f"{manifest.ingest_host} is the ingest host, and there can be only one"
        raise UsageError(problem, "Leave out --ingest, or add --move-ingest to move the role here.")
    if member.ingest or manifest.ingest_host == host:
        manifest.ingest_host = host if member.ingest else None
    heartbeat = own_heartbeat.current(config, host, member.ingest)
    if not health.time_of(heartbeat):  # Nothing has been exported yet, but its time starts now.
        heartbeat.updated_at = format_time(time.time())
    if not (clone.path / layout.GUIDE).exists():
        files[layout.GUIDE] = layout.GUIDE_TEXT
    return files | {
        layout.MANIFEST: layout.encoded(manifest),
        heartbeat_path(host): layout.encoded(heartbeat),
        EXPECTED_HOSTS: health.with_host(expected, host).encode(),
    }


def _refuse_taken_alias(clone: Clone, member: Membership) -> None:
    for path in (clone.path / HEALTH).glob("*.json"):
        if path.stem != member.host and path.stem.lower() == member.host.lower():
            problem = f"the archive has a host {path.stem}, and macOS cannot tell the two apart"
            raise UsageError(problem, "Choose another alias.")
    heartbeat = read_heartbeat(clone.path / heartbeat_path(member.host))
    if own_heartbeat.is_anothers(heartbeat) and not member.take_over:
        raise UsageError(
            f"the alias {member.host} belongs to another installation",
            "Choose another alias. If this is that machine after a reinstall, add --take-over.",
        )


def change_expected(
    config: Config, expect: Sequence[str], retire: Sequence[str], longest_silence: str | None
) -> None:
    with exchanging(config, LOCK_WAIT_SECONDS) as exchange:
        folder = exchange.clone.path

        def edit() -> dict[str, bytes]:
            text = health.read_expected(folder)
            known = {host.host for host in health.host_health(config)}
            for alias in retire:
                if alias not in known:
                    problem = f"the archive has no host {alias}"
                    raise UsageError(problem, "See `agentlogd archive hosts`.")
                text = health.without_host(text, alias)
            for alias in expect:
                text = health.with_host(text, alias, longest_silence)
            return {EXPECTED_HOSTS: text.encode()}

        words = [*(f"expect {alias}" for alias in expect), *(f"retire {a}" for a in retire)]
        exchange.publish(edit, f"Change the hosts: {', '.join(words)}")


def record_settings(path: Path, host: str | None = None, **archive: str | bool) -> None:
    """The comments and layout of the config file stay."""
    path = path.resolve()  # A dotfile manager's link must stay a link.
    data = path.read_bytes() if path.exists() else b""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else FILE_MODE
    document = tomlkit.parse(data.decode("utf-8-sig"))
    if host:
        document["host"] = host
    document.setdefault("archive", tomlkit.table()).update(archive)
    text = tomlkit.dumps(document)
    if b"\r\n" in data:
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    write_file(path, mark + text.encode(), mode=mode)
