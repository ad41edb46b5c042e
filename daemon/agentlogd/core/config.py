"""The optional config file. `config/config.example.toml` describes every key."""

import glob
import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from agentlogd.core import paths
from agentlogd.core.config_layers import load_layers
from agentlogd.core.projects import as_posix
from agentlogd.core.toml_checking import Allowed, TableOf
from agentlogd.core.units import DURATION_HINT, SIZE_HINT, parse_duration, parse_size
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.agent import Agent

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0
LONGEST_INTERVAL = 36_500 * DAY
SMALLEST_CHUNK_BYTES = 4000
HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
HOST_HINT = "up to 63 letters, digits, dots, dashes and underscores"
SQL_NAME_HINT = "up to 63 letters, digits, dashes and underscores"
URL_HINT = "an http:// or https:// address with no user, password or query: see headers_file"
LISTEN_HOST = re.compile(r"[\w.:%\[\]-]+", re.ASCII)
LISTEN_HINT = 'HOST:PORT, such as "127.0.0.1:19477", or "off"'


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_listen(text: str) -> Address | None:
    if text == "off":
        return None
    host, _, port = text.rpartition(":")
    if not (LISTEN_HOST.fullmatch(host) and port.isdecimal() and int(port) < 1 << 16):
        raise ValueError(f"{text!r} is not {LISTEN_HINT}")
    return Address(host.strip("[]"), int(port))


def parse_host(text: str) -> str:
    if not HOST_NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not {HOST_HINT}")
    return text


def _parse_path(text: str) -> Path:
    # A relative path would mean one thing in a shell and another under a service manager.
    if not os.path.isabs(os.path.expanduser(text)) or "\0" in text:
        raise ValueError(text)
    return paths.absolute(text)


def _parse_glob(text: str) -> str:
    return text if text.startswith("*") else str(_parse_path(as_posix(text)))


def _parse_pattern(text: str) -> str:
    try:
        if re.compile(text).fullmatch(""):
            raise ValueError(text)
    except (re.error, OverflowError, RecursionError):
        raise ValueError(text) from None
    return text


def _positive(number: float) -> float:
    if number <= 0:
        raise ValueError(number)
    return number


def _parse_dollars(number: float) -> float:
    if not 0 <= number < 1e9:
        raise ValueError(number)
    return number


def _parse_interval(text: str) -> float:
    """Timers overflow on what is written to mean "never", so that becomes a century."""
    return min(_positive(parse_duration(text)), LONGEST_INTERVAL)


def _parse_chunk_size(size: str | int) -> int:
    if (parsed := parse_size(str(size))) < SMALLEST_CHUNK_BYTES:
        raise ValueError(size)
    return parsed


def _parse_command(command: str | list[str]) -> list[str]:
    if not command:
        raise ValueError(command)
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command


def parse_url(text: str) -> str:
    """Whatever could be a credential is refused: the address is stored and shown."""
    parts = urlsplit(text)
    is_plain = re.fullmatch(r"[!-~]+", text) and not re.search("[@?#]", text)
    if not (is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("not a plain address")
    return text


def parse_sql_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,62}", text, re.ASCII):
        raise ValueError(f"{text!r} is not {SQL_NAME_HINT}")
    return text


def _one_of(*words: str) -> Allowed:
    # `index` raises ValueError for any other word.
    return Allowed(" or ".join(f'"{w}"' for w in words), str, lambda w: words[words.index(w)])


def _list_of(words: str, parse: Callable[[str], object]) -> Allowed:
    return Allowed(f"a list of {words}", list[str], lambda texts: [*map(parse, texts)])


_PATH = Allowed("a path that starts with / or ~", str, _parse_path)
_HEADERS_FILE = replace(_PATH, may_be_secret=True)
_PATHS = _list_of("paths that start with / or ~", _parse_path)
_GLOBS = _list_of("folders or glob patterns that start with /, ~ or *", _parse_glob)
_PATTERNS = _list_of("valid regular expressions, none of which matches empty text", _parse_pattern)
_DOLLARS = Allowed("a number of dollars, such as 2 or 0.5", float, _parse_dollars)
_CHUNK_SIZE = Allowed("a size of 4kB or more", str | int, _parse_chunk_size)
_INTERVAL = Allowed("a duration above 0, such as 30s or 5m", str, _parse_interval)
_COMMAND = Allowed("a shell command, or a list of its words", str | list[str], _parse_command)

