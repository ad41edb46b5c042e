"""From rows of the table `spending` to a cost, with the user's prices applied on top."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from agentlogd.history.model import Tokens, UsageRow
from agentlogd.history.prices import Prices

UNKNOWN_MODEL = "unknown"
COUNTS = (*Tokens.__struct_fields__, "cache_write_1h")
# Selects a `Spent` from rows named `spent`, grouped by model and by `priced`.
SUMMED = f"spent.model, priced, {', '.join(f'total(spent.{n})' for n in (*COUNTS, 'dollars'))}"


class Spent(Struct, gc=False):
    model: str
    priced: int  # Whether the price list or the agent gave `dollars`.
    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int
    cache_write_1h: int
    dollars: float


def add_up(
    key: str | None, sums: Sequence[Spent], prices: Prices, shown: Callable[[str], str]
) -> UsageRow:
    costs, unpriced = [], set()
    fresh = read = written = output = reasoning = 0
    for spent in sums:
        fresh += int(spent.input)
        read += int(spent.cache_read)
        written += int(spent.cache_write)
        output += int(spent.output)
        reasoning += int(spent.reasoning)
        if rates := prices.configured.get(spent.model):
            costs.append(rates.cost(spent))
        elif spent.priced:
            costs.append(spent.dollars)
        else:
            unpriced.add(shown(spent.model) or UNKNOWN_MODEL)
    tokens = Tokens(fresh, read, written, output, reasoning)
    return UsageRow(key, tokens, round(sum(costs), 9) if costs else None, sorted(unpriced))
