"""The report's three files in a repository."""

from pathlib import Path

from agentlogd.core.errors import AgentlogdError
from agentlogd.core.storage import refuse_link_out, write_file

NAME = "provider-session-ecosystem-audit"
OUTPUTS = (f"analysis/{NAME}.json", f"docs/reports/{NAME}.md", f"docs/reports/{NAME}.html")


def write_outputs(repository: Path, texts: tuple[str, str, str]) -> list[Path]:
    """Swap each file in whole, and read it back. A link in a file's place is replaced."""
    files = [repository / name for name in OUTPUTS]
    for path in files:
        refuse_link_out(repository, path.parent)
    for path, text in zip(files, texts, strict=True):
        write_file(path, data := text.encode(errors="replace"))
        if path.read_bytes() != data:
            problem = f"{path} does not hold the report that was just written to it"
            raise AgentlogdError(problem, "See what else writes there, such as the older audit.")
    return files
