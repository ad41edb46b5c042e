"""Carrying out a plan.

What is forgotten is saved first. From then on no pass stores it again and no query shows a
forgotten session, and every later step can be repeated, so a second run finishes one cut short.
For that, whatever only the records can tell is saved before they go.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from agentlogd import fleet
from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.core.locks import locked
from agentlogd.core.units import format_time
from agentlogd.export.forgetting import revise_log
from agentlogd.forget.plan import Plan, Target, host_of, make_plan, stored_records
from agentlogd.history import erasing, index_file
from agentlogd.log.files import day_files, parse_line, read_lines, rewrite_file
from agentlogd.log.folder import PASS_WAIT_SECONDS, LogFolder
from agentlogd.log.old_lines import is_old_line
from agentlogd.log.record import RawRecord, Record, from_raw, origin_of, record_id
from agentlogd.privacy.forgotten import (
    Forgotten,
    UnfinishedForget,
    add_forgotten_ids,
    forgotten_file,
    load_unfinished,
    save_forgotten,
    save_unfinished,
    unfinished_marker,
)
from agentlogd.privacy.verdict import Privacy
from agentlogd_exporters import PROVIDERS
from agentlogd_exporters.events import Origin

# A shorter id could stand in a damaged line by chance.
MIN_TELLING_ID_LENGTH = 8


def carry_out(config: Config, target: Target) -> Plan:
    """It goes on past what it cannot clean. That is in the plan's `failures`, and in `status`."""
    with locked(
        unfinished_marker().with_name("forget.lock"),
        "another `agentlogd forget`",
        wait_seconds=PASS_WAIT_SECONDS,
    ):
        with LogFolder(config.output).pass_lock():
            plan = make_plan(config, target)  # Again, for what came in while the user thought.
            run, others = _note_start(plan, target)
            save_forgotten(plan.forgotten)
            removal = _Removal(plan, target, host_name(config))
            run.series |= fleet.queue_blanks(config, removal.records_that_go(config.output))
            save_unfinished([*others, run])
            removal.clean_log(config.output)
        for folder in plan.logs[1:]:
            with plan.attempt(folder), LogFolder(folder).pass_lock():
                removal.clean_log(folder)
        if index_file().exists():
            with plan.attempt(index_file()):
                removal.clean_index()
        with plan.attempt(LogFolder(config.output).kept):
            was_redacted = target.secret is not None
            plan.failures |= fleet.clean_destinations(config, run.series, was_redacted=was_redacted)
        run.not_cleaned = [*map(str, plan.failures)]
        if target.secret:
            run.not_cleaned = [*map(target.secret.redact, run.not_cleaned)]
        save_unfinished([*others, run] if plan.failures else others)
    return plan


def _note_start(plan: Plan, target: Target) -> tuple[UnfinishedForget, list[UnfinishedForget]]:
    """This run, and the unfinished ones whose work it will not do."""
    if not forgotten_file().exists():
        # A second run knows this one by a fingerprint, for which it needs the same salt.
        save_forgotten(Forgotten(salt=plan.forgotten.salt))
    value = target.secret.forms[0] if target.secret else target.host
    fingerprint = plan.forgotten.fingerprint(value) if value else ""
    run = UnfinishedForget(target.option, fingerprint, str(plan.logs[0]), format_time(time.time()))
    earlier = load_unfinished()
    # Every run removes all forgotten sessions and projects, but only its own secret or host.
    others = [
        each
        for each in earlier
        if each.fingerprint not in ("", fingerprint)
        or (each.output and Path(each.output) not in plan.logs)
    ]
    for taken_over in (each for each in earlier if each not in others):
        plan.matched |= taken_over.option in ("", run.option)
        run.series |= taken_over.series
    save_unfinished([*others, run])
    return run, others


class _Removal:
    def __init__(self, plan: Plan, target: Target, this_host: str) -> None:
        self._plan = plan
        self._project_name = target.project and target.project.name
        self._is_of_session = bool(target.session)
        self._secret = target.secret
        self._hosts = plan.hosts
        self._this_host = this_host
        self._privacy = Privacy([], [], plan.forgotten)
        names = [session.session_id for session in plan.sessions]
        names += [f'"{target.project}{end}' for end in '"/' if target.project]
        self._telling = [
            name.encode(errors="replace") for name in names if len(name) >= MIN_TELLING_ID_LENGTH
        ]

    def records_that_go(self, folder: Path) -> Iterator[Record]:
        for _, raw in stored_records(self._plan, folder):
            if self._is_unwanted(host_of(raw, self._this_host), (record := from_raw(raw)).origin):
                yield record

    def clean_log(self, folder: Path) -> None:
        """Call with its pass lock held."""
        # Damaged lines go first: only the records tell a second run which ids to look for.
        for provider in PROVIDERS:
            with self._plan.attempt(folder / provider):
                for path in day_files(folder, provider):
                    with self._plan.attempt(path):
                        self._clean_damaged_lines(path)
        add_forgotten_ids(self._ids_that_go(folder))
        revise_log(LogFolder(folder), self._revise, self._plan.attempt)

    def clean_index(self) -> None:
        with erasing() as eraser:
            add_forgotten_ids(eraser.message_ids(self._privacy.excludes))
            reads_again = not self._is_of_session or eraser.would_leave_gaps(self._plan.forgotten)
            eraser.remove(self._is_unwanted)
            for host in self._hosts:
                eraser.remove_feed(host)
            if self._secret:
                eraser.redact(self._secret.redact)
            if reads_again:
                eraser.drop_checkpoints()
            else:
                eraser.blank_checkpoints()

    def _ids_that_go(self, folder: Path) -> Iterator[bytes]:
        for _, record in stored_records(self._plan, folder):
            if self._privacy.excludes(origin_of(record)) and (identity := record_id(record)):
                yield identity

    def _is_unwanted(self, host: str, origin: Origin) -> bool:
        return host in self._hosts or self._privacy.excludes(origin)

    def _revise(self, record: RawRecord) -> RawRecord | None:
        if self._is_unwanted(host_of(record, self._this_host), origin := origin_of(record)):
            return None
        is_old_and_unplaced = is_old_line(record) and not (origin.session_id or origin.cwd)
        if (
            is_old_and_unplaced
            and self._project_name
            and record.get("project") == self._project_name
        ):
            self._plan.matched = True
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
            self._plan.matched = True
            rewrite_file(path, revise)
