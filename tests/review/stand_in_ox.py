"""Stands in for the `ox` program, with a folder for its LFS server and real git for the rest.

`$OX_STAND_IN/faults.json` says what goes wrong, by command and session.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

SERVER = Path(os.environ["OX_STAND_IN"])
LEDGER = Path(os.environ["OX_STAND_IN_LEDGER"])
FAULTS = json.loads((SERVER / "faults.json").read_text())


def commit():
    for words in (["add", "sessions"], ["commit", "-qm", "ox", "--allow-empty"]):
        subprocess.run(["git", "-C", LEDGER, *words], check=True)


def download(name):
    fault = FAULTS.get(f"download {name}")
    if fault == "offline":
        sys.exit("Error: batch request failed: connection refused")
    if fault == "no ledger":
        sys.exit("Error: HTTP 404: ledger not found. Run 'ox sync' first")
    folder = LEDGER / "sessions" / name
    target = folder if fault == "in place" else LEDGER / ".sageox/cache/sessions" / name
    downloaded, errors = 0, []
    for file, entry in json.loads((folder / "meta.json").read_text())["files"].items():
        oid = entry["oid"].removeprefix("sha256:")
        if (target / file).exists() and (target / file).stat().st_size == entry["size"]:
            continue
        if not (SERVER / oid).exists():
            errors.append(f"server error 404 for {oid}: Object does not exist")
            continue
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(SERVER / oid, target / file)
        downloaded += 1
    if errors:
        sys.exit("Error: download errors:\n  " + "\n  ".join(errors))
    if downloaded:
        print(f"Downloaded {downloaded} files for session {name}")
    else:
        print(f"Session {name} already has local content")


def remove(pattern):
    for folder in sorted((LEDGER / "sessions").iterdir()):
        if pattern in folder.name:
            if FAULTS.get(f"remove {pattern}"):
                print("Warning: failed to remove from ledger: index.lock exists", file=sys.stderr)
                continue
            shutil.rmtree(folder)
            print(f"Removed {folder.name} (ledger)")
    if arriving := FAULTS.get("pulled"):
        (LEDGER / "sessions" / arriving).mkdir(exist_ok=True)
    commit()


def push_summary(folder):
    summary = json.load(sys.stdin)
    fault = FAULTS.get(f"push {folder.name}")
    reply = {"success": True, "type": "push_summary", "disposition": "upload"}
    if fault == "rejected":
        print(json.dumps({"success": False, "type": "push_summary", "error": "git push: denied"}))
        sys.exit(1)
    if fault == "discard":
        print(json.dumps(reply | {"disposition": "discard"}))
        return
    summary["diagrams"] = [each if isinstance(each, str) else "" for each in summary["diagrams"]]
    meta = json.loads((folder / "meta.json").read_text())
    meta |= {"title": summary["title"], "summary": summary["title"]}
    if fault == "overwritten":
        summary["summary"] = "Summary generation failed: timeout"
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "meta.json").write_text(json.dumps(meta))
    commit()
    if fault == "stray file":
        (folder / "session.html").write_text("<p>the whole transcript</p>")
    print(json.dumps(reply))


def main(words):
    with (SERVER / "calls").open("a") as calls:
        print(json.dumps(words), file=calls)
    if not Path(".sageox/config.json").exists():
        sys.exit("Error: not in a SageOx project")
    match words:
        case ["daemon", "status", "--json"]:
            running = {"running": True, "pid": 4242, "last_sync": time.strftime("%FT%TZ")}
            print(json.dumps(running if FAULTS.get("daemon") else {"running": False}))
        case ["session", "download", name]:
            download(name)
        case ["session", "remove", name, "--force"]:
            remove(name)
        case ["session", "push-summary", "--file", "-", "--session-dir", folder]:
            push_summary(Path(folder))
        case _:
            sys.exit(f"Error: unknown command {words}")


if __name__ == "__main__":
    main(sys.argv[1:])
