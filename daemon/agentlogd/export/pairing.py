"""Joining the calls and outcomes of one slice, so that most calls never have to be held."""

from agentlogd_exporters.events import Event, Outcome, ToolCall, Usage


def pair_events(events: list[Event]) -> tuple[list[ToolCall], list[Outcome], list[Usage]]:
    """The calls, the outcomes whose calls are in another slice, and the usage."""
    originals: dict[str, ToolCall] = {}
    copies: dict[str, ToolCall] = {}
    unpaired: dict[tuple[str, bool], Outcome] = {}
    usages: list[Usage] = []
    for event in events:
        if isinstance(event, Usage):
            is_spent = event.input or event.output or event.cache_read or event.cache_write
            if not (is_spent or event.emptied):
                continue
            if not (event.running_total and usages and _absorb(usages[-1], event)):
                usages.append(event)
        elif isinstance(event, ToolCall):
            calls = copies if event.copied else originals
            if (earlier := calls.get(event.key)) is None or earlier.status == "pending":
                calls[event.key] = event
                if unpaired and (outcome := unpaired.get((event.key, event.copied))):
                    event.complete(outcome)
        elif isinstance(event, Outcome):
            call = (None if event.copied else originals.get(event.key)) or copies.get(event.key)
            if call is not None and call.status == "pending":
                call.complete(event)
            if call is None or call.copied != event.copied:
                unpaired.setdefault((event.key, event.copied), event)
    return [*originals.values(), *copies.values()], [*unpaired.values()], usages


def _absorb(last: Usage, total: Usage) -> bool:
    """Take in a later sighting of the same running total, if that is what it is."""
    if (last.key, last.origin, last.copied) != (total.key, total.origin, total.copied):
        return False
    last.input = max(last.input, total.input)
    last.cache_read = max(last.cache_read, total.cache_read)
    last.cache_write = max(last.cache_write, total.cache_write)
    last.output = max(last.output, total.output)
    last.reasoning = max(last.reasoning, total.reasoning)
    last.cache_write_1h = max(last.cache_write_1h, total.cache_write_1h)
    last.reported_cost_usd = max(last.reported_cost_usd or 0, total.reported_cost_usd or 0) or None
    last.tier = last.tier or total.tier
    return True
