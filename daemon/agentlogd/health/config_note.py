"""What the daemon makes of its config file.

The note is in the state folder, since a file that is broken does not say where the output is.
"""

from pathlib import Path

from msgspec import Struct

from agentlogd.core import paths
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import JsonFormat
from agentlogd.log.folder import LogFolder

KEEPS_OLD_CONFIG = "the daemon keeps the config that it had, and sends nothing off this machine"


class ConfigNote(Struct):
    file: str
    output: str  # Of the config in use.
    # Why the file is refused, if it is.
    problem: str = ""
    next_step: str = ""


_NOTE = JsonFormat(ConfigNote, version=1, durable=False)


def note_config(file: Path, output: Path, refusal: AgentlogdError | None) -> None:
    texts = [file, output, *((refusal.problem, refusal.next_step) if refusal else ())]
    note = ConfigNote(*(str(text).encode(errors="replace").decode() for text in texts))
    _NOTE.save(_note_file(), note)


def config_note() -> ConfigNote | None:
    """None unless the daemon that wrote it still runs."""
    note = _NOTE.load(_note_file())
    return note if note and LogFolder(Path(note.output)).daemon_is_running() else None


def _note_file() -> Path:
    return paths.state_folder() / "daemon-config.json"
