"""One session of one store, row by row: copies left out, calls keyed and joined to results.

Nothing that Hermes stores identifies a call. Its key is its signature and the number of calls with
that signature before it, with the session's id unless the call's own id is random. Messages are
counted in the same way. Every store, and every way of slicing one, thus gives the same keys.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.details import Details
from agentlogd_exporters.events import Kind, Message, ToolCall
from agentlogd_exporters.hermes.calls import (
    FORMER_NAMES,
    KNOWN_TOOLS,
    answers_in,
    describe,
    give_arguments,
    give_result,
    leading_object,
    outcome_of,
)
from agentlogd_exporters.hermes.rows import (
    MACHINE_PREFIXES,
    Row,
    StoredCall,
    calls_of,
    content_of,
    is_summary,
    mark_of,
    seconds,
    words_of,
)
from agentlogd_exporters.hermes.store import Session, Store
from agentlogd_exporters.tables import digest
from agentlogd_exporters.values import text, timestamp

# Rows that Hermes inserts together are a microsecond apart.
BATCH_STEP_SECONDS = 5e-6
# A fork's copies are committed one by one, but faster than anyone types.
PAUSE_SECONDS = 1.0
SILENT_ROLES = ("session_meta", "system", "developer")
# The bound on a checkpoint. Each entry takes about ten bytes.
MAX_REMEMBERED = 4096


def in_one_batch(first: float | None, second: float | None) -> bool:
    return first is not None and second is not None and abs(second - first) < BATCH_STEP_SECONDS


def is_fresh_prompt(row: Row, previous_time: float | None, started_at: float) -> bool:
    """Whether the user typed this after a pause. Copies may keep times from before the start."""
    time = seconds(row.timestamp)
    if row.role != "user" or time is None or previous_time is None:
        return False
    return time - max(previous_time, started_at) > PAUSE_SECONDS and not is_summary(row)


# A child's opening rows are copies for as long as they follow the parent's, gaps allowed. These
# are the marks that are still ahead in each store of the parent that has matched so far.
Inheritance = Sequence[Iterator[int | None]]


class OpenCall(Struct, array_like=True, gc=False):
    id: str = ""
    key: str | None = None  # None if its result is of no interest.
    tool: str = ""  # The tool's name, where that decides how the result is read.
    copied: bool = False


class Memory(Struct, array_like=True):
    """What the rows so far mean for those to come. It holds digests and ids, and no text."""

    counts: dict[int, int] = {}
    open_calls: list[OpenCall] = []
    # Once another message has come between, only the id can tell that a result is theirs.
    by_position: bool = True
    last_time: float | None = None
    latest_time: float = 0

    @property
    def size(self) -> int:
        return len(self.counts) + 8 * len(self.open_calls)


def scope_of(call_key: str) -> str:
    """The call's own id if that is random, or else its session's."""
    return call_key.rsplit(":", 2)[0]


class Transcript:
    def __init__(
        self,
        session: Session,
        kinds: Kind,
        inheritance: Inheritance = (),
        memory: Memory | None = None,
        store: Store | None = None,
    ) -> None:
        self.memory = memory or Memory()
        self.session = session
        # What stands in for the time of a row that has none.
        self.default_ts = ""
        self.details: Details | None = None
        # Whether an id is not random or has come up twice, and whether a result has found no call.
        self.reuses_ids = False
        self.has_stray_result = False
        # Whether a row may be a copy of one that is known only from the memory.
        self.is_in_doubt = False
        self._wants_calls = Kind.CALLS in kinds
        self._wants_messages = Kind.MESSAGES in kinds
        self._inheritance = inheritance
        self._in_database = store is not None
        self._has_call_times = store is not None and store.has_call_times
        self._times: set[tuple[int, float]] = set()
        self._first_batch: dict[int, int] = {}  # By mark.
        self._remembered = frozenset(self.memory.counts)
        self._call_ids: set[str] = set()
        self._batch = 0  # It rises with each row that is not in a batch with the last.
        self._pending: dict[str, ToolCall] = {}

    def memory_to_keep(self) -> Memory | None:
        """None if going on later takes the earlier rows themselves."""
        fits = self.memory.size <= MAX_REMEMBERED
        return self.memory if fits and not self._inheritance else None

    def add(self, row: Row, reading: Reading | None, next_time: float | None = None) -> None:
        """Take in the next row. With no `reading`, it is one that was reported before."""
        memory, time = self.memory, seconds(row.timestamp)
        follows = in_one_batch(memory.last_time, time)
        self._batch += not follows
        if row.role == "tool":
            self._add_result(row, reading)
            if self._wants_messages and reading and not self._inheritance:
                self._add_words_in_result(row, reading, time)
        elif row.role in ("user", "assistant"):
            self._add_message(row, reading, time, follows or in_one_batch(time, next_time))
        elif reading and not text(row.role):
            reading.skip("malformed")
        elif reading and row.role not in SILENT_ROLES:
            reading.skip("unknown_type", row.role)
        memory.last_time = time
        memory.latest_time = max(memory.latest_time, time or 0)

    def _add_message(
        self, row: Row, reading: Reading | None, time: float | None, in_batch: bool
    ) -> None:
        calls = calls_of(row)
        self.memory.by_position = bool(calls)
        if not (calls or self._wants_messages or self._inheritance):
            return
        copied = self._is_copy(row, calls, time, in_batch)
        # Only compaction inserts rows like this.
        suspect = in_batch or (time is not None and time <= self.memory.latest_time)
        own_ts = timestamp(row.timestamp) if reading else None
        ts = own_ts or self.default_ts
        origin = self.session.origin_at(time)
        if self._wants_messages:
            words = words_of(row)
            typed = typed_in_prompt(row) if row.role == "user" else words
            key = self._message_key(digest(row.role, words), copied, suspect) if words else None
            if typed != words:
                if key and reading and not copied:
                    reading.retracted_messages.append(key)
                key = self._key_of_typed_part(typed, time, in_batch, suspect) if typed else None
            if key and reading and not copied:
                reading.events.append(Message(key, origin, ts, row.role, typed))
        if not (calls and self._wants_calls):
            return
        self.memory.open_calls = [self._open(call, copied, suspect) for call in calls]
        self._pending.clear()
        if reading is None:
            return
        for call, opened in zip(calls, self.memory.open_calls, strict=True):
            if call is None:
                reading.skip("malformed")
            elif opened.key:
                event = self._pending[opened.key] = describe(call, opened.key, origin, ts)
                event.ts_approximate = not (own_ts and self._has_call_times)
                event.copied = opened.copied
                reading.events.append(event)
                if self.details:
                    give_arguments(self.details, event, call)

    def _message_key(self, signature: int, copied: bool, suspect: bool) -> str:
        earlier = self._count(signature, copied, suspect)
        return f"{self.session.origin.session_id}:{signature:x}:{earlier}"

    def _key_of_typed_part(
        self, typed: str, time: float | None, in_batch: bool, suspect: bool
    ) -> str | None:
        """None for a copy. The row may have no mark, so that `_is_copy` has passed over it."""
        signature = digest("part", typed)
        copied = self._is_compacted(signature, time, in_batch) or bool(self._inheritance)
        key = self._message_key(signature, copied, suspect)
        return None if copied else key

    def _add_words_in_result(self, row: Row, reading: Reading, time: float | None) -> None:
        """Earlier results are not read again, so these go by the call's id and not by a count."""
        for words in typed_in_result(row):
            origin, ts = self.session.origin_at(time), timestamp(row.timestamp) or self.default_ts
            key = f"{origin.session_id}:{digest('result', text(row.tool_call_id), words):x}"
            reading.events.append(Message(key, origin, ts, "user", words))

    def _is_copy(
        self, row: Row, calls: list[StoredCall | None], time: float | None, in_batch: bool
    ) -> bool:
        # Only the database has a time for each row.
        previous_time = self.memory.last_time if self._in_database else None
        if self._inheritance and is_fresh_prompt(row, previous_time, self.session.started_at):
            self._inheritance = ()
        if (mark := mark_of(row, calls)) is None:
            return False
        if self._inheritance:
            self._inheritance = [ahead for ahead in self._inheritance if mark in ahead]
        return self._is_compacted(mark, time, in_batch) or bool(self._inheritance)

    def _is_compacted(self, mark: int, time: float | None, in_batch: bool) -> bool:
        """Within a session, a copy has its original's time, or lies in a later batch."""
        if not (self._in_database and time):
            return False
        same_time = (mark, time) in self._times
        self._times.add((mark, time))
        first_batch = self._first_batch.setdefault(mark, self._batch)
        return same_time or (in_batch and first_batch != self._batch)

    def _open(self, call: StoredCall | None, copied: bool, suspect: bool) -> OpenCall:
        if call is None:
            return OpenCall()
        is_random = call.has_random_id
        earlier = self._count(call.signature, copied, suspect)
        if copied and not is_random:
            return OpenCall(call.id)  # Its key would not be that of its original.
        if not copied:
            self.reuses_ids |= not is_random or call.id in self._call_ids
            self._call_ids.add(call.id)
        # Across all sessions a digest of 64 bits would be too little, so the id goes with it.
        scope = call.id if is_random else self.session.origin.session_id
        key = f"{scope}:{call.signature:x}:{earlier}"
        tool = FORMER_NAMES.get(call.name, call.name)
        return OpenCall(call.id, key, tool if tool in KNOWN_TOOLS else "", copied or call.was_cut)

    def _count(self, signature: int, copied: bool, suspect: bool) -> int:
        """How many came before. A copy stands for the first, and is noted without counting."""
        earlier = self.memory.counts.get(signature, 0)
        self.memory.counts[signature] = earlier + (not copied)
        self.is_in_doubt |= suspect and signature in self._remembered
        return 0 if copied else earlier

    def _add_result(self, row: Row, reading: Reading | None) -> None:
        """Ids repeat, or are empty, so a result is looked for only in the latest response."""
        open_calls = self.memory.open_calls
        ids = [call.id for call in open_calls]
        if row.tool_call_id in ids:
            call = open_calls.pop(ids.index(row.tool_call_id))
        elif open_calls and self.memory.by_position:
            call = open_calls.pop(0)
        else:
            self.has_stray_result |= reading is not None
            return
        if not (reading and call.key):
            return
        if (outcome := outcome_of(call.key, call.tool, content_of(row))) is None:
            return
        if self.details:
            give_result(self.details, call.key, content_of(row))
        if self._has_call_times and not call.copied:
            outcome.ended_at = timestamp(row.timestamp)
        if event := self._pending.pop(call.key, None):
            event.complete(outcome)
        else:
            outcome.copied = call.copied
            reading.events.append(outcome)