Duration = Annotated[float, Allowed(DURATION_HINT, str | int, lambda x: parse_duration(str(x)))]
Interval = Annotated[float, _INTERVAL]
Size = Annotated[int, Allowed(SIZE_HINT, str | int, lambda x: parse_size(str(x)))]
Count = Annotated[int, Allowed("a whole number above 0", int, _positive)]


class ProviderConfig(Struct, frozen=True):
    enabled: bool = True
    roots: Annotated[list[Path] | None, _PATHS] = None
    ignore_types: list[str] = []


class IndexConfig(Struct, frozen=True):
    enabled: bool = True
    interval: Interval = 30.0


class RepoConfig(Struct, frozen=True):
    path: Annotated[Path, _PATH]
    rules: Annotated[Path | None, _PATH] = None
    interval: Interval = DAY
    out: Annotated[Path | None, _PATH] = None


class ArchiveConfig(Struct, frozen=True):
    remote: str = ""
    path: Annotated[Path, _PATH] = field(default_factory=lambda: paths.data_folder() / "archive")
    sparse: bool = False
    ingest: bool = False
    interval: Interval = HOUR
    redact: bool = True
    max_source_size: Size = 500 * 10**6
    min_free_disk: Size = 2 * 10**9
    after_sync: Annotated[list[str] | None, _COMMAND] = None


class WikiConfig(Struct, frozen=True):
    interval: Interval = DAY


class SummarizerConfig(Struct, frozen=True):
    preset: Annotated[str | None, Allowed('"claude"', Literal["claude"], str)] = None
    command: Annotated[list[str] | None, _COMMAND] = None
    timeout: Interval = 5 * MINUTE
    quiet_after: Duration = 6 * HOUR
    daily_limit: Count = 20
    chunk_size: Annotated[int, _CHUNK_SIZE] = 200_000


class DoctorConfig(Struct, frozen=True):
    enabled: bool = True
    interval: Interval = DAY
    paths: Annotated[list[Path], _PATHS] = []
    since: Interval = 7 * DAY


class DestinationConfig(Struct, frozen=True):
    kind: Annotated[str, _one_of("clickhouse", "otlp")]
    url: Annotated[str | None, Allowed(URL_HINT, str, parse_url, may_be_secret=True)] = None
    database: Annotated[str, Allowed(SQL_NAME_HINT, str, parse_sql_name)] = "agentlogd"
    headers_file: Annotated[Path | None, _HEADERS_FILE] = None
    ca_file: Annotated[Path | None, _PATH] = None
    detail: Annotated[str, _one_of("metadata", "full")] = "metadata"
    enabled: bool = True
    interval: Interval = 5.0
    timeout: Annotated[float | None, _INTERVAL] = None
    longest_silence: Interval = 26 * HOUR


class PriceConfig(Struct, frozen=True):
    """Dollars for a million tokens."""

    input: Annotated[float, _DOLLARS]
    output: Annotated[float, _DOLLARS]
    cache_read: Annotated[float | None, _DOLLARS] = None
    cache_write: Annotated[float | None, _DOLLARS] = None
    cache_write_1h: Annotated[float | None, _DOLLARS] = None


