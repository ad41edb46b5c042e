"""Recording the archive's settings in the config file, whose comments and layout stay."""

import codecs
import stat
from pathlib import Path

import tomlkit

from agentlogd.core.storage import FILE_MODE, write_file


def record_settings(path: Path, host: str | None = None, **archive: str | bool) -> None:
    path = path.resolve()  # A dotfile manager's link must stay a link.
    data = path.read_bytes() if path.exists() else b""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else FILE_MODE
    document = tomlkit.parse(data.decode("utf-8-sig"))
    if host:
        document["host"] = host
    document.setdefault("archive", tomlkit.table()).update(archive)
    text = tomlkit.dumps(document)
    if b"\r\n" in data:
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    write_file(path, mark + text.encode(), mode=mode)