# What the user typed, where Hermes has put it inside text of its own.

# Hermes sends these in the user's name. They cannot join MACHINE_PREFIXES: see `words_of`.
NUDGE_PREFIXES = (
    "[Continuing toward ",
    "[Session was just handed off",
    "[IMPORTANT: Watch patterns disabled",
    "You've reached the maximum number of tool-calling iterations",
    "You just executed tool calls but returned an empty response",
)
SKILL_PREFIX = "[IMPORTANT: The user has invoked"
SKILL_ARGUMENTS = (
    "\nThe user has provided the following instruction alongside the skill invocation: "
)
BUNDLE_ARGUMENTS = "\nUser instruction: "
STEERING_START = "\n\n[OUT-OF-BAND USER MESSAGE"
STEERING_END = "\n[/OUT-OF-BAND USER MESSAGE]"
OLD_STEERING_START = "\n\nUser guidance: "

_PREAMBLES = re.compile(
    r"\A(?:\[System note: [^\]]*+\]\s*+"
    r"|\[(?:Note: model was just switched|IMPORTANT: You are running as a scheduled cron job)"
    r".*\](?:\s++|\Z))++"
)
_DENIAL = re.compile(
    r'BLOCKED: [\w ]+ denied by user\. Reason given by the user: "(.*)"\.(?: The user |\Z)', re.S
)


