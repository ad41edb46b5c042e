"""Reporting a session's new rows in `state.db`, reading as few of its old ones as will do."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from agentlogd_exporters.agent import Reading
from agentlogd_exporters.events import Kind
from agentlogd_exporters.hermes.copies import PAUSE_SECONDS, Inheritance
from agentlogd_exporters.hermes.rows import Row, is_summary, seconds
from agentlogd_exporters.hermes.session import Session
from agentlogd_exporters.hermes.session_files import inheritance_of
from agentlogd_exporters.hermes.store import Store
from agentlogd_exporters.hermes.transcript import Memory, Transcript
from agentlogd_exporters.values import modified_time

LOOK_BACK_ROWS = 48


@dataclass
class NewRows:
    """The rows that one slice has of one session."""

    first_id: int
    last_id: int
    rows: list[Row]


@dataclass
class Resumer:
    store: Store
    home: str
    kinds: Kind
    session: Session
    new: NewRows
    # Set if the earlier rows have not been reported: a key that is too low would take their place.
    needs_history: bool = False

    def report(self, memory: Memory | None) -> tuple[Reading, Memory | None]:
        """The events of the new rows, and the memory to keep for the next ones."""
        if memory:
            transcript, reading = self._run([], memory=memory)
            if not transcript.is_in_doubt:
                return reading, transcript.memory_to_keep()
        session_id = self.session.origin.session_id
        places = self.store.places(session_id, self.new.first_id, LOOK_BACK_ROWS)
        if len(places) == LOOK_BACK_ROWS:
            if self._may_skip_history(places):
                transcript, reading = self._run(places)
                # A call with a random id is the first of its kind, whatever came before.
                if not (transcript.reuses_ids or transcript.has_stray_result):
                    return reading, None
            places = self.store.places(session_id, self.new.first_id)
        inheritance = inheritance_of(self.session, self.store, self.home)
        transcript, reading = self._run(places, inheritance)
        return reading, transcript.memory_to_keep()

    def _may_skip_history(self, places: list[Any]) -> bool:
        """Not if texts are to be counted, or the new rows may be copies."""
        if self.needs_history or Kind.MESSAGES in self.kinds or any(map(is_summary, self.new.rows)):
            return False
        if not (self.session.inherits or self.session.is_branch):
            return True
        times = [max(seconds(time) or 0, self.session.started_at) for _, time in places]
        return any(later - earlier > PAUSE_SECONDS for earlier, later in pairwise(times))

    def _run(
        self,
        places: list[Any],
        inheritance: Inheritance | None = None,
        memory: Memory | None = None,
    ) -> tuple[Transcript, Reading]:
        transcript = Transcript(
            self.session,
            self.kinds,
            inheritance,
            memory,
            in_database=True,
            has_call_times=self.store.has_call_times,
        )
        transcript.default_ts = modified_time(self.session.last_active_at)
        reading = Reading()
        rows = chain(self._old_rows(places), self.new.rows, [Row()])
        for number, (row, following) in enumerate(pairwise(rows)):
            is_new = number >= len(places)
            transcript.add(row, reading if is_new else None, seconds(following.timestamp))
        return transcript, reading

    def _old_rows(self, places: list[Any]) -> Iterable[Row]:
        """Results are skimmed, but for those of a response that has more of them to come."""
        results: list[tuple[int, Row]] = []
        for (row_id, _), row in zip(places, self.store.outline(places), strict=True):
            if row.role == "tool":
                results.append((row_id, row))
                continue
            yield from (result for _, result in results)
            results.clear()
            yield row
        for row_id, result in results:
            if self.new.rows[0].role == "tool":
                result.tool_call_id = self.store.answered_call_id(row_id)
            yield result
