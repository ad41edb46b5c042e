"""The `ox` program. Every change to a ledger goes through it."""

import re
import subprocess
from pathlib import Path

import msgspec
from msgspec import Struct

from agentlogd.core.processes import run_process
from agentlogd.core.text import one_line
from agentlogd.review.ledger import OxSession
from agentlogd.review.problems import FailureMode, StepFailedError
from agentlogd_exporters.decoding import load_object

STATUS_TIMEOUT_SECONDS = 5
TIMEOUT_SECONDS = 600
MAX_OUTPUT_BYTES = 1 << 20

_OBJECT_NOT_FOUND = re.compile(r"server error 404 for (?:sha256:)?([0-9a-f]{8,64})")


class _Answer(Struct):
    succeeded: bool
    stdout: bytes = b""
    text: str = ""  # All that it printed, on one line.

    @property
    def json(self) -> dict[str, object]:
        return load_object(self.stdout[self.stdout.find(b"{") : self.stdout.rfind(b"}") + 1])


def daemon_state(project: Path) -> str:
    """`running`, `starting`, `stopped`, or `unknown` if ox does not say."""
    status = _run(project, "daemon", "status", "--json", timeout=STATUS_TIMEOUT_SECONDS).json
    if status.get("starting"):
        return "starting"
    if "running" not in status:
        return "unknown"
    return "running" if status["running"] else "stopped"


def download(project: Path, session: OxSession) -> None:
    """Have ox fill the cache. Raises StepFailedError."""
    answer = _run(project, "session", "download", session.name)
    if answer.succeeded:
        return
    if lost := _OBJECT_NOT_FOUND.findall(answer.text):
        transcript = session.transcript_object
        if transcript and transcript.sha256.startswith(tuple(lost)):
            raise StepFailedError(
                FailureMode.PHANTOM_OID, f"the server has no object {transcript.sha256}"
            )
    elif "HTTP 404" in answer.text:
        raise StepFailedError(FailureMode.LEDGER_MISSING, "the server does not know this ledger")
    raise StepFailedError(FailureMode.NETWORK_ERROR, f"the download failed: {answer.text}")


def push_summary(project: Path, session: OxSession, summary: object) -> None:
    """Raises StepFailedError unless the summary reached the ledger."""
    words = ("session", "push-summary", "--file", "-", "--session-dir", str(session.folder))
    answer = _run(project, *words, stdin=msgspec.json.encode(summary))
    reply = answer.json
    if not (answer.succeeded and reply.get("success") is True):
        raise StepFailedError(
            FailureMode.NOT_PUSHED, f"ox said: {reply.get('error') or answer.text}"
        )
    # ox also calls it a success when it has thrown the summary away.
    if (disposition := reply.get("disposition") or "upload") != "upload":
        raise StepFailedError(
            FailureMode.NOT_PUSHED, f"ox answered with the disposition {disposition}"
        )


def remove(project: Path, session: OxSession) -> None:
    """Remove every session whose name contains this one's. Raises StepFailedError."""
    answer = _run(project, "session", "remove", session.name, "--force")
    # ox only warns when it cannot change the ledger.
    if session.folder.exists():
        raise StepFailedError(FailureMode.NOT_REMOVED, f"its folder is still there: {answer.text}")
    if not answer.succeeded:
        detail = f"its folder is gone, but perhaps only on this machine: {answer.text}"
        raise StepFailedError(FailureMode.NOT_PUSHED, detail, "Run `ox doctor` in the project.")


def _run(
    project: Path, *words: str, stdin: bytes = b"", timeout: float = TIMEOUT_SECONDS
) -> _Answer:
    try:
        done = run_process(["ox", *words], stdin, timeout, None, project, MAX_OUTPUT_BYTES)
    except OSError as error:
        return _Answer(False, text=f"ox cannot be started: {error.strerror}")
    except subprocess.SubprocessError:
        return _Answer(False, text="ox did not come to an end")
    text = one_line((done.stderr + b"\n" + done.stdout).decode(errors="replace"))
    return _Answer(not done.returncode, done.stdout, text or f"exit {done.returncode}")
