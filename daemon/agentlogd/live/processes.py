"""Finding the agents among this user's processes, without signalling any."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from agentlogd.core.processes import start_ticks
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.liveness import Statement

# The system gives a process's start only to about a second.
START_SLACK_SECONDS = 2.0

# From version 24, Node names its process after its first thread.
_INTERPRETER = re.compile(r"node.*|bun|MainThread|[Pp]ython[\d.]*")


@dataclass
class AgentProcess:
    pid: int
    parent: int
    started_at: float  # At the earliest.
    cwd: str
    is_stopped: bool
    open_files: list[str] = field(default_factory=list)


def process_of(statement: Statement) -> AgentProcess | None:
    """None if it has ended, even if another process has its pid by now."""
    with suppress(psutil.Error, ValueError, OverflowError):
        if not (process := _describe(psutil.Process(statement.pid))):
            return None
        if statement.start_ticks is not None and (ticks := start_ticks(process.pid)) is not None:
            return process if ticks == statement.start_ticks else None
        return process if process.started_at <= statement.written_at else None
    return None


def find_processes(agents: Iterable[Agent]) -> dict[str, list[AgentProcess]]:
    """By provider. A launcher and the program that it has started count as one."""
    by_program = {program: agent for agent in agents for program in agent.liveness.programs}
    found: dict[str, list[AgentProcess]] = defaultdict(list)
    for pid in psutil.pids() if by_program else ():
        with suppress(psutil.Error):
            candidate = psutil.Process(pid)
            agent = next(filter(None, map(by_program.get, _program_names(candidate))), None)
            if agent and candidate.uids().real == os.getuid() and (process := _describe(candidate)):
                if agent.liveness.holds_open:
                    process.open_files = [file.path for file in candidate.open_files()]
                found[agent.name].append(process)
    return {provider: _without_relaunches(some) for provider, some in found.items()}


def _program_names(process: psutil.Process) -> list[str]:
    if not _INTERPRETER.fullmatch(name := process.name()):
        return [name]
    words = [word for word in process.cmdline() if not word.startswith("-")]
    return [os.path.basename(word).removesuffix(".js") for word in words[:2]]


def _describe(process: psutil.Process) -> AgentProcess | None:
    if (status := process.status()) in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
        return None
    cwd = ""
    with suppress(psutil.AccessDenied):
        cwd = process.cwd()
    started_at = process.create_time() - START_SLACK_SECONDS
    return AgentProcess(
        process.pid, process.ppid(), started_at, cwd, status == psutil.STATUS_STOPPED
    )


def _without_relaunches(processes: list[AgentProcess]) -> list[AgentProcess]:
    places = {(process.pid, process.cwd) for process in processes}
    return [each for each in processes if each.open_files or (each.parent, each.cwd) not in places]
