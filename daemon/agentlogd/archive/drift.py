"""The shape that a clone should have, and how one differs from it. Looking changes nothing."""

import os
from contextlib import suppress

from agentlogd.archive import layout
from agentlogd.archive.clone import CLONE_SETTINGS, Clone, nul_split, without_password
from agentlogd.archive.errors import EXIT_REFUSED, name_some
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import write_file
from agentlogd.health.hosts import HEALTH

BLOB_FILTER = "blob:none"
# It outranks every .gitattributes, so nothing from the remote can convert or filter a file.
ATTRIBUTES = b"* -text -filter -ident -working-tree-encoding\n"
# What a file manager or Obsidian leaves behind is nobody's work.
EXCLUDES = b".DS_Store\nThumbs.db\n.directory\n.obsidian/\n"


def cone(host: str) -> list[str]:
    return [HEALTH, layout.host_folder(host)]


def in_cone(path: str, host: str) -> bool:
    parent = os.path.dirname(path)
    return parent in ("", layout.SESSIONS) or path.startswith(tuple(f"{f}/" for f in cone(host)))


def apply_settings(clone: Clone) -> None:
    for key, value in CLONE_SETTINGS.items():
        clone.git("config", key, value)
    write_file(clone.git_folder / "info/attributes", ATTRIBUTES)
    if not (clone.git_folder / "info/exclude").exists():
        write_file(clone.git_folder / "info/exclude", EXCLUDES)


def settings_drift(clone: Clone, url: str) -> list[str]:
    found = []
    if (origin := clone.setting("remote.origin.url")) != url:
        origin, url = without_password(origin), without_password(url)
        found.append(f"the clone's origin is {origin or 'not set'}, and the config says {url}")
    attributes = b""
    with suppress(FileNotFoundError):
        attributes = (clone.git_folder / "info/attributes").read_bytes()
    if not attributes.endswith(ATTRIBUTES):
        found.append("the clone's info/attributes no longer keeps git from converting files")
    return found


def cone_drift(clone: Clone) -> list[str]:
    has_cone = clone.setting("core.sparseCheckout") == "true"
    blob_filter = clone.setting("remote.origin.partialclonefilter")
    if not clone.sparse:
        narrowed = {"a cone": has_cone, "a blob filter": blob_filter}
        return [f"the clone should be full, and has {what}" for what in narrowed if narrowed[what]]
    found = []
    folders = sorted(clone.git("sparse-checkout", "list").splitlines()) if has_cone else []
    if folders != cone(clone.host):
        wanted = " and ".join(cone(clone.host))
        found.append(f"the cone is {name_some(folders) or 'off'}, and should be {wanted}")
    if blob_filter != BLOB_FILTER:
        found.append(f"the blob filter is {blob_filter or 'off'}, and should be {BLOB_FILTER}")
    return found


def content_drift(clone: Clone) -> list[str]:
    """What a sparse clone holds that it should not, on disk or among git's objects."""
    if not clone.sparse:
        return []
    on_disk = [
        path
        for top in sorted(os.listdir(clone.path))
        if not top.startswith(".")
        for path in layout.files_under(clone.path / top, f"{top}/")
    ]
    outside = {
        "on disk": [path for path in on_disk if not in_cone(path, clone.host)],
        "in the object store": _foreign_blobs(clone),
    }
    return [
        f"files outside the cone are {where}: {name_some(paths)}"
        for where, paths in outside.items()
        if paths
    ]


def _foreign_blobs(clone: Clone) -> list[str]:
    """Two hosts may have a file of the same content, and then it is this host's too."""
    present = set(clone.git("cat-file", "--batch-all-objects", "--batch-check").split())
    words = ("--format=", "--raw", "--no-abbrev", "--no-renames", "--no-show-signature", "-z")
    fields = nul_split(clone.git("log", "--all", "--root", *words))
    foreign, own = {}, set()
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        blob = header.split()[3]
        if in_cone(path, clone.host):
            own.add(blob)
        elif blob in present:
            foreign[blob] = path
    return sorted({path for blob, path in foreign.items() if blob not in own})


def require_shape(clone: Clone, url: str) -> None:
    """Refuse the drift that would send data to the wrong place, alter it, or fetch too much."""
    if drift := settings_drift(clone, url) or (cone_drift(clone) if clone.sparse else []):
        raise AgentlogdError(drift[0], "Run `agentlogd archive check --repair`.", EXIT_REFUSED)