class Config(Struct, frozen=True):
    host: Annotated[str | None, Allowed(HOST_HINT, str, parse_host)] = None
    output: Annotated[Path, _PATH] = field(default_factory=lambda: paths.data_folder() / "logs")
    listen: Annotated[Address | None, Allowed(LISTEN_HINT, str, parse_listen)] = Address(
        "127.0.0.1", 19477
    )
    watch: bool = True
    poll_interval: Interval = 0.5
    sweep_interval: Interval = MINUTE
    settle_after: Duration = DAY
    stuck_after: Interval = 2 * MINUTE
    exclude_projects: Annotated[list[str], _GLOBS] = []
    redact_patterns: Annotated[list[str], _PATTERNS] = []
    providers: Annotated[dict[str, ProviderConfig], TableOf(PROVIDERS)] = {}
    index: IndexConfig = IndexConfig()
    repos: list[RepoConfig] = []
    archive: ArchiveConfig = field(default_factory=ArchiveConfig)
    wiki: WikiConfig = WikiConfig()
    summarizer: SummarizerConfig = SummarizerConfig()
    doctor: DoctorConfig = field(default_factory=DoctorConfig)
    user: str = ""
    labels: Annotated[dict[str, str], TableOf()] = {}
    ship: Annotated[dict[str, DestinationConfig], TableOf()] = {}
    prices: Annotated[dict[str, PriceConfig], TableOf()] = {}
    daily_budget_usd: Annotated[float | None, _DOLLARS] = None

    def destinations(self) -> dict[str, DestinationConfig]:
        return {name: settings for name, settings in self.ship.items() if settings.enabled}

    def provider(self, name: str) -> ProviderConfig:
        return self.providers.get(name) or ProviderConfig()

    def enabled_providers(self) -> list[str]:
        return [name for name in PROVIDERS if self.provider(name).enabled]

    def schedules(self, task: str) -> bool:
        """Whether the daemon runs this task."""
        from agentlogd.core.tasks import TASKS  # Which imports this module.

        return task in TASKS and TASKS[task].is_on(self)

    def roots(self, agent: Agent) -> list[Path]:
        """Where to look for an agent. Its own variables add to the default or configured roots."""
        configured = self.provider(agent.name).roots
        if configured is None:
            usual, *others = agent.default_roots
            roots = [Path.home() / usual]
            roots += [root for other in others for root in _folders_like(Path.home(), other)]
        else:
            roots = [root for entry in configured for root in expand_root(entry)]
        distinct: dict[str, Path] = {}
        for root in map(paths.absolute, [*roots, *agent.override_roots(os.environ)]):
            distinct.setdefault(os.path.realpath(root), root)
        return list(distinct.values())


def expand_root(entry: Path) -> list[Path]:
    """The folders that a configured root stands for. One that matches none stands for itself."""
    if os.path.exists(entry):
        return [entry]
    return _folders_like(Path(entry.anchor), str(entry.relative_to(entry.anchor))) or [entry]


def _folders_like(base: Path, pattern: str) -> list[Path]:
    names = glob.glob(f"{pattern}/", root_dir=base, include_hidden=True)
    return [base / name for name in sorted(names)]


def load_config(path: Path | None = None) -> Config:
    """The system's file, `path` or else the user's, and the variables. Raises UsageError."""
    usual = [paths.system_config_file(), *([] if path else [paths.config_file()])]
    return load_layers([*filter(_is_there, usual), *([path] if path else [])], Config)


def _is_there(file: Path) -> bool:
    """One that cannot be looked at may hold exclusions, so it counts as there."""
    try:
        return file.exists()
    except OSError:
        return True


@dataclass(frozen=True)
class Overrides:
    """`--config` and `--output`, as given to this run or to the service."""

    config_file: Path | None = None
    output: Path | None = None

    @classmethod
    def in_command(cls, command: Sequence[str]) -> "Overrides":
        """A service starts in the home, so that is where a relative path begins."""
        words = (word.split("=", 1) if word.startswith("--") else [word] for word in command)
        values = dict(pairwise(chain.from_iterable(words)))

        def path(option: str) -> Path | None:
            return Path.home() / os.path.expanduser(values[option]) if option in values else None

        return cls(path("--config"), path("--output"))

    @property
    def file(self) -> Path:
        return self.config_file or paths.config_file()

    @property
    def words(self) -> list[str]:
        given = (("--config", self.config_file), ("--output", self.output))
        return [word for option, path in given if path for word in (option, str(path))]

    @property
    def install_command(self) -> str:
        return shlex.join(["agentlogd", "service", "install", *self.words])

    def apply(self, config: Config) -> Config:
        return replace(config, output=self.output or config.output)

    def load(self) -> Config:
        """Raises UsageError."""
        return self.apply(load_config(self.config_file))
