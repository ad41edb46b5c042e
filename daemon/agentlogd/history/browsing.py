"""What it takes to move about in the history: related sessions, and what there is to choose."""

from msgspec import Struct

from agentlogd.history.model import Session
from agentlogd.history.queries import History

MAX_CHOICES = 200
MAX_CHILDREN = 500
LISTED = "id NOT IN hidden AND started_at IS NOT NULL AND NOT is_memory"


class Relatives(Struct, frozen=True):
    parent: Session | None = None  # None too if it is excluded, or was never indexed.
    forks: list[Session] = []
    subagents: list[Session] = []  # Those that are sessions of their own.


class Choices(Struct, frozen=True):
    """The values for which a filter finds something."""

    providers: list[str]
    hosts: list[str]
    repos: list[str]  # Those that were last active, if there are very many.


def find_relatives(history: History, session: Session) -> Relatives:
    def having(column: str, session_id: str | None) -> list[Session]:
        rows = history.database.execute(
            f"SELECT group_concat(id) FROM sessions WHERE {column} = ? AND provider = ?"
            f" AND session_id != ? AND {LISTED} GROUP BY session_id ORDER BY min(started_at)"
            f" LIMIT {MAX_CHILDREN}",
            (session_id, session.provider, session.session_id),
        )
        return [history.session([*map(int, ids.split(","))]) for (ids,) in rows]

    children = having("parent_session_id", session.session_id)
    return Relatives(
        next(iter(having("session_id", session.parent_session_id)), None),
        [child for child in children if not child.subagent],
        [child for child in children if child.subagent],
    )


def list_choices(history: History) -> Choices:
    rows = history.database.execute(
        f"SELECT provider, host, ifnull(repo, project) FROM sessions WHERE {LISTED}"
        " GROUP BY 1, 2, 3 ORDER BY max(ended_at) DESC"
    ).fetchall()
    mask = history.mask or str
    repos = [*dict.fromkeys(mask(repo) for _, _, repo in rows if repo)][:MAX_CHOICES]
    return Choices(
        sorted({provider for provider, _, _ in rows}),
        sorted({host for _, host, _ in rows}),
        sorted(repos, key=str.casefold),
    )


def index_revision(history: History) -> str:
    """Differs once steps or usage were added, or sessions were added, hidden or removed."""
    figures = history.database.execute(
        "SELECT (SELECT max(id) FROM steps), (SELECT max(id) FROM usage),"
        " (SELECT count(*) FROM sessions), (SELECT count(*) FROM stale),"
        " (SELECT count(*) FROM hidden)"
    ).fetchone()
    return "-".join(map(str, figures))
