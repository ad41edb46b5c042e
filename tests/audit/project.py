"""A git repository with agents' logs in it, for the audit to be run on."""

import json
import subprocess
from itertools import count

from tests.agents.base import append

REPORT = "provider-session-ecosystem-audit"


class Project:
    def __init__(self, home, name="projects/demo"):
        self.home = home
        self.root = home.path / name
        self.logs = self.root / "logs/orchestrator"
        self.json = self.root / f"analysis/{REPORT}.json"
        self.markdown = self.root / f"docs/reports/{REPORT}.md"
        self.html = self.root / f"docs/reports/{REPORT}.html"
        self._ids = count(1)
        self.root.mkdir(parents=True)
        self.git("init")
        self.commit({"README.md": "# Demo\n", "Makefile": "all:\n", "src/app.py": "print()\n"})

    def git(self, *words):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        return subprocess.check_output(["git", *identity, *words], cwd=self.root, text=True)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(text.encode())

    def commit(self, files):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "-m", "Change")

    def rules(self, text):
        self.write({".agentlogd/rules.toml": text})

    def old_lines(self, provider, *lines, day="20250301", logs=None):
        """Append lines as an older writer would."""
        shared = {"ts": "2025-03-01T10:00:00Z", "hook": "post", "project": "demo", "repo": "demo"}
        data = "".join(json.dumps(shared | line, ensure_ascii=False) + "\n" for line in lines)
        path = (logs or self.logs) / provider / f"session_{day}.jsonl"
        append(path, data.encode())
        return path

    def records(self, provider, *records, **where):
        """Append records as agentlogd would."""
        shared = {"v": 1, "session_id": "s1", "cwd": str(self.root), "tool_status": "success"}
        lines = (shared | {"id": f"{next(self._ids):032x}"} | record for record in records)
        return self.old_lines(provider, *lines, **where)

    def run(self, *words, code=0):
        return self.home.run(*words, "--repo", self.root, code=code)

    def audit(self, *words, code=0):
        return json.loads(self.run("audit", *words, "--json", code=code).stdout)

    def figures(self, provider, *words):
        return self.audit(*words)["providers"][provider]


def bash(command, **keys):
    return {"tool": "Bash", "cmd": command, **keys}


def read(file, **keys):
    return {"tool": "Read", "file": file, **keys}


def counts(rows):
    """A list of the report as {name: count}, in its order."""
    return {next(iter(row.values())): row["count"] for row in rows}
