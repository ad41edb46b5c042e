"""Which hosts should report, and when each last did. This only reads files."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agentlogd.core.config import HOST_NAME, HOUR, Config
from agentlogd.core.errors import NewerFormatError
from agentlogd.core.units import parse_duration, time_or_zero
from agentlogd.health.heartbeat import Heartbeat, read_heartbeat

# In the archive.
HEALTH = "health"
EXPECTED_HOSTS = "health/expected-hosts"
DEFAULT_SILENCE_SECONDS = 26 * HOUR
EXPECTED_HOSTS_HEADER = (
    "# The hosts that must keep reporting: one alias a line, and optionally its longest silence,\n"
    "# such as `laptop 7d`. The default is 26h.\n"
)


@dataclass(frozen=True)
class HostHealth:
    host: str
    heartbeat: Heartbeat | None
    expected: bool
    longest_silence: float  # In seconds.
    # The heartbeat's time in epoch seconds; 0 for a host never seen.
    seen_at: float

    @property
    def is_overdue(self) -> bool:
        """Whether it is expected, and missing or silent for too long."""
        return self.expected and time.time() - self.seen_at > self.longest_silence


@dataclass(frozen=True)
class HostSummary:
    """A row of `archive hosts`."""

    host: str
    state: Literal["ok", "silent", "missing", "not expected"]
    expected: bool
    ingest: bool
    updated_at: str | None
    age_seconds: int | None
    longest_silence_seconds: float
    version: str | None
    backlog_files: int
    backlog_bytes: int
    problems: dict[str, int]


def summary(health: HostHealth, ingest_host: str | None) -> HostSummary:
    heartbeat = health.heartbeat
    providers = heartbeat.providers.values() if heartbeat else ()
    overdue: Literal["silent", "missing"] = "silent" if heartbeat else "missing"
    return HostSummary(
        host=health.host,
        state=overdue if health.is_overdue else "ok" if health.expected else "not expected",
        expected=health.expected,
        ingest=health.host == ingest_host,
        updated_at=heartbeat.updated_at if heartbeat else None,
        age_seconds=int(time.time() - health.seen_at) if health.seen_at else None,
        longest_silence_seconds=health.longest_silence,
        version=heartbeat.version if heartbeat else None,
        backlog_files=sum(provider.backlog_files for provider in providers),
        backlog_bytes=sum(provider.backlog_bytes for provider in providers),
        problems=heartbeat.problems if heartbeat else {},
    )


def host_health(config: Config) -> list[HostHealth]:
    """Every host of the clone and every expected one, by name. Empty if the archive is off."""
    if not config.archive.remote:
        return []
    clone = config.archive.path
    expected, _ = parse_expected(read_expected(clone))
    seen = {path.stem for path in (clone / HEALTH).glob("*.json")}
    hosts = []
    for host in sorted(filter(HOST_NAME.fullmatch, {*seen, *expected})):
        heartbeat = archived_heartbeat(clone, host)
        silence = expected.get(host, DEFAULT_SILENCE_SECONDS)
        hosts.append(HostHealth(host, heartbeat, host in expected, silence, time_of(heartbeat)))
    return hosts


def archived_heartbeat(clone: Path, host: str) -> Heartbeat | None:
    """One host's unreadable heartbeat must not hide the others, so it counts as none."""
    with suppress(OSError, NewerFormatError):
        return read_heartbeat(clone / heartbeat_path(host))
    return None


def is_ingest_host(config: Config) -> bool:
    """As of the last sync. The config's word alone does not count, since the role can be taken."""
    if not config.archive.ingest:
        return False
    own = archived_heartbeat(config.archive.path, config.host or "")
    return own is None or own.ingest


def time_of(heartbeat: Heartbeat | None) -> float:
    return time_or_zero(heartbeat.updated_at) if heartbeat else 0


def heartbeat_path(host: str) -> str:
    return f"{HEALTH}/{host}.json"


def read_expected(clone: Path) -> str:
    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return (clone / EXPECTED_HOSTS).read_text("utf-8-sig", "replace")
    return EXPECTED_HOSTS_HEADER


def parse_expected(text: str) -> tuple[dict[str, float], list[str]]:
    """The longest silence of each host, and what is wrong with any line.

    A host whose limit is misspelt is still expected: a typing error must not silence an alarm.
    """
    hosts, problems = {}, []
    for number, line in enumerate(text.splitlines(), 1):
        alias, *limit = _words(line) or [""]
        try:
            if HOST_NAME.fullmatch(alias):
                hosts[alias] = DEFAULT_SILENCE_SECONDS
                hosts[alias] = parse_duration(" ".join(limit)) if limit else hosts[alias]
            elif alias:
                raise ValueError(f"{alias[:80]!r} is not an alias")
        except ValueError as error:
            problems.append(f"{EXPECTED_HOSTS}, line {number}: {error}")
    return hosts, problems


def with_host(text: str, alias: str, longest_silence: str | None = None) -> str:
    """The list with this host in it. A limit that it has stays, unless a new one is given."""
    if longest_silence is None and alias in parse_expected(text)[0]:
        return text
    return without_host(text, alias) + f"{alias} {longest_silence or ''}".rstrip() + "\n"


def with_renamed_host(text: str, old: str, new: str) -> str:
    """The new alias inherits the old one's limit."""
    limits = [" ".join(words[1:]) for words in map(_words, text.splitlines()) if words[:1] == [old]]
    return with_host(without_host(text, old), new, (limits and limits[-1]) or None)


def without_host(text: str, alias: str) -> str:
    return "".join(f"{line}\n" for line in text.splitlines() if _words(line)[:1] != [alias])


def _words(line: str) -> list[str]:
    return line.partition("#")[0].split()
