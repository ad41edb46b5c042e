"""Turning one store of a Cursor session into events, given the other stores beside it."""

from collections import Counter

from agentlogd_exporters.agent import BusyError, Reading, Request, UnreadableError
from agentlogd_exporters.cursor import places
from agentlogd_exporters.cursor.conversation import (
    CallItem,
    Conversation,
    MessageItem,
    shown_output,
)
from agentlogd_exporters.cursor.store import read_store
from agentlogd_exporters.cursor.transcripts import read_jsonl, read_text
from agentlogd_exporters.details import details_if_wanted
from agentlogd_exporters.discovery import Source
from agentlogd_exporters.events import Kind, Message, Origin, SessionFacts
from agentlogd_exporters.values import modified_time, text, timestamp

READERS = (read_store, read_jsonl, read_text)  # By rank.


def read(source: Source, checkpoint: bytes, request: Request) -> Reading:
    """Any part of a store can change, so there is no checkpoint: it is read whole each time."""
    reading = Reading()
    if not request.kinds & ~Kind.USAGE:
        return reading  # Cursor does not record what was spent.
    place = places.place_of(source)
    if request.session_id not in (None, place.session_id):
        return reading
    conversation = _load(source, place, request, reading)
    reading.retracted_messages = conversation.retracted
    better = []
    for other in places.better_sources(source, place):
        try:
            better.append(_load(other, place, request, Reading()))
        except BusyError:
            raise
        except (OSError, UnreadableError):
            continue  # It is reported when its own turn comes.
    best = better[0] if better else conversation  # Only `store.db` names a parent or a workspace.
    meta = places.read_meta(place.root, place.chat_folder)
    is_nested = place.stem != place.session_id
    origin = Origin(
        session_id=place.session_id,
        cwd=text(meta.get("cwd"))
        or places.find_cwd(source, place, best.workspaces + request.known_folders)
        or next(iter(best.workspaces), None),
        model=conversation.model,
        parent_session_id=None if is_nested else best.parent_session_id,
        subagent=is_nested or bool(best.parent_session_id),
    )
    modified = modified_time(source.modified_at)
    created = timestamp(meta.get("createdAtMs")) or conversation.created_at
    times = _turn_times(conversation, created, timestamp(meta.get("updatedAtMs")) or modified)
    if Kind.SESSIONS in request.kinds and not is_nested:
        title = text(meta.get("title")) or conversation.title
        started = created or next(filter(None, conversation.prompt_times), None)
        reading.events.append(SessionFacts(origin, title, started))
    # What a better store lacks, it may be about to write. As a copy, it gives way if so.
    copied, details = bool(better), details_if_wanted(request, reading.events)
    for item in _not_in(conversation, better):
        ts = times[item.turn]
        if isinstance(item, MessageItem):
            reading.events.append(Message(item.key, origin, ts, item.role, item.text, copied))
        else:
            call = item.event
            call.key, call.origin, call.ts, call.ts_approximate = item.key, origin, ts, True
            call.parent_call_id, call.copied = best.parent_call_id, copied
            reading.events.append(call)
            if details and details.wants(call.key):
                details.arguments(call, item.args)
                details.output(call.key, shown_output(item))
    return reading


def _load(source: Source, place: places.Place, request: Request, reading: Reading) -> Conversation:
    kinds = request.kinds
    conversation = Conversation(place.stem, Kind.CALLS in kinds, Kind.MESSAGES in kinds)
    conversation.wants_details = Kind.DETAILS in kinds
    READERS[places.rank(source.path)](source, conversation, reading)
    return conversation


def _not_in(conversation: Conversation, better: list[Conversation]) -> list[MessageItem | CallItem]:
    """What no better store holds.

    Keys should tell. In case two stores spell a call differently, each one that only the better
    store has also stands for one of the same category that only this store has.
    """
    theirs = {item.key: item for other in better for item in other.items}
    unmatched = [item for item in conversation.items if theirs.pop(item.key, None) is None]
    spare = Counter(item.category for item in theirs.values())
    left = []
    for item in unmatched:
        spare[item.category] -= 1
        if spare[item.category] < 0:
            left.append(item)
    return left


def _turn_times(conversation: Conversation, created: str | None, updated: str) -> list[str]:
    """A time for each turn: its prompt's, or else the nearest that is known."""
    times = [created or next(filter(None, conversation.prompt_times), updated)]
    for time in conversation.prompt_times:
        times.append(time or times[-1])
    if len(conversation.prompt_times) > 1 and not conversation.prompt_times[-1]:
        times[-1] = updated
    return times
