"""Running totals: where an agent keeps only a growing sum, the log gets what it has grown by."""

import operator

from agentlogd.log.record import RawRecord
from agentlogd_exporters.values import count, dollars

TOKEN_KINDS = ("input", "cache_read", "cache_write", "output", "reasoning")
COST_DIGITS = 9

# The tokens of each kind, then `cache_write_1h` and `reported_cost_usd`.
Total = tuple[int | float, ...]
NO_TOTAL: Total = (0,) * (len(TOKEN_KINDS) + 2)


def total_of(record: RawRecord) -> Total:
    tokens = (count(record.get(kind)) for kind in (*TOKEN_KINDS, "cache_write_1h"))
    return (*tokens, dollars(record.get("reported_cost_usd")) or 0)


def with_total(record: RawRecord, total: Total) -> RawRecord:
    *tokens, for_an_hour, cost = total
    record = record | dict(zip(TOKEN_KINDS, tokens, strict=True))
    optional = {
        "cache_write_1h": min(for_an_hour, record["cache_write"]),
        "reported_cost_usd": round(cost, COST_DIGITS),
    }
    return {key: value for key, value in (record | optional).items() if optional.get(key, True)}


def tokens_in(total: Total) -> Total:
    return total[: len(TOKEN_KINDS)]


def plus(first: Total, second: Total) -> Total:
    return tuple(map(operator.add, first, second))


def minus(first: Total, second: Total) -> Total:
    return tuple(max(a - b, 0) for a, b in zip(first, second, strict=True))


def largest(first: Total, second: Total) -> Total:
    return tuple(map(max, first, second))


def has_same_extras(first: Total, second: Total) -> bool:
    """Whether they agree on the cache writes for an hour, and on the cost."""
    return first[-2] == second[-2] and abs(first[-1] - second[-1]) < 1e-6


def with_share_of_extras(part: Total, whole: Total) -> Total:
    """A record that was written without them gets them in proportion to its tokens."""
    *_, cache_write, _, _, for_an_hour, cost = whole
    tokens = tokens_in(part)
    return (
        *tokens,
        for_an_hour * min(tokens[2], cache_write) // max(cache_write, 1),
        cost * min(sum(tokens) / max(sum(tokens_in(whole)), 1), 1),
    )
