"""What is known of a session apart from its messages: origin, title, models and token totals."""

import re
from dataclasses import dataclass, field
from operator import add
from typing import NamedTuple

from msgspec.structs import replace

from agentlogd_exporters.events import Event, Kind, Origin, SessionFacts, Usage
from agentlogd_exporters.values import dollars, modified_time, timestamp

# In the order of the fields of `Usage`.
TOKEN_COLUMNS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
)
NO_TOKENS = (0,) * len(TOKEN_COLUMNS)
# A response is stored a moment after its tokens are counted.
STORE_DELAY_SECONDS = 1.0
# Sums of the same costs in another order differ in their last digits.
COST_DECIMALS = 9

_CWD_LINE = re.compile(r"^Current working directory: (.+?)\r?$", re.M)


class ModelUse(NamedTuple):
    """A row of `session_model_usage`."""

    model: str | None
    is_side_task: bool  # A title or a summary. The session's own totals leave those out.
    first_seen: float
    last_seen: float
    tokens: tuple[int, ...]
    cost: float  # In dollars. 0 if Hermes knows no price.


@dataclass
class Session:
    origin: Origin
    started_at: float = 0
    last_active_at: float = 0
    title: str | None = None
    # Whether it may open with copies of its parent's messages.
    inherits: bool = False
    is_branch: bool = False
    tokens: tuple[int, ...] = NO_TOKENS
    cost: float = 0
    uses: list[ModelUse] = field(default_factory=list)  # In order of last use.
    stored_bytes: int = 0

    def origin_at(self, time: float | None) -> Origin:
        """The origin with the model in use then. The session's own column misses a change."""
        if time is None or not self.uses:
            return self.origin
        begun = [use for use in self.uses if use.first_seen <= time and not use.is_side_task]
        if not begun:
            return self.origin
        going_on = [use for use in begun if time <= use.last_seen + STORE_DELAY_SECONDS]
        latest = max(going_on, key=lambda use: use.first_seen, default=begun[-1])
        return self._with_model(latest.model)

    def _with_model(self, model: str | None) -> Origin:
        return replace(self.origin, model=model) if model != self.origin.model else self.origin

    def events(self, kinds: Kind) -> list[Event]:
        events: list[Event] = []
        if Kind.SESSIONS in kinds:
            started_at = timestamp(self.started_at) if self.started_at else None
            events.append(SessionFacts(self.origin, self.title, started_at))
        if Kind.USAGE in kinds:
            events += self._running_totals()
        return events

    def _running_totals(self) -> list[Usage]:
        """Sums that take in one model after another, so that growth falls to the latest one."""
        counted = [use for use in self.uses if not use.is_side_task]
        columns = zip(self.tokens, *(use.tokens for use in counted), strict=True)
        other_tokens = tuple(max(total - sum(parts), 0) for total, *parts in columns)
        other_cost = max(self.cost - sum(use.cost for use in counted), 0)
        rest = ModelUse(self.origin.model, False, 0, self.last_active_at, other_tokens, other_cost)
        totals, sums, cost = [], NO_TOKENS, 0.0
        for use in (rest, *self.uses):
            cost += use.cost
            if any(use.tokens):
                sums = tuple(map(add, sums, use.tokens))
                origin = self._with_model(use.model)
                ts = modified_time(use.last_seen or self.last_active_at)
                fresh, cache_read, cache_write, output, reasoning = sums
                counts = fresh, cache_read, cache_write, output, reasoning
                total = Usage(origin.session_id, origin, ts, *counts, running_total=True)
                total.reported_cost_usd = dollars(round(cost, COST_DECIMALS))
                totals.append(total)
        return totals


def cwd_in_prompt(prompt: object) -> str | None:
    found = _CWD_LINE.search(prompt) if isinstance(prompt, str) else None
    return found[1] if found else None
