"""The checks of leashd. One report covers all its files, as sessions and turns span projects."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from agentlogd.core.paths import abbreviated, matching
from agentlogd.core.units import format_count, format_time
from agentlogd.doctor.findings import (
    Area,
    FindingRule,
    Fix,
    Stage,
    StoreReport,
    after_backup,
    label,
    shell,
    some,
)
from agentlogd.doctor.logs import breakdown, read_text
from agentlogd.doctor.permissions import check_modes
from agentlogd.doctor.processes import Process, find_process
from agentlogd.doctor.scope import Scope, existing
from agentlogd.doctor.stores.leashd.files import (
    CONFIG,
    FOLDER,
    MESSAGE_STORE,
    PID_FILE,
    LeashdState,
    read_state,
)
from agentlogd.doctor.stores.leashd.records import (
    PENDING,
    ChatSession,
    ChatTurn,
    GatedCall,
    unanswered,
)
from agentlogd_exporters.values import timestamp

RECENT_SESSIONS = 10
SHOWN_FOLDERS = 5
MAX_PID_DIGITS = 10
# The system knows a process's start only to about a second.
START_SLACK_SECONDS = 2

STALE_PID = Area.RUNTIME.warning(
    "stale_pid",
    "the daemon did not stop cleanly",
    Fix.APPROVAL,
    "See the end of daemon.log for the reason, then start it again.",
    Stage.START,
)
WORKING_DIRECTORY_MISSING = Area.RUNTIME.warning(
    "working_directory_missing",
    "active sessions work in a folder that is gone",
    Fix.DATA,
    "Restore the folder, or send /dir in those chats to choose another.",
)
LEFTOVER_MESSAGE_STORE = Area.DATA.warning(
    "leftover_message_store",
    "an older leashd left messages here, which the current one does not read",
    Fix.APPROVAL,
    "They exist nowhere else. Move the file to a backup once you are done with it.",
)
UNANSWERED_MESSAGE = Area.QUALITY.warning(
    "unanswered_message",
    "prompts got no reply of their own",
    Fix.DATA,
    "The turn failed or was cut short. Send the prompt again if it still matters.",
)
REQUEST_FAILED = Area.RUNTIME.warning(
    "request_failed",
    "turns ended in an error",
    Fix.CODE,
    "Read the error of each request_failed line in the log. It can quote private text.",
)
REQUEST_UNFINISHED = Area.RUNTIME.warning(
    "request_unfinished",
    "turns began and never ended",
    Fix.DATA,
    "leashd died mid-turn. Check the project for half-done work.",
)
POLICY_DENIED = Area.RUNTIME.warning(
    "policy_denied",
    "the policy denied tool calls",
    Fix.CODE,
    "Review them in the session's timeline. Change the policy only if they were wanted.",
)
SANDBOX_VIOLATION = Area.PRIVACY.warning(
    "sandbox_violation",
    "tool calls reached outside the approved directories, and were stopped",
    Fix.CODE,
    "Read their reason in the log. Approve a directory only if the agent needs it.",
)
APPROVAL_REJECTED = Area.RUNTIME.warning(
    "approval_rejected",
    "tool calls were refused approval",
    Fix.DATA,
    "They did not run. Check that no work was left half done.",
)
APPROVAL_TIMEOUT = Area.RUNTIME.warning(
    "approval_timeout",
    "nobody answered a request for approval in time",
    Fix.CODE,
    "Check that requests reach the chat, or allow more time for them.",
)
APPROVAL_PENDING = Area.RUNTIME.warning(
    "approval_pending",
    "requests for approval were never settled",
    Fix.DATA,
    "The calls did not run. Ask again in the chat if they still matter.",
)
TOOL_RAN_UNGATED = Area.DATA.error(
    "tool_ran_ungated",
    "tool calls ran without passing the gate",
    Fix.CODE,
    "Review what they did, and check that the agent's hooks still call leashd.",
)
TOOL_UNFINISHED = Area.QUALITY.warning(
    "tool_unfinished",
    "allowed tool calls have no recorded result",
    Fix.DATA,
    "They may have run in part. The agent's own transcript can tell.",
)
RULE_BY_STATE = {
    "denied": POLICY_DENIED,
    "sandbox_denied": SANDBOX_VIOLATION,
    "rejected": APPROVAL_REJECTED,
    "approval_timeout": APPROVAL_TIMEOUT,
    PENDING: APPROVAL_PENDING,
}


def check_store(scope: Scope) -> Iterator[StoreReport]:
    if state := read_state(scope):
        daemon = _find_daemon(state)
        _check_sessions(state)
        _check_messages(state, daemon)
        _check_turns(state, daemon)
        _check_calls(state, daemon)
        folders = state.daemon_folders
        secrets = [p for f in folders for p in matching(f, CONFIG, ".env", "tmux/hook-secret")]
        check_modes(state.report, secrets, state.files.values())
        yield state.report


def _find_daemon(state: LeashdState) -> Process | None:
    daemon = None
    for path in existing(folder / PID_FILE for folder in state.daemon_folders):
        with state.report.checking(path, "pid file against the live process"):
            digits = read_text(path).strip()
            pid = int(digits) if digits.isdecimal() and len(digits) <= MAX_PID_DIGITS else None
            process = find_process(pid)
            # A process that hides its command line gets the benefit of the doubt.
            if process and (not process.words or "leashd _run" in " ".join(process.words)):
                daemon = process
            else:
                detail = f"{process} is another program" if process else f"no process has pid {pid}"
                detail = detail if pid else "the file holds no pid"
                state.report.flag(STALE_PID, path, 1, detail, ["leashd start"])
    state.report.summary["live owner"] = f"daemon, {daemon}" if daemon else "no daemon is running"
    return daemon


def _may_be_in_progress(time: str, daemon: Process | None) -> bool:
    """For the newest open item. What began before the daemon did is not the daemon's work."""
    started = format_time((daemon.started_at or 0) - START_SLACK_SECONDS) if daemon else None
    return started is not None and (timestamp(time) or "") >= started


