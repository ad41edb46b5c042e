"""Where ox keeps ledgers, and which project each belongs to."""

import glob
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from agentlogd.core.errors import UsageError
from agentlogd.core.paths import absolute, xdg_base
from agentlogd.core.projects import repository_of
from agentlogd.review.ledger import read_object, read_small_file
from agentlogd_exporters.agent import UnreadableError

PROJECT_CONFIG = ".sageox/config.json"
A_SESSION = "sessions/????-??-??T??-??-*/meta.json"

_REPO_ID = re.compile(r"\w[\w.-]*")
_SERVICE_PREFIX = re.compile(r"\A(?:api|www|app|git)\.")


class Project(Struct, frozen=True):
    folder: Path
    repo_id: str
    slug: str


class Ledger(Struct, frozen=True):
    path: Path
    project: Project | None = None  # A ledger can outlive its project.


def find_ledgers(folders: Iterable[Path] = ()) -> list[Ledger]:
    """The ledgers of the projects among `folders`, any that is one, and all in ox's own places."""
    found = []
    for folder in folders:
        if project := read_project(folder):
            found += ledgers_of(project)
        elif os.path.isdir(folder / "sessions") and _matching(folder, A_SESSION):
            found.append(Ledger(folder))
    found += [Ledger(path) for data in _data_folders() for path in _matching(data, "*/ledgers/*")]
    return _existing(sorted(found, key=lambda ledger: ledger.project is None))


def ledgers_of(project: Project) -> list[Ledger]:
    """First the ledger that ox uses, then any that an older ox left behind."""
    checkout = Path(repository_of(str(project.folder)) or project.folder)
    homes = [project.folder, checkout]
    candidates = [
        *filter(None, map(_configured_ledger, homes)),
        *(data / project.slug / "ledgers" / project.repo_id for data in _data_folders()),
        *(Path(f"{home}_sageox", project.slug, "ledger") for home in homes),
        *(Path(f"{home}_sageox_ledger") for home in homes),
    ]
    return _existing(Ledger(path, project) for path in candidates)


def read_project(folder: Path) -> Project | None:
    settings = read_object(folder / PROJECT_CONFIG) or {}
    repo_id = settings.get("repo_id")
    if not (isinstance(repo_id, str) and _REPO_ID.fullmatch(repo_id)):
        return None
    return Project(folder, repo_id, _slug(str(settings.get("endpoint") or "sageox.ai")))


def project_around(folder: Path) -> Project | None:
    """The project that holds `folder`. A worktree counts as its main checkout."""
    checkout = Path(repository_of(str(folder)) or folder)
    return next(filter(None, map(read_project, [folder, *folder.parents, checkout])), None)


def require_ledgers(folder: Path) -> list[Ledger]:
    """The ledgers of the project that holds `folder`. Raises UsageError if there is none."""
    if not (project := project_around(folder)):
        raise UsageError(
            f"{folder} is not in an ox project: no {PROJECT_CONFIG} with a repo_id was found",
            "Name the project's folder with --project.",
        )
    if not (ledgers := ledgers_of(project)):
        problem = f"the ledger of {project.folder} is not on this machine"
        raise UsageError(problem, "Run `ox sync` in that folder.")
    return ledgers


def local_recordings(project: Project) -> list[Path]:
    """The folders of sessions that were recorded on this machine, shared or not."""
    caches = [xdg_base("XDG_CACHE_HOME", ".cache"), Path.home() / ".cache"]
    pattern = f"sageox/sessions/{project.repo_id}/sessions/*"
    return [folder for cache in dict.fromkeys(caches) for folder in _matching(cache, pattern)]


def _slug(endpoint: str) -> str:
    try:
        host = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").hostname or ""
    except ValueError:
        host = ""
    return "localhost" if host == "127.0.0.1" else _SERVICE_PREFIX.sub("", host)


def _configured_ledger(folder: Path) -> Path | None:
    try:
        text = read_small_file(folder / ".sageox/config.local.toml").decode("utf-8-sig")
        path = tomllib.loads(text)["ledger"]["path"]
        return absolute(folder / os.path.expanduser(path)) if path else None
    except (OSError, UnreadableError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _data_folders() -> list[Path]:
    """Both are searched, as a service does not have the variables of the user's shell."""
    folders = [
        xdg_base("XDG_DATA_HOME", ".local/share") / "sageox",
        Path.home() / ".sageox/data",
    ]
    return folders[::-1] if os.environ.get("OX_XDG_DISABLE") else folders


def _matching(folder: Path, pattern: str) -> list[Path]:
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]


def _existing(ledgers: Iterable[Ledger]) -> list[Ledger]:
    distinct: dict[str, Ledger] = {}
    for ledger in ledgers:
        if os.path.isdir(ledger.path):
            distinct.setdefault(os.path.realpath(ledger.path), ledger)
    return list(distinct.values())
