"""A home that a release wrote, in a tar file, and the two ways in which a test gets it back.

| In the tar file | Content |
|---|---|
| `dev/` | The home, which was `/srv/dev` |
| `remote.git/` | The archive's remote |
| `later/` | The agents' files once they have gone on working |
| `answers.json` | What the release answered, before that work and after it |

Stored state knows a file by its path and inode, so any plain copy is read again from the start.
`moved_home` is such a copy, as after a restore from a backup. An upgrade is different: so in a
`private_place`, each file is unpacked to its old path and with its old inode.
"""

import json
import os
import subprocess
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.home import PROGRAM, Home

PACKED = Path(__file__).with_name("home.tar.xz")
PLACE = Path("/srv")
PRIVATE_NAMESPACES = ("unshare", "--map-root-user", "--mount", "--uts")
# Only these name the remote in a way that has to lead to it.
FILES_WITH_REMOTE = (".config/agentlogd/config.toml", ".local/share/agentlogd/archive/.git/config")


class PackedHome(Home):
    """`top` is where this process finds the files, and `place` is where a command does."""

    def __init__(self, top, place, prefix=(), program=PROGRAM):
        super().__init__(top / "dev")
        self.top, self.prefix = top, prefix
        self.command = (*prefix, program)
        self.env["HOME"] = str(place / "dev")
        self.remote = place / "remote.git"

    @property
    def answers(self):
        return json.loads((self.top / "answers.json").read_bytes())

    def shell(self, *words):
        done = subprocess.run([*self.prefix, *words], env=self.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace")

    def in_remote(self, *words):
        return self.shell("git", "-C", self.remote, *words)

    def go_on(self):
        """Let the agents work on."""
        copy_changes(self.top / "later", self.path)


def copy_changes(source, target):
    """A file that is there already keeps its inode, as when an agent appends to it."""
    for path in filter(Path.is_file, source.rglob("*")):
        copy = target / path.relative_to(source)
        if not copy.exists() or copy.read_bytes() != path.read_bytes():
            copy.parent.mkdir(0o700, parents=True, exist_ok=True)
            copy.touch(0o600)
            copy.write_bytes(path.read_bytes())


@contextmanager
def private_place(program=PROGRAM):
    """An empty home at `PLACE`, on a file system that only its own commands see."""
    script = f"mount -t tmpfs -o size=4g,mode=700 tmpfs {PLACE} && echo mounted && read end"
    command = [*PRIVATE_NAMESPACES, "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        enter = ("nsenter", f"--target={holder.pid}", "-U", "-m", "-u", "--preserve-credentials")
        yield PackedHome(Path(f"/proc/{holder.pid}/root{PLACE}"), PLACE, enter, program)


def pack(top, tar, pattern="**/*"):
    for path in sorted(top.glob(pattern)):
        info, entry = path.stat(), tarfile.TarInfo(str(path.relative_to(top)))
        entry.mode, entry.mtime = info.st_mode & 0o777, int(info.st_mtime)
        # The cache's seal holds its time to the nanosecond.
        entry.pax_headers = {"comment": f"{info.st_ino} {info.st_mtime_ns}"}
        if path.is_dir():
            entry.type = tarfile.DIRTYPE
            tar.addfile(entry)
        else:
            entry.size = info.st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)


def inode_and_time(entry):
    return tuple(map(int, entry.pax_headers["comment"].split()))


def unpack(top, keep_inodes):
    """Returns whether each file has its old inode."""
    with tarfile.open(PACKED) as tar:
        entries = tar.getmembers()
        contents = {entry: tar.extractfile(entry).read() for entry in entries if entry.isfile()}
    # Files come before folders, which would use up their numbers.
    files = {}
    for number, entry in enumerate(sorted(contents, key=inode_and_time)):
        inode, modified = inode_and_time(entry)
        files[entry] = path = top / f"unpacking-{number}"
        path.touch()
        while keep_inodes and path.stat().st_ino < inode:  # A tmpfs counts them up from 1.
            path.unlink()
            path.touch()
        path.write_bytes(contents[entry])
        os.utime(path, ns=(modified, modified))
    for entry in entries:
        if entry.isdir():
            (top / entry.name).mkdir(exist_ok=True)
        else:
            files[entry].rename(top / entry.name)
        (top / entry.name).chmod(entry.mode)
    return all((top / entry.name).stat().st_ino == inode_and_time(entry)[0] for entry in files)


def moved_home(top):
    home = PackedHome(top, top)
    unpack(top, keep_inodes=False)
    for path in (home.path / name for name in FILES_WITH_REMOTE):
        path.write_text(path.read_text().replace(f"{PLACE}/remote.git", str(home.remote)))
    return home
