"""Where each page is, below `wiki/`.

A name has only small ASCII letters, digits and dashes, so it is safe in a link and on any system.
"""

import re
import unicodedata
from hashlib import blake2b

import msgspec

INDEX = "index.md"
README = "README.md"
PROJECTS = "projects"
SESSIONS = "sessions"
UNDATED = "undated"
MAX_SLUG_CHARACTERS = 40

_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(?:com|lpt)\d")


def digest(*values: object) -> str:
    return blake2b(msgspec.json.encode(values), digest_size=8).hexdigest()


def session_key(provider: str, session_id: str) -> str:
    """A session's identity, which is the same on every host."""
    return digest(provider, session_id)


def day_of(ts: str) -> str:
    return match[0] if (match := _DAY.match(ts)) else UNDATED


def month_of(ts: str) -> str:
    return ts[: len("2026-03")] if _DAY.match(ts) else UNDATED


def session_page(key: str, started_at: str, project: str) -> str:
    name = "-".join(filter(None, [day_of(started_at), _slug(project), key]))
    return f"{SESSIONS}/{month_of(started_at)}/{name}.md"


def project_page(project: str) -> str:
    return f"{PROJECTS}/{_project_name(project)}.md"


def timeline_page(project: str, month: str, part: int) -> str:
    return f"{PROJECTS}/{_project_name(project)}/{month}{f'-part-{part}' * (part > 1)}.md"


def project_list_page(part: int) -> str:
    return INDEX if part == 1 else f"index-{part}.md"


def _project_name(project: str) -> str:
    """No slug has two dashes in a row, so a name with a digest never meets a plain one."""
    slug = _slug(project)
    if slug and slug == project and not _WINDOWS_DEVICE.fullmatch(slug):
        return slug
    return f"{slug or 'project'}--{digest(project)}"


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", plain))[:MAX_SLUG_CHARACTERS].rstrip("-")
