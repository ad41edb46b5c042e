"""The pi coding agent: a JSONL file per session, which holds a tree of entries."""

from collections.abc import Mapping
from pathlib import Path

from agentlogd_exporters.agent import Agent, deferred
from agentlogd_exporters.discovery import Layout
from agentlogd_exporters.events import Origin
from agentlogd_exporters.files import read_object
from agentlogd_exporters.liveness import Liveness
from agentlogd_exporters.session_ids import is_plain
from agentlogd_exporters.values import text

DEFAULT_ROOT = ".pi/agent"
OH_MY_PI_ROOTS = (".omp/agent", ".omp/profiles/*/agent")
AGENT_VARIABLE = "PI_CODING_AGENT_DIR"
SESSION_VARIABLE = "PI_CODING_AGENT_SESSION_DIR"

STEM = r"\d{4}-\d\d-\d\dT[\d-]+Z_[^/]+"
# Oh My Pi 17.2.5 to 17.2.8 named a project's folder like this.
HASHED = r"(?:home|tmp|abs)-[^/]*-[0-9a-f]{64}"
_PROJECT = rf"(?:sessions/-[^/]*|--[^/]*--|(?:sessions/)?{HASHED})"
# Sub-agents lie at any depth under a session's folder. So do second copies of their transcripts
# in another format, and the model's scratch files.
_SUBAGENTS = rf"(?:{_PROJECT}/)?{STEM}(?:/(?!\.|(?:subagent-artifacts|local)(?:/|\Z))[^/]+)*"

# A root is pi's own folder or one named for sessions. The latter may hold anything else too, so
# outside a project's folder only the names that pi gives are taken, and no file counts as unknown.
LAYOUT = Layout(
    folders=rf"sessions(?:/[^/]+)?|{_PROJECT}|{_SUBAGENTS}",
    sources=rf"(?:{_PROJECT}|{_SUBAGENTS})/[^/]+\.jsonl|(?:sessions/(?:[^/]+/)?)?{STEM}\.jsonl",
    session_folders=_PROJECT,
    ignored=r".*/(?:\.[^/]+|[^/]+\.(?:tmp|bak|lock)|subagent-artifacts)",
)


def _override_roots(environment: Mapping[str, str]) -> list[Path]:
    """Another agent folder, and the folders named for session files alone."""
    home = Path(environment.get("HOME") or Path.home())

    def expand(folder: str) -> Path:
        return home / folder[2:] if folder == "~" or folder.startswith("~/") else Path(folder)

    moved = environment.get(AGENT_VARIABLE)
    agent_folders = [home / DEFAULT_ROOT, *([expand(moved)] if moved else [])]
    named = [moved, environment.get(SESSION_VARIABLE), *map(_session_folder, agent_folders)]
    # A relative folder lies in whichever project pi was started in.
    roots = (expand(folder) for folder in named if folder and "\0" not in folder)
    return list(dict.fromkeys(root for root in roots if root.is_absolute()))


def _session_folder(agent_folder: Path) -> str | None:
    return text(read_object(f"{agent_folder}/settings.json").get("sessionDir"))


def _resume_command(origin: Origin) -> list[str] | None:
    if origin.subagent or not is_plain(origin.session_id):
        return None
    # Only where a session is kept tells that it is Oh My Pi's.
    for root in (root for pattern in OH_MY_PI_ROOTS for root in Path.home().glob(pattern)):
        if any(root.glob(f"sessions/*/*_{origin.session_id}.jsonl")):
            profile = [] if root.parent.name == ".omp" else ["--profile", root.parent.name]
            return ["omp", *profile, "--resume", origin.session_id]
    return ["pi", "--session", origin.session_id]


AGENT = Agent(
    name="pi",
    title="pi",
    version=2,
    default_roots=(DEFAULT_ROOT, *OH_MY_PI_ROOTS),
    variables=(AGENT_VARIABLE, SESSION_VARIABLE),
    override_roots=_override_roots,
    layout=LAYOUT,
    read=deferred(f"{__name__}.session", "read_session"),
    resume_command=_resume_command,
    liveness=Liveness(("pi", "omp")),
    order=deferred(f"{__name__}.session_files", "oldest_first"),
    credentials=("auth.json", "oauth.json"),
)
