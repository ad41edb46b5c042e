"""This host's heartbeat in the archive, and its claim to its alias."""

import os
import time

import msgspec
from msgspec import Struct

from agentlogd import __version__
from agentlogd.archive import layout
from agentlogd.archive.errors import EXIT_CONFLICT, EXIT_FOREIGN_CHANGES, EXIT_NO_ALIAS, EXIT_REMOTE
from agentlogd.archive.git.clone import Clone
from agentlogd.core import paths
from agentlogd.core.config import HOUR, Config
from agentlogd.core.damage import keep_if_damaged
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import JsonFormat
from agentlogd.core.tasks import read_tasks
from agentlogd.core.units import format_time
from agentlogd.health import hosts as health
from agentlogd.health.heartbeat import Heartbeat, current_heartbeat

RENEW_SECONDS = 20 * HOUR
UNDELIVERED = (EXIT_NO_ALIAS, EXIT_FOREIGN_CHANGES, EXIT_REMOTE, EXIT_CONFLICT)


class _Installation(Struct):
    id: str


_INSTALLATION = JsonFormat(_Installation, version=1)


def installation_id() -> str:
    """Random, and made on first use. It is no part of the config, which people copy around."""
    path = paths.data_folder() / "installation.json"
    if not (installation := _INSTALLATION.load(path)):
        keep_if_damaged(path, _INSTALLATION)
        _INSTALLATION.save(path, installation := _Installation(os.urandom(16).hex()))
    return installation.id


def is_anothers(heartbeat: Heartbeat | None) -> bool:
    return heartbeat is not None and heartbeat.installation not in (None, installation_id())


def require_alias(clone: Clone) -> None:
    if is_anothers(health.archived_heartbeat(clone.path, clone.host)):
        raise AgentlogdError(
            f"the alias {clone.host} belongs to another installation",
            "Run `agentlogd archive init` again, with a new alias or with --take-over.",
            EXIT_CONFLICT,
        )


def current(config: Config, host: str, ingest: bool) -> Heartbeat:
    heartbeat = current_heartbeat(config) or Heartbeat(
        host=host, updated_at=format_time(0), version=__version__
    )
    tasks = read_tasks()
    last = tasks.get("archive")
    if ingest and "wiki" in tasks:
        heartbeat.last_ingest = tasks["wiki"].last_success_at
    # By the time that anyone reads this, the failure to deliver it is over.
    if last and last.failed and last.exit_code in UNDELIVERED:
        heartbeat.problems["failing_tasks"] = max(heartbeat.problems.get("failing_tasks", 0) - 1, 0)
    return msgspec.structs.replace(
        heartbeat, host=host, installation=installation_id(), ingest=ingest
    )


def is_due(config: Config, clone: Clone, new: Heartbeat) -> bool:
    """Whether the heartbeat is worth a commit by itself."""
    old = health.archived_heartbeat(clone.path, clone.host)
    if old is None or _news(old) != _news(new):
        return True
    expected, _ = health.parse_expected(health.read_expected(clone.path))
    silence = expected.get(clone.host, health.DEFAULT_SILENCE_SECONDS)
    limit = RENEW_SECONDS * min(silence / health.DEFAULT_SILENCE_SECONDS, 1)
    # It must not be left to the next sync if that would come too late.
    age = abs(time.time() - health.time_of(old))
    return age + min(config.archive.interval, HOUR) >= limit


def holds_ingest_role(config: Config, clone: Clone) -> bool:
    return config.archive.ingest and layout.read_manifest(clone.path).ingest_host == clone.host


def _news(heartbeat: Heartbeat) -> object:
    return heartbeat.version, heartbeat.problems, heartbeat.installation, heartbeat.ingest