def _check_sessions(state: LeashdState) -> None:
    report = state.report
    for path, sessions in state.sessions.items():
        active = [session for session in sessions if session.is_active]
        gone = [session.directory for session in active if not os.path.isdir(session.directory)]
        detail = ", ".join(map(abbreviated, sorted(set(gone))[:SHOWN_FOLDERS]))
        report.flag(WORKING_DIRECTORY_MISSING, path, len(gone), detail)
        report.counts[str(path)] = {"session_rows": len(sessions), "active": len(active)}
    sessions = state.all_sessions
    active_count = sum(session.is_active for session in sessions)
    report.summary["sessions"] = f"{len(sessions):,} current, {active_count:,} of them active"
    recent = _recent_sessions(state)
    for number, session in enumerate(recent, 1):
        report.summary[f"recent {number}"] = (
            f"{label(session.id)}, {session.last_used[:10]}: "
            f"user {label(session.user)}, chat {label(session.chat)}, "
            f"in {abbreviated(session.directory) or 'a folder not on record'}, "
            f"{format_count(session.turns, 'turn')}, ${session.cost:.2f}"
        )
    _totals(report)["recent_sessions"] = [
        {
            "session": label(session.id),
            "user": label(session.user),
            "chat": label(session.chat),
            "directory": session.directory or None,
            "last_used": session.last_used or None,
            "turns": session.turns,
            "cost_usd": round(session.cost, 6),
        }
        for session in recent
    ]
    if state.task_phases:
        report.summary["tasks"] = breakdown(state.task_phases)


def _recent_sessions(state: LeashdState) -> list[ChatSession]:
    """The store has only each chat's current session. Earlier ones are known by their turns."""
    current = {session.id for session in state.all_sessions}
    turns: dict[str, list[ChatTurn]] = defaultdict(list)
    for turn in sorted(state.app.turns.values(), key=lambda turn: turn.started_at, reverse=True):
        if turn.session and turn.started_in and turn.session not in current:
            turns[turn.session].append(turn)
    earlier = (
        ChatSession(
            session,
            own[0].user,
            own[0].chat,
            next((turn.directory for turn in own if turn.directory), "")
            or state.app.session_folders.get(session, ""),
            timestamp(own[0].ended_at or own[0].started_at) or "",
            len(own),
            sum(turn.cost for turn in own),
            is_active=False,
            agent_sessions=frozenset(),
        )
        for session, own in turns.items()
    )
    sessions = (*state.all_sessions, *earlier)
    return sorted(sessions, key=lambda session: session.last_used, reverse=True)[:RECENT_SESSIONS]


