"""A stand-in for launchctl that really starts the job, in launchd's bare environment.

It keeps its state in the home. As the real one may, it refuses a job just after a bootout.
"""

import os
import plistlib
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HOME = Path.home()
LOADED, STOPPING = HOME / "launchd.pid", HOME / "launchd.stopping"


def bootstrap(domain, plist):
    if LOADED.exists() or STOPPING.exists():
        STOPPING.unlink(missing_ok=True)
        print("Bootstrap failed: 5: Input/output error", file=sys.stderr)
        return 5
    job = plistlib.loads(Path(plist).read_bytes())
    bare = {"HOME": str(HOME), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
    with open(job.get("StandardErrorPath", os.devnull), "ab") as errors:
        process = subprocess.Popen(
            job["ProgramArguments"],
            env=bare | job["EnvironmentVariables"],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            umask=job["Umask"],
            start_new_session=True,
        )
    LOADED.write_text(str(process.pid))
    return 0


def bootout(target):
    if not LOADED.exists():
        print("Boot-out failed: 3: No such process", file=sys.stderr)
        return 3
    with suppress(ProcessLookupError):
        os.kill(int(LOADED.read_text()), signal.SIGTERM)
    LOADED.rename(STOPPING)
    return 0


if __name__ == "__main__":
    with (HOME / "launchctl.calls").open("a") as calls:
        print(*sys.argv[1:], file=calls)
    verbs = {"bootstrap": bootstrap, "bootout": bootout}
    verbs["enable"] = verbs["print"] = lambda target: 0
    sys.exit(verbs[sys.argv[1]](*sys.argv[2:]))
