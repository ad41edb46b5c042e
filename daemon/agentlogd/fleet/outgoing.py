"""What may leave this machine: which records, and which of their keys."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from agentlogd.core.config import Config
from agentlogd.fleet.log_facts import LogFacts
from agentlogd.history import Prices, prompt_size
from agentlogd.log.record import TOKEN_KINDS, CallRecord, RawRecord, Record, UsageRecord, to_raw
from agentlogd.privacy.excluded_sessions import ExcludedSessions, session_key
from agentlogd.privacy.forgotten import SECRET_MARKER
from agentlogd.privacy.learning import learn_exclusions
from agentlogd.privacy.verdict import KEYS_WITHOUT_TEXT, load_privacy
from agentlogd.sources.listing import list_sources
from agentlogd.sources.process_pool import ProcessPool
from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Agent

# A key that is not listed here never leaves.
METADATA_KEYS = frozenset(
    {"id", "ts", "provider", "host", "session_id", "model", "project", "repo", "branch"}
    | {"tool", "native_tool", "tool_call_id", "parent_call_id", "parent_session_id", "subagent"}
    | {"tool_status", "reason", "unclear", "background", "exit_code", "duration_ms", "ended_at"}
    | {"ts_approximate", "skill_name", "mcp_server", "lines_added", "lines_removed", "todo_count"}
    | {*TOKEN_KINDS, "cache_write_1h", "tier", "reported_cost_usd", "series"}
)
FULL_KEYS = METADATA_KEYS | {
    *("cmd", "cmd_truncated", "cwd", "workdir", "file", "files"),
    *("query", "search_root", "subject", "error"),
}
MAX_REMEMBERED_CHARACTERS = 200
MAX_REMEMBERED_TEXTS = 4096

_KEYS_WITH_TEXT = {
    field.name
    for kind in (CallRecord, UsageRecord)
    for field in msgspec.structs.fields(kind)
    if field.type in (str, str | None) and field.name not in KEYS_WITHOUT_TEXT
}


class Gate:
    """Judges by the rules as they are now, whatever they were when a record was logged."""

    def __init__(self, config: Config, facts: LogFacts, *, dry_run: bool) -> None:
        self._config = config
        self._facts = facts
        self._dry_run = dry_run
        self._load_rules()

    def _load_rules(self) -> None:
        self._privacy = load_privacy(self._config)
        self._learnt: set[str] = set()
        self._seen: set[int] = set()
        self._known = ExcludedSessions()
        self._clean = _CleanTexts(self._privacy.redact)
        rules = [
            self._config.exclude_projects,
            self._config.redact_patterns,
            self._privacy.forgotten,
        ]
        self._rules = sha256(msgspec.json.encode(rules, order="deterministic")).hexdigest()

    @property
    def exclusions(self) -> str:
        """Changes when a record that was left out may have become free to go."""
        reasons = (self._config.exclude_projects, sorted(self._privacy.sessions.waiting))
        return sha256(repr(reasons).encode()).hexdigest()

    def prepare(self, providers: Iterable[str]) -> None:
        """Call after reading records, and before judging them."""
        if load_privacy(self._config).forgotten != self._privacy.forgotten:
            self._load_rules()
        privacy = self._privacy
        self._facts.learn_sessions(privacy, self._rules)
        self._remote = cache(self._facts.remote)
        self._is_placed = cache(self._find_place)
        if not privacy.excludes_projects:
            return
        for agent in map(load_agent, {*providers} - self._learnt):
            self._learn_from_sources(agent)
        privacy.sessions = replace(
            self._known, out_since=self._facts.out_since(self._known.out_since)
        )

    def _learn_from_sources(self, agent: Agent) -> None:
        """They are read only if an exclusion is new: the export learns before it logs anything."""
        with closing(ProcessPool()) as pool:
            learn_exclusions(
                self._privacy,
                agent,
                lambda: list_sources(agent, self._config.roots(agent)).sources,
                pool,
                only=(),
                dry_run=self._dry_run,
                seen=self._seen,
            )
        known, learnt = self._known, self._privacy.sessions
        if self._dry_run:  # Which keeps nothing of what it has learnt.
            self._learnt.add(agent.name)
            learnt.out_since |= known.out_since
            learnt.waiting |= known.waiting
        self._known = learnt

    def allows(self, record: Record) -> bool:
        privacy = self._privacy
        if record.ts <= privacy.forgotten_until:
            return False
        if not (privacy.excludes_projects or privacy.forgotten.sessions):
            return True
        if privacy.excludes(origin := record.origin, record.ts):
            return False
        if not privacy.excludes_projects:
            return True
        return not privacy.must_wait(origin) and self._is_placed(record.session_id)

    def _find_place(self, session_id: str) -> bool:
        """A session of which neither the log nor a source tells may be an excluded one."""
        return self._facts.is_placed(session_id) or session_key(session_id) in self._seen

    def held_forgotten_secret(self, record: Record) -> bool:
        return bool(self._privacy.forgotten.secrets) and SECRET_MARKER.decode() in repr(record)

    def keys_of(self, record: Record, detail: str) -> RawRecord:
        """Redacted, and with the repository's `remote`."""
        raw, clean = to_raw(record), self._clean
        for key in raw.keys() - (FULL_KEYS if detail == "full" else METADATA_KEYS):
            del raw[key]
        for key in raw.keys() & _KEYS_WITH_TEXT:
            raw[key] = clean[raw[key]]
        if "files" in raw:
            raw["files"] = [clean[path] for path in raw["files"]]
        if remote := self._remote(record.session_id, record.repo):
            raw["remote"] = remote
        return raw


class _CleanTexts(dict[str, str]):
    """Gives each text redacted. The same few names come with every record, and are remembered."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact

    def __missing__(self, text: str) -> str:
        clean = self._redact(text.encode(errors="replace").decode())
        if len(self) > MAX_REMEMBERED_TEXTS:
            self.clear()
        if len(text) <= MAX_REMEMBERED_CHARACTERS:
            self[text] = clean
        return clean


def price_series(prices: Prices, parts: list[UsageRecord]) -> list[float | None]:
    """The whole request decides whether the price for a long context applies."""
    prompt_tokens = sum(prompt_size(part, part.provider) for part in parts)
    return [prices.cost(part, prompt_tokens) for part in parts]
