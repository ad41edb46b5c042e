"""The tokens of replies. Each line of a reply repeats them, under the reply's message id.

Some relays give every reply the same id. Such a reply is told by its first line instead.
"""

from msgspec import Struct
from msgspec.structs import replace

from agentlogd_exporters.claude.records import (
    ITERATIONS,
    NULL,
    CacheWrites,
    OutputDetails,
    Record,
    Tokens,
    line_key,
)
from agentlogd_exporters.decoding import decode
from agentlogd_exporters.events import Origin, Usage
from agentlogd_exporters.values import count, dollars, text

# A shorter id has too little room for chance to be trusted as unique.
MIN_RANDOM_ID_LENGTH = 16
# Steps of a reply whose tokens are not in the reply's own counts.
SEPARATE_ITERATIONS = ("advisor_message", "compaction")
STANDARD_TIERS = (None, "", "standard")


class UsageTracker(Struct, array_like=True):
    """The latest reply."""

    message_id: str = ""
    first_line: str = ""
    request_id: str | None = None
    given: Usage | None = None
    # What the user's side has written since its last line.
    saw_result: bool = False
    saw_prompt: bool = False

    def take(
        self, record: Record, body_id: object, tokens: Tokens, origin: Origin, ts: str, copied: bool
    ) -> list[Usage]:
        events: list[Usage] = []
        line = line_key(record, origin.session_id, ts)
        message_id = text(body_id) or line
        usage = _usage(message_id, tokens, origin, ts, copied)
        if not (usage.input or usage.output or usage.cache_read or usage.cache_write):
            return events
        if record.cost_usd:
            usage.reported_cost_usd = dollars(record.cost_usd)
        request_id, last = text(record.request_id), self.given
        if last is None or message_id != self.message_id:
            self.message_id, self.first_line, last = message_id, line, None
            is_short = len(message_id) < MIN_RANDOM_ID_LENGTH
            if is_short and message_id != line and not message_id.startswith("msg_"):
                self._key_by_line(usage)
        elif self._is_another_reply(last, usage, request_id):
            if not last.former_key:  # It went under the bare id, which other sessions share.
                events.append(self._key_by_line(replace(last)))
            self.first_line, last = line, None
            self._key_by_line(usage)
        elif last.former_key:
            self._key_by_line(usage)
        self.request_id, self.saw_result, self.saw_prompt = request_id, False, False
        if last is None or replace(usage, origin=last.origin, ts=last.ts) != last:
            self.given = usage
            events.append(usage)
        if tokens.iterations is not NULL:
            events += _separate_iterations(usage, tokens)
        return events

    def _key_by_line(self, usage: Usage) -> Usage:
        usage.key, usage.former_key = f"{self.message_id}@{self.first_line}", self.message_id
        return usage

    def _is_another_reply(self, last: Usage, usage: Usage, request_id: str | None) -> bool:
        """Results may stand between the lines of one reply, whose counts may start as a guess."""
        if not (self.saw_result or self.saw_prompt):
            return False
        is_other_request = bool(request_id and self.request_id and request_id != self.request_id)
        is_certain = self.saw_prompt or is_other_request
        has_other_input = _input_of(usage) != _input_of(last)
        if last.former_key:
            return is_certain or has_other_input
        # The id looks like one reply's, so it takes two signs.
        return has_other_input and (is_certain or (last.output > 1 and not request_id))


def _input_of(usage: Usage) -> tuple[int, int, int]:
    return usage.input, usage.cache_read, usage.cache_write


def _usage(key: str, tokens: Tokens, origin: Origin, ts: str, copied: bool) -> Usage:
    details, writes = tokens.output_tokens_details, tokens.cache_creation
    usage = Usage(
        key,
        origin,
        ts,
        count(tokens.input_tokens),
        count(tokens.cache_read_input_tokens),
        count(tokens.cache_creation_input_tokens),
        count(tokens.output_tokens),
        count(details.thinking_tokens) if type(details) is OutputDetails else 0,
        True,
        copied,
        count(writes.ephemeral_1h_input_tokens) if type(writes) is CacheWrites else 0,
    )
    if tokens.speed not in STANDARD_TIERS:
        usage.tier = text(tokens.speed)
    elif tokens.service_tier not in STANDARD_TIERS:
        usage.tier = text(tokens.service_tier)
    return usage


def _separate_iterations(reply: Usage, tokens: Tokens) -> list[Usage]:
    found: list[Usage] = []
    steps = decode(ITERATIONS, tokens.iterations)
    for step in steps if type(steps) is list else ():
        if type(step) is Tokens and step.type in SEPARATE_ITERATIONS:
            origin = replace(reply.origin, model=text(step.model) or reply.origin.model)
            key = f"{reply.key}/iteration/{len(found)}"
            found.append(_usage(key, step, origin, reply.ts, reply.copied))
    return found