def _check_messages(state: LeashdState, daemon: Process | None) -> None:
    report = state.report
    shared = existing(folder / MESSAGE_STORE for folder in state.daemon_folders)
    for path in state.files.values():
        if shared and path.match(f"{FOLDER}/{MESSAGE_STORE}") and path not in shared:
            commands = after_backup(path, "rm", path)
            report.flag(LEFTOVER_MESSAGE_STORE, path, commands=commands)
    for path, messages in state.messages.items():
        superseded, last = unanswered(messages)
        prompts = superseded + [row for row in last if not _may_be_in_progress(row.time, daemon)]
        prompts = [prompt for prompt in prompts if report.counts_event(prompt.time)]
        rows = some(str(prompt.id) for prompt in prompts)
        report.flag(UNANSWERED_MESSAGE, path, len(prompts), f"row {rows}")
        report.counts[str(path)] = {"messages": len(messages)}
    # The session rows and the app logs repeat these costs, and the rows forget them on a reset.
    cost = sum(message.cost for message in state.all_messages)
    roles = Counter(message.role for message in state.all_messages)
    report.summary["messages"] = (
        f"{roles['user']:,} from users and {roles['assistant']:,} from the agent, "
        f"in {format_count(len(state.messages), 'store')}; ${cost:,.2f} spent"
    )
    _totals(report).update(
        user_messages=roles["user"],
        assistant_messages=roles["assistant"],
        cost_usd=round(cost, 6),
        session_rows_cost_usd=round(sum(session.cost for session in state.all_sessions), 6),
    )


def _totals(report: StoreReport) -> dict[str, object]:
    return report.counts.setdefault(str(report.home), {})


def _check_turns(state: LeashdState, daemon: Process | None) -> None:
    for path, failures in state.app.failures.items():
        errors = [error for time, error in failures if state.report.counts_event(time)]
        state.report.flag(REQUEST_FAILED, path, len(errors), breakdown(errors))
    turns = sorted(state.app.turns.values(), key=lambda turn: turn.started_at)
    newest = {turn.chat: turn for turn in turns}
    unfinished: Counter[Path] = Counter()
    costs: dict[str, float] = defaultdict(float)
    for turn in turns:
        is_running = turn is newest[turn.chat] and _may_be_in_progress(turn.started_at, daemon)
        if turn.started_in and not turn.outcome and not is_running:
            unfinished[turn.started_in] += state.report.counts_event(turn.started_at)
        if turn.cost:
            costs[label(turn.session)] += turn.cost
    for path, count in unfinished.items():
        state.report.flag(REQUEST_UNFINISHED, path, count)
    _totals(state.report)["cost_usd_by_session"] = {name: round(costs[name], 6) for name in costs}


def _check_calls(state: LeashdState, daemon: Process | None) -> None:
    # A session can have several calls open at once: all those after its last settled one.
    open_calls: dict[str, list[GatedCall]] = defaultdict(list)
    flagged: dict[tuple[FindingRule, Path], list[GatedCall]] = defaultdict(list)
    for call in state.audit.calls:
        if (call.state == PENDING or call.lacks_result) and _may_be_in_progress(call.time, daemon):
            open_calls[call.session].append(call)
        else:
            open_calls[call.session].clear()
    running = {id(call) for calls in open_calls.values() for call in calls}
    for call in state.audit.calls:
        rule = TOOL_UNFINISHED if call.lacks_result else RULE_BY_STATE.get(call.state)
        if rule and id(call) not in running and state.report.counts_event(call.time):
            flagged[rule, call.path].append(call)
        if call.ran_ungated and state.report.counts_event(call.time):
            flagged[TOOL_RAN_UNGATED, call.path].append(call)
    for (rule, path), calls in flagged.items():
        timeline = shell("agentlogd", "doctor", "--session", calls[-1].session, *_hint(state))
        state.report.flag(
            rule, path, len(calls), breakdown(call.tool for call in calls), [timeline]
        )
    states = Counter(call.state for call in state.audit.calls)
    state.report.summary["tool calls"] = breakdown(states) or "none"
    _totals(state.report).update(tool_calls=states.total(), tool_calls_by_state=dict(states))


def _hint(state: LeashdState) -> list[Path]:
    """The PATHs with which doctor finds these files again."""
    folders = (state.report.home.parent, *(store.parent.parent for store in state.sessions))
    return [folder for folder in dict.fromkeys(folders) if folder != Path.home()]
