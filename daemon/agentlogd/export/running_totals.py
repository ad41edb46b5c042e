"""Running totals: where an agent keeps only a growing sum, the log gets what it has grown by."""

import operator

from msgspec.structs import replace

from agentlogd.export.blocks import Total
from agentlogd.log.record import TOKEN_KINDS, UsageRecord

COST_DIGITS = 9

NO_TOTAL: Total = (0,) * (len(TOKEN_KINDS) + 2)


def with_total(record: UsageRecord, total: Total) -> UsageRecord:
    *tokens, for_an_hour, cost = total
    record = replace(record, **dict(zip(TOKEN_KINDS, tokens, strict=True)))
    record.cache_write_1h = int(min(for_an_hour, record.cache_write))
    record.reported_cost_usd = round(cost, COST_DIGITS) or None
    return record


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
