"""The audit of leashd. There is one for all its files, as sessions and turns span projects."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from agentlogd.core.paths import abbreviated
from agentlogd.core.units import format_count, format_time
from agentlogd.doctor.logs import read_text, tally
from agentlogd.doctor.model import Audit, Rule, after_backup, label, shell, some
from agentlogd.doctor.modes import check_modes
from agentlogd.doctor.processes import Process, find_process
from agentlogd.doctor.scope import Scope, existing, matching
from agentlogd.doctor.stores.leashd import places, rules
from agentlogd.doctor.stores.leashd.calls import PENDING, Call
from agentlogd.doctor.stores.leashd.state import State, read_state
from agentlogd.doctor.stores.leashd.tables import unanswered
from agentlogd_exporters.values import timestamp

RECENT_SESSIONS = 5
MAX_PID_DIGITS = 10
# The system knows a process's start only to about a second.
START_SLACK_SECONDS = 2
RULE_BY_STATE = {
    "denied": rules.POLICY_DENIED,
    "sandbox_denied": rules.SANDBOX_VIOLATION,
    "rejected": rules.APPROVAL_REJECTED,
    "approval_timeout": rules.APPROVAL_TIMEOUT,
    PENDING: rules.APPROVAL_PENDING,
}


def audit(scope: Scope) -> Iterator[Audit]:
    if state := read_state(scope):
        daemon = _find_daemon(state)
        _check_sessions(state)
        _check_messages(state, daemon)
        _check_turns(state, daemon)
        _check_calls(state, daemon)
        folders = state.daemon_folders
        secrets = [
            p for f in folders for p in matching(f, places.CONFIG, ".env", "tmux/hook-secret")
        ]
        check_modes(state.audit, secrets, state.files.values())
        yield state.audit


def _find_daemon(state: State) -> Process | None:
    daemon = None
    for path in existing(folder / places.PID_FILE for folder in state.daemon_folders):
        with state.audit.checking(path, "pid file against the live process"):
            digits = read_text(path).strip()
            pid = int(digits) if digits.isdecimal() and len(digits) <= MAX_PID_DIGITS else None
            process = find_process(pid)
            # A process that hides its command line gets the benefit of the doubt.
            if process and (not process.words or "leashd _run" in " ".join(process.words)):
                daemon = process
            else:
                detail = f"{process} is another program" if process else f"no process has pid {pid}"
                detail = detail if pid else "the file holds no pid"
                state.audit.flag(rules.STALE_PID, path, 1, detail, ["leashd start"])
    state.audit.summary["live owner"] = f"daemon, {daemon}" if daemon else "no daemon is running"
    return daemon


def _may_be_in_progress(time: str, daemon: Process | None) -> bool:
    """For the newest open item. What began before the daemon did is not the daemon's work."""
    started = format_time((daemon.started_at or 0) - START_SLACK_SECONDS) if daemon else None
    return started is not None and (timestamp(time) or "") >= started


def _check_sessions(state: State) -> None:
    audit = state.audit
    for path, sessions in state.sessions.items():
        active = [session for session in sessions if session.is_active]
        gone = [session.directory for session in active if not os.path.isdir(session.directory)]
        detail = ", ".join(map(abbreviated, sorted(set(gone))[:RECENT_SESSIONS]))
        audit.flag(rules.WORKING_DIRECTORY_MISSING, path, len(gone), detail)
        audit.counts[str(path)] = {"session_rows": len(sessions), "active": len(active)}
    sessions = state.all_sessions
    active_count = sum(session.is_active for session in sessions)
    audit.summary["sessions"] = f"{len(sessions):,} current, {active_count:,} of them active"
    for number, session in enumerate(sessions[:RECENT_SESSIONS], 1):
        audit.summary[f"recent {number}"] = (
            f"{label(session.id)} in {abbreviated(session.directory)}, "
            f"{format_count(session.turns, 'turn')}, ${session.cost:.2f}, {session.last_used[:10]}"
        )
    if state.task_phases:
        audit.summary["tasks"] = tally(state.task_phases)


