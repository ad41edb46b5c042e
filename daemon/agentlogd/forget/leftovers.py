"""What `forget` cannot clean, and what the user can do about it."""

import os
from dataclasses import dataclass
from pathlib import Path

from agentlogd.core import projects
from agentlogd.core.config import Config
from agentlogd.core.host_identity import host_name
from agentlogd.forget.secret import Secret
from agentlogd.forget.stock import StoredSession
from agentlogd.log.folder import REPOSITORY_LOGS, LogFolder
from agentlogd.sources.listing import list_sources
from agentlogd_exporters import load_agent

# Beyond this many sessions, the agent's root says more than a list of files.
MAX_SESSIONS_TO_LOCATE = 200


@dataclass
class Leftover:
    what: str
    paths: list[str]
    steps: list[str]


def find_leftovers(
    config: Config, sessions: list[StoredSession], cleaned: list[Path], secret: Secret | None
) -> list[Leftover]:
    found = [
        Leftover(
            "the agents' own files, here or on another host.",
            _native_files(config, sessions),
            ["Delete each session in its agent: a database holds other sessions too."],
        )
    ]
    if others := _other_logs(sessions, cleaned):
        step = "Run this command again with --output for each."
        found.append(Leftover("logs that were written by `--once --repo`.", others, [step]))
    if repositories := [str(repo.path) for repo in config.repos]:
        step = "Run `agentlogd audit` there again, and see whether git has an earlier report."
        found.append(Leftover("the audit's reports, which quote commands.", repositories, [step]))
    if config.archive.remote or config.archive.path.exists():
        steps = [
            "Remove it, wiki included, with `git filter-repo` in a new clone; force-push.",
            "Then on each host: delete the clone, and run this command and `archive init`.",
        ]
        what = "the archive and its git history, on the remote and in every clone."
        found.append(Leftover(what, [str(config.archive.path)], steps))
    if secret:
        step = "Revoke the secret and make a new one."
        found.append(Leftover("the model's provider has seen it, and so may backups.", [], [step]))
        for leftover in found:
            leftover.paths = [*map(secret.redact, leftover.paths)]
    return found


def _native_files(config: Config, sessions: list[StoredSession]) -> list[str]:
    this_host = host_name(config)
    sessions = [found for found in sessions if found.native_files or found.host == this_host]
    paths: list[str] = []
    for provider in dict.fromkeys(session.provider for session in sessions):
        own = [session for session in sessions if session.provider == provider]
        roots = config.roots(agent := load_agent(provider))
        if len(own) > MAX_SESSIONS_TO_LOCATE:
            paths += map(str, roots)
            continue
        listed = [source.path for source in list_sources(agent, roots).sources]
        for session in own:
            named = [path for path in listed if session.session_id and session.session_id in path]
            paths += sorted({*session.native_files, *named}) or map(str, roots)
    return [*filter(os.path.exists, dict.fromkeys(paths))]


def _other_logs(sessions: list[StoredSession], cleaned: list[Path]) -> list[str]:
    folders = {origin.cwd for session in sessions for origin in session.origins if origin.cwd}
    logs = {Path(projects.repository_of(name) or name, REPOSITORY_LOGS) for name in folders}
    return sorted(str(log) for log in logs - set(cleaned) if os.path.isdir(LogFolder(log).kept))
