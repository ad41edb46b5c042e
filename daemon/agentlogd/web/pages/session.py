"""One session, a stretch of steps at a time, and what its page fetches on a click."""

from bisect import bisect_left

from agentlogd.details import CallDetails, details_of_calls
from agentlogd.history import CallStep, Filter, Session, Step, find_relatives, load_excerpt
from agentlogd.web.conversation import arrange, outline
from agentlogd.web.visit import NotFoundError, Page, Visit

STEPS_ON_A_PAGE = 200
ANY_AGENT = "any"  # In an address, where only the session's id is known.


def session(visit: Visit) -> Page:
    shown, steps = _load(visit)
    name = shown.provider, shown.session_id
    live = next((each for each in visit.live if (each.provider, each.session_id) == name), None)
    if live and live.call:  # That call is shown at the end, with what it waits for.
        steps = [step for step in steps if not _is_open(step, live.call["ts"])]
    focus, is_following = _focus(visit, steps), bool(visit.text("follow"))
    start = (focus or 0) // STEPS_ON_A_PAGE * STEPS_ON_A_PAGE
    if is_following:
        start = max(len(steps) - STEPS_ON_A_PAGE, 0)
    end = start + STEPS_ON_A_PAGE
    earlier, later = steps[:start], steps[end:]
    relatives, whole = find_relatives(visit.history, shown), outline(steps)
    after, until = earlier[-1].ts if earlier else "", steps[end - 1].ts if later else "~"
    subagents = [each for each in relatives.subagents if after < each.started_at <= until]
    trouble = [call.number for call, _ in whole.trouble]
    values = {
        "session": shown,
        "live": live,
        "relatives": relatives,
        "outline": whole,
        "blocks": arrange(shown, steps[start:end], subagents),
        "focus": None if focus is None else steps[focus].number,
        "is_following": is_following,
        "earlier": earlier,
        "later": later,
        "last": steps[-1].number if steps else None,
        "trouble_before": max((n for n in trouble if n < steps[start].number), default=None),
        "trouble_after": min((n for n in trouble if later and n >= later[0].number), default=None),
    }
    return Page("session.html", values)


def subagent(visit: Visit) -> Page:
    """Its first steps, to stand inside its parent's page."""
    shown, steps = _load(visit)
    blocks = arrange(shown, steps[:STEPS_ON_A_PAGE])
    later = len(steps[STEPS_ON_A_PAGE:])
    return Page("subagent.html", {"session": shown, "blocks": blocks, "later": later})


def details(visit: Visit) -> Page:
    (shown, steps), number = _load(visit), visit.number("step")
    # A call that ends late is put in before later steps, and those are then numbered anew.
    if not any(step.number == number and step.ts == visit.text("ts") for step in steps):
        raise NotFoundError("this call has moved, since the session has grown", "Reload the page.")
    found = details_of_calls(visit.config, visit.history, shown, [number]).get(number)
    found = found or CallDetails(number, [], None, "It has no result yet.")
    return Page("details.html", {"session": shown, "details": found})


def _load(visit: Visit) -> tuple[Session, list[Step]]:
    named = visit.request.path_params
    wanted = Filter([] if named["provider"] == ANY_AGENT else [named["provider"]], subagents=True)
    session_id = visit.find_session(named["session_id"], wanted).session_id
    excerpt = load_excerpt(visit.history, session_id, wanted, folded=True)
    return excerpt.session, excerpt.steps


def _is_open(step: Step, ts: str) -> bool:
    return step.ts == ts and isinstance(step, CallStep) and step.tool_status == "pending"


def _focus(visit: Visit, steps: list[Step]) -> int | None:
    """Where the step stands that the address names: by its number, or a call by its time and id."""
    if at := visit.text("at"):
        calls = {
            place: step.tool_call_id
            for place, step in enumerate(steps)
            if step.ts == at and isinstance(step, CallStep)
        }
        named = [place for place in calls if calls[place] == visit.text("call")]
        place = next(iter(named or calls), bisect_left(steps, at, key=lambda step: step.ts))
    elif number := visit.number("step"):
        place = bisect_left(steps, number, key=lambda step: step.number)
    else:
        return None
    return min(place, len(steps) - 1) if steps else None