def _check_messages(state: State, daemon: Process | None) -> None:
    audit = state.audit
    shared = existing(folder / places.MESSAGE_STORE for folder in state.daemon_folders)
    for path in state.files.values():
        if shared and path.match(f"{places.FOLDER}/{places.MESSAGE_STORE}") and path not in shared:
            commands = after_backup(path, "rm", path)
            audit.flag(rules.LEFTOVER_MESSAGE_STORE, path, commands=commands)
    for path, messages in state.messages.items():
        superseded, last = unanswered(messages)
        prompts = superseded + [row for row in last if not _may_be_in_progress(row.time, daemon)]
        rows = some(str(prompt.id) for prompt in prompts)
        audit.flag(rules.UNANSWERED_MESSAGE, path, len(prompts), f"row {rows}")
        audit.counts[str(path)] = {"messages": len(messages)}
    # The session rows and the app logs repeat these costs, and the rows forget them on a reset.
    cost = sum(message.cost for message in state.all_messages)
    roles = Counter(message.role for message in state.all_messages)
    audit.summary["messages"] = (
        f"{roles['user']:,} from users and {roles['assistant']:,} from the agent, "
        f"in {format_count(len(state.messages), 'store')}; ${cost:,.2f} spent"
    )
    _totals(audit).update(
        user_messages=roles["user"],
        assistant_messages=roles["assistant"],
        cost_usd=round(cost, 6),
        session_rows_cost_usd=round(sum(session.cost for session in state.all_sessions), 6),
    )


def _totals(audit: Audit) -> dict[str, object]:
    return audit.counts.setdefault(str(audit.home), {})


def _check_turns(state: State, daemon: Process | None) -> None:
    for path, errors in state.app.failures.items():
        state.audit.flag(rules.REQUEST_FAILED, path, len(errors), tally(errors))
    turns = sorted(state.app.turns.values(), key=lambda turn: turn.started_at)
    newest = {turn.chat: turn for turn in turns}
    unfinished: Counter[Path] = Counter()
    costs: dict[str, float] = defaultdict(float)
    for turn in turns:
        is_running = turn is newest[turn.chat] and _may_be_in_progress(turn.started_at, daemon)
        if turn.started_in and not turn.outcome and not is_running:
            unfinished[turn.started_in] += 1
        if turn.cost:
            costs[label(turn.session)] += turn.cost
    for path, count in unfinished.items():
        state.audit.flag(rules.REQUEST_UNFINISHED, path, count)
    _totals(state.audit)["cost_usd_by_session"] = {name: round(costs[name], 6) for name in costs}


def _check_calls(state: State, daemon: Process | None) -> None:
    # A session can have several calls open at once: all those after its last settled one.
    open_calls: dict[str, list[Call]] = defaultdict(list)
    flagged: dict[tuple[Rule, Path], list[Call]] = defaultdict(list)
    for call in state.calls:
        if (call.state == PENDING or call.lacks_result) and _may_be_in_progress(call.time, daemon):
            open_calls[call.session].append(call)
        else:
            open_calls[call.session].clear()
    running = {id(call) for calls in open_calls.values() for call in calls}
    for call in state.calls:
        rule = rules.TOOL_UNFINISHED if call.lacks_result else RULE_BY_STATE.get(call.state)
        if rule and id(call) not in running:
            flagged[rule, call.path].append(call)
        if call.ran_ungated:
            flagged[rules.TOOL_RAN_UNGATED, call.path].append(call)
    for (rule, path), calls in flagged.items():
        timeline = shell("agentlogd", "doctor", "--session", calls[-1].session, *_hint(state))
        state.audit.flag(rule, path, len(calls), tally(call.tool for call in calls), [timeline])
    states = Counter(call.state for call in state.calls)
    state.audit.summary["tool calls"] = tally(states) or "none"
    _totals(state.audit).update(tool_calls=states.total(), tool_calls_by_state=dict(states))


def _hint(state: State) -> list[Path]:
    """The PATHs with which doctor finds these files again."""
    folders = (state.audit.home.parent, *(store.parent.parent for store in state.sessions))
    return [folder for folder in dict.fromkeys(folders) if folder != Path.home()]
