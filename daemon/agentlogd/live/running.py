"""Which session each of an agent's processes is on."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core.projects import is_within
from agentlogd.core.units import format_time
from agentlogd.live.processes import AgentProcess, process_of
from agentlogd.live.traces import Trace, Tracer
from agentlogd.sources.listing import list_sources
from agentlogd.sources.recent_files import RecentFiles
from agentlogd_exporters.agent import Agent
from agentlogd_exporters.discovery import Source, discover_path
from agentlogd_exporters.liveness import Statement

# In between, only the files and folders in recent use are looked at.
LISTING_SECONDS = 60.0


@dataclass
class Running:
    session_id: str
    process: AgentProcess
    traces: list[Trace]
    statement: Statement | None = None
    is_unreadable: bool = False

    @property
    def own(self) -> list[Trace]:
        """Without those of sub-agents. The last to be active comes last."""
        own = (trace for trace in self.traces if not trace.origin.subagent)
        return sorted(own, key=lambda trace: trace.active_at)

    @property
    def cwd(self) -> str | None:
        folders = (trace.origin.cwd for trace in reversed(self.own))
        return next(filter(None, folders), self.statement.cwd if self.statement else None)

    @property
    def active_at(self) -> str:
        return max((trace.active_at for trace in self.traces), default="")


class SessionFinder:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tracer = Tracer(agent.name)
        self._recent = RecentFiles()
        self._listed_for: object = None

    def stated(self, statements: list[Statement]) -> list[Running]:
        alive = [
            (statement, process, statement.sources())
            for statement in statements
            if (process := process_of(statement))
        ]
        families = self._tracer.follow((each for *_, some in alive for each in some), (), 0)
        return [
            Running(
                *(statement.session_id, process, families[statement.session_id], statement),
                is_unreadable=any(map(self._tracer.is_unreadable, sources)),
            )
            for statement, process, sources in alive
        ]

    def inferred(self, processes: list[AgentProcess], roots: list[Path]) -> list[Running]:
        if not processes:
            self._tracer, self._recent = Tracer(self._agent.name), RecentFiles()
            self._listed_for = None
            return []
        if self._agent.liveness.holds_open:
            return self._by_open_files(processes, roots)
        return self._by_folder(processes, roots)

    def _by_open_files(self, processes: list[AgentProcess], roots: list[Path]) -> list[Running]:
        holders: dict[str, AgentProcess] = {}
        sources: list[Source] = []
        for root in map(os.path.realpath, roots):
            held = {
                path: process
                for process in processes
                for path in process.open_files
                if is_within(path, root)
            }
            titles = self._agent.liveness.titles
            for path in [*held, *([f"{root}/{titles}"] if held and titles else [])]:
                sources += discover_path(self._agent.layout, root, path, {}).sources
            holders |= held
        found = []
        for session_id, traces in self._tracer.follow(sources, (), 0).items():
            own = (each for each in traces if each.active_at and not each.origin.subagent)
            if holder := next(filter(None, (holders.get(each.source.path) for each in own)), None):
                found.append(Running(session_id, holder, traces))
        return found

    def _by_folder(self, processes: list[AgentProcess], roots: list[Path]) -> list[Running]:
        """Each process, the newest first, takes the last session to be active in its folder."""
        since = min(process.started_at for process in processes)
        sources = [
            each for each in self._recent_sources(roots, processes) if each.modified_at > since
        ]
        families = self._tracer.follow(sources, (*(each.cwd for each in processes),), since)
        unclaimed = sorted(families, key=lambda name: max(t.active_at for t in families[name]))
        found = []
        for process in sorted(processes, key=lambda process: -process.started_at):
            candidates = (Running(name, process, families[name]) for name in reversed(unclaimed))
            if running := next(filter(_may_be_its_session, candidates), None):
                unclaimed.remove(running.session_id)
                found.append(running)
        return found

    def _recent_sources(self, roots: list[Path], processes: list[AgentProcess]) -> list[Source]:
        recent, pids = self._recent, [process.pid for process in processes]
        if (occasion := (roots, pids, time.monotonic() // LISTING_SECONDS)) != self._listed_for:
            recent.replace(list_sources(self._agent, roots), roots)
            self._listed_for = occasion
        else:
            for path in recent.poll(thorough=True):
                for root in (root for root in recent.roots if is_within(path, root)):
                    recent.add(discover_path(self._agent.layout, root, path, recent.folders))
        return [*recent.sources.values()]


def _may_be_its_session(running: Running) -> bool:
    process, own = running.process, running.own
    if not own or running.active_at < format_time(process.started_at):
        return False
    folders = {place.cwd for trace in own for place in trace.places if place.cwd}
    return not folders or process.cwd in map(_real, folders)


def _real(folder: str) -> str:
    return folder if "\0" in folder else os.path.realpath(folder)
