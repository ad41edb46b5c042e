"""What tokens cost: the user's price for a model, else its list price, else what the agent said.

genai-prices takes half a second to load, and long to price a request. So it is asked once for all
the rates that a model has ever had, and the index keeps that answer.
"""

import zlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from agentlogd.core.config import PriceConfig
from agentlogd.log.record import UsageRecord
from agentlogd_exporters import PROVIDERS, load_agent

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

MILLION = 1_000_000
EARLIEST_DAY, MIDNIGHT = "1970-01-01", "00:00:00"
# The keys by which vendors choose a price. The log has one `tier` for them all.
TIER_KEYS = ("service_tier", "speed", "processing")


class Counts(Protocol):
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int  # A part of `cache_write`.
    output: int


class Rates(Struct, frozen=True, array_like=True):
    """Dollars for a million tokens."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float

    def cost(self, tokens: Counts) -> float:
        for_an_hour = min(tokens.cache_write_1h, tokens.cache_write)
        return (
            tokens.input * self.input
            + tokens.cache_read * self.cache_read
            + (tokens.cache_write - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + tokens.output * self.output
        ) / MILLION


class ListedRates(NamedTuple):
    """They hold from a day and a time of day in UTC, for a prompt of at least so many tokens."""

    day: str
    time: str
    prompt_tokens: int
    rates: Rates


# Sorted from the last to the first, so that the first that applies is right. Empty if unknown.
RateCard = list[ListedRates]


class Prices:
    """`rate_card` takes a model and a tier. By default, its first use loads genai-prices."""

    def __init__(
        self,
        configured: Mapping[str, PriceConfig],
        rate_card: Callable[[str, str], RateCard] | None = None,
    ) -> None:
        self.configured = {model: _rates(price) for model, price in configured.items()}
        self._rate_card = cache(rate_card or look_up_rates)

    def cost(self, record: UsageRecord, prompt_tokens: int | None = None) -> float | None:
        """In dollars, or None if nothing gives a price.

        A record with a `series` may hold only the last tokens of a request. `prompt_tokens` is
        then the sum of `prompt_size` over that series, which decides on a long-context price.
        """
        if rates := self.configured.get(record.model or ""):
            return rates.cost(record)
        size = prompt_size(record, record.provider) if prompt_tokens is None else prompt_tokens
        rates = self.listed(record.model or "", record.tier or "", record.ts, size)
        return rates.cost(record) if rates else record.reported_cost_usd or None

    def listed(self, model: str, tier: str, ts: str, prompt_tokens: int) -> Rates | None:
        for day, time, least_tokens, rates in self._rate_card(model, tier) if model else ():
            if prompt_tokens >= least_tokens and ts >= day and ts[11:] >= time:
                return rates
        return None


def prompt_size(tokens: Counts, provider: str) -> int:
    """0 where the agent adds up many requests, since none of them need have been long."""
    return 0 if _adds_up(provider) else tokens.input + tokens.cache_read + tokens.cache_write


@cache
def _adds_up(provider: str) -> bool:
    return provider in PROVIDERS and load_agent(provider).adds_up_requests


def _rates(price: PriceConfig) -> Rates:
    """A kind of token with no price of its own costs as much as the kind that it is part of."""
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    for_an_hour = write if price.cache_write_1h is None else price.cache_write_1h
    return Rates(price.input, read, write, for_an_hour, price.output)


def price_list_version() -> str:
    from importlib.metadata import version

    return version("genai-prices")


def price_list_checksum() -> str:
    """Of the names, sizes and times of genai-prices' files. Its version takes long to find."""
    package = find_spec("genai_prices")
    assert package and package.origin
    files = sorted(Path(package.origin).parent.glob("*.py*"))
    stamps = [(str(file), (info := file.stat()).st_size, info.st_mtime_ns) for file in files]
    return f"{zlib.crc32(ascii(stamps).encode()):x}"


def look_up_rates(name: str, tier: str) -> RateCard:
    """Ask genai-prices, offline, about each moment and size at which the price may change."""
    from genai_prices.types import StartDateConstraint, TieredPrices, TimeOfDateConstraint

    if (model := _find_model(name)) is None:
        return []
    days, times = {EARLIEST_DAY}, {MIDNIGHT}
    dated = model.prices if isinstance(model.prices, list) else []
    for rule in [p.constraint for p in dated] + [v.constraint for v in model.price_variants or ()]:
        if isinstance(rule, StartDateConstraint):
            days.add(rule.start_date.isoformat())
        elif isinstance(rule, TimeOfDateConstraint):
            for time in (rule.start_time, rule.end_time):
                moment = datetime.combine(datetime.now(UTC), time, time.tzinfo or UTC)
                times.add(moment.astimezone(UTC).strftime("%H:%M:%S"))
    card = []
    for day, start in ((day, start) for day in days for start in times):
        moment = datetime.fromisoformat(f"{day}T{start}Z")
        prices = model.get_prices(moment, dict.fromkeys(TIER_KEYS, tier) if tier else None)
        if prices.input_mtok is None and prices.output_mtok is None and vars(prices):
            return []  # It is not sold by the token.
        tiered = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]
        for size in {0, *(step.start + 1 for price in tiered for step in price.tiers)}:
            card.append(ListedRates(day, start, size, _rates_at(prices, size)))
    return sorted(card, key=lambda listed: listed[:3], reverse=True)


def _find_model(name: str) -> "ModelInfo | None":
    """The log does not say who sold a request, so the form of the name has to."""
    from genai_prices.data_snapshot import get_snapshot

    name = name.removesuffix("[1m]")  # Claude Code's mark for a long context window.
    bare = name.rpartition("/")[2]
    attempts: list[tuple[str, str | None]] = [(bare, None)]
    if "/" in name:
        attempts.insert(0, (name, "openrouter"))
    if "anthropic." in name or "amazon." in name:
        attempts.insert(0, (bare, "aws"))
    for reference, seller in attempts:
        try:
            return get_snapshot().find_provider_model(reference, None, seller, None)[1]
        except LookupError:
            continue
    return None


def _rates_at(prices: "ModelPrice", prompt_tokens: int) -> Rates:
    from genai_prices.types import calc_unit_price

    def rate(kind: str) -> float | None:
        price = getattr(prices, f"{kind}_mtok")
        return None if price is None else float(calc_unit_price(price, 1, prompt_tokens, 1))

    cached = map(rate, ("cache_read", "cache_write", "cache_write_1h"))
    return _rates(PriceConfig(rate("input") or 0, rate("output") or 0, *cached))