def typed_in_prompt(row: Row) -> str:
    """A `user` row without what Hermes added. Of a slash command, that leaves the arguments."""
    content = _PREAMBLES.sub("", content_of(row).strip())
    if not content.startswith(SKILL_PREFIX):
        return "" if content.startswith(MACHINE_PREFIXES + NUDGE_PREFIXES) else content
    if " skill bundle," in content.partition("\n")[0]:
        heading = content.partition("\n\n[Loaded as part of")[0]
        return heading.partition(BUNDLE_ARGUMENTS)[2].strip()
    # The arguments follow the skill's text, which may hold the same sentence.
    _, found, arguments = content.rpartition(SKILL_ARGUMENTS)
    return arguments.partition("\n\n[Runtime note:")[0].strip() if found else ""


def typed_in_result(row: Row) -> list[str]:
    """Answers to a question, the reason for a denial, and what `/steer` appended."""
    content = content_of(row)
    found = []
    if content.startswith(('{"question"', '{"responses"')):
        found += answers_in(leading_object(content) or {})
    elif content.startswith("{") and "Reason given by the user" in content:
        result = leading_object(content) or {}
        if not result.get("output") and (denial := _DENIAL.match(text(result.get("error")) or "")):
            found.append(denial[1])
    # Inside the JSON a line break is escaped, so no output can pass for either of these.
    if content.endswith(STEERING_END) and STEERING_START in content:
        steering = content.rpartition(STEERING_START)[2].removesuffix(STEERING_END)
        found.append(steering.partition("\n")[2])
    elif content.startswith("{"):
        found.append(content.partition(OLD_STEERING_START)[2])
    return [words for words in map(str.strip, found) if words]
