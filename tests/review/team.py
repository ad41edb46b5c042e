"""An ox project with its ledger, in a scratch home."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

REPO_ID = "repo_0001"
GOOD_SUMMARY = {
    "title": "Cache the exchange rates between requests",
    "summary": "Each request fetched the rates again, which made the price list slow. "
    "They are now kept for an hour.",
    "key_actions": ["Measured the page", "Added a cache", "Tested its expiry"],
    "outcome": "success",
    "diagrams": ["graph TD\n  A --> B"],
    "aha_moments": [{"seq": 0, "role": "user", "type": "insight", "highlight": "Rates are hourly"}],
}
WORK = [
    {"type": "user", "content": "The price list is slow. PRIVATE-WORDS"},
    {"type": "tool", "content": "", "tool_name": "Read", "tool_input": '{"file_path":"rates.py"}'},
    {"type": "assistant", "content": "It is cached now."},
]


def transcript(entries):
    header = {"type": "header", "metadata": {"version": "1.0"}}
    numbered = [{"seq": seq, **entry} for seq, entry in enumerate(entries)]
    lines = [header, *numbered, {"type": "footer", "entry_count": len(entries)}]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def pointer(content):
    oid = hashlib.sha256(content).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


class Team:
    def __init__(self, home):
        self.home = home
        self.project = home.path / "shop"
        self.ledger = home.path / ".local/share/sageox/sageox.ai/ledgers" / REPO_ID
        self.server = home.path.parent / "server"
        for folder in (self.project / ".sageox", self.ledger / "sessions", self.server):
            folder.mkdir(parents=True)
        settings = {"repo_id": REPO_ID, "endpoint": "https://api.sageox.ai:443"}
        (self.project / ".sageox/config.json").write_text(json.dumps(settings))
        self.stage_faults({})

    def add(self, name, *, meta=None, summary=(), work=WORK, cached=False, uploaded=True):
        """A healthy session, but for the keys given. `summary=None` leaves that file out."""
        folder = self.ledger / "sessions" / name
        folder.mkdir()
        content = transcript(work) + b"\n" * len(list(folder.parent.iterdir()))  # Each its own.
        oid = hashlib.sha256(content).hexdigest()
        fields = {
            "username": "dev",
            "title": GOOD_SUMMARY["title"],
            "entry_count": 12,
            "files": {"raw.jsonl": {"oid": f"sha256:{oid}", "size": len(content)}},
        }
        (folder / "meta.json").write_text(json.dumps(fields | (meta or {})))
        (folder / "raw.jsonl").write_text(pointer(content))
        if summary is not None:
            (folder / "summary.json").write_text(json.dumps(GOOD_SUMMARY | dict(summary)))
        if uploaded:
            (self.server / oid).write_bytes(content)
        if cached:
            self.cache(name).parent.mkdir(parents=True)
            self.cache(name).write_bytes(content)
        return folder

    def cache(self, name):
        return self.ledger / ".sageox/cache/sessions" / name / "raw.jsonl"

    def git(self, *words):
        command = ["git", "-C", self.ledger, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def commit(self):
        self.git("init", "-q")
        self.git("config", "user.name", "test")
        self.git("config", "user.email", "test@example.invalid")
        self.git("add", "sessions")
        self.git("commit", "-qm", "Sessions", "--allow-empty")

    def install_ox(self):
        script = Path(__file__).with_name("stand_in_ox.py")
        program = self.server / "bin/ox"
        program.parent.mkdir()
        program.write_text(
            f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(script)])} "$@"'
        )
        program.chmod(0o700)
        self.home.env |= {
            "PATH": f"{program.parent}{os.pathsep}{self.home.env['PATH']}",
            "OX_STAND_IN": str(self.server),
            "OX_STAND_IN_LEDGER": str(self.ledger),
        }

    def stage_faults(self, faults):
        (self.server / "faults.json").write_text(json.dumps(faults))

    def ox_calls(self):
        """Each command given to ox but `daemon status`, as its verb and the session's name."""
        calls = map(json.loads, (self.server / "calls").read_text().splitlines())
        return [
            (words[1], Path(words[-1]).name if words[1] == "push-summary" else words[2])
            for words in calls
            if words[0] == "session"
        ]

    def review(self, code=None):
        report = self.home.json("review", "--project", self.project, code=code)
        return report["ledgers"][str(self.ledger)]

    def scores(self):
        sessions = self.review()["sessions"].items()
        return {name: " ".join([each["bucket"], *each["rules"]]) for name, each in sessions}
