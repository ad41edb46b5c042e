"""Carrying out a plan.

What is forgotten is saved first. From then on no pass stores it again and no query shows a
forgotten session, and every later step can be repeated, so a second run finishes one cut short.
"""

from collections.abc import Callable
from pathlib import Path

from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.core.storage import write_file
from agentlogd.export.forgetting import Reviser, editing_log
from agentlogd.forget.plan import Plan, Target, host_of, make_plan
from agentlogd.history import erasing, index_file
from agentlogd.log.files import day_files, parse_line, read_lines, rewrite_file
from agentlogd.log.record import RawRecord, origin_of, record_id
from agentlogd.privacy.forgotten import add_forgotten_ids, save_forgotten, unfinished_marker
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.events import Origin

# A shorter id could stand in a damaged line by chance.
MIN_TELLING_ID_LENGTH = 8


def carry_out(config: Config, target: Target) -> Plan:
    with editing_log(config.output) as revise_output:
        plan = make_plan(config, target)  # Again, for what was exported while the user thought.
        removal = _Removal(plan, target, host_name(config))
        write_file(unfinished_marker(), b"")
        save_forgotten(plan.forgotten)
        removal.clean_log(config.output, revise_output)
    for folder in plan.logs[1:]:
        with editing_log(folder) as revise:
            removal.clean_log(folder, revise)
    if index_file().exists():
        removal.clean_index()
    unfinished_marker().unlink(missing_ok=True)
    return plan


class _Removal:
    def __init__(self, plan: Plan, target: Target, this_host: str) -> None:
        self._secret = target.secret
        self._hosts = plan.hosts
        self._this_host = this_host
        self._privacy = Privacy([], [], plan.forgotten)
        self._removed_ids: set[bytes] = set()
        names = [session.session_id for session in plan.sessions]
        names += [f'"{target.project}{end}' for end in '"/' if target.project]
        self._telling = [
            name.encode(errors="replace") for name in names if len(name) >= MIN_TELLING_ID_LENGTH
        ]

    def clean_log(self, folder: Path, revise_records: Callable[[Reviser], int]) -> None:
        # Damaged lines go first: only the records tell a second run which ids to look for.
        for provider in PROVIDERS:
            for path in day_files(folder, provider):
                self._clean_damaged_lines(path)
        revise_records(self._revise)
        add_forgotten_ids(self._removed_ids)

    def clean_index(self) -> None:
        with erasing() as eraser:
            add_forgotten_ids(eraser.message_ids(self._privacy.excludes))
            eraser.remove(self._is_unwanted)
            for host in self._hosts:
                eraser.remove_feed(host)
            if self._secret:
                eraser.redact(self._secret.redact)
            eraser.drop_checkpoints()

    def _is_unwanted(self, host: str, origin: Origin) -> bool:
        return host in self._hosts or self._privacy.excludes(origin)

    def _revise(self, record: RawRecord) -> RawRecord | None:
        if self._is_unwanted(host_of(record, self._this_host), origin := origin_of(record)):
            if self._privacy.excludes(origin) and (identity := record_id(record)):
                self._removed_ids.add(identity)
            return None
        return self._secret.redact_record(record) if self._secret else record

    def _clean_damaged_lines(self, path: Path) -> None:
        def revise(line: bytes) -> bytes:
            if parse_line(line, path) is not None:
                return line
            if self._secret:
                return self._secret.redact_damaged(line)
            return b"" if any(name in line for name in self._telling) else line

        if any(revise(line) != line for line in read_lines(path)):
            rewrite_file(path, revise)
