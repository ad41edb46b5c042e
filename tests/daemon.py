"""The real daemon, on a free loopback port of a scratch home."""

import json
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.home import PROGRAM, wait_for

ANY_PORT = "127.0.0.1:0"
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Daemon:
    def __init__(self, home, *words, prefix=(), listen=ANY_PORT):
        self.home = home
        command = [*prefix, PROGRAM, *(("--listen", listen) if listen else ()), *words]
        self.process = subprocess.Popen(command, env=home.env, cwd=home.path)
        self.address = None

    def wait_until_up(self):
        def announced():
            assert self.process.poll() is None, "the daemon has exited"
            path = self.home.output / ".agentlogd-kept/daemon.json"
            note = json.loads(path.read_bytes()) if path.exists() else {}
            return note.get("pid") == self.process.pid and note["address"]

        self.address = wait_for(announced)

    def get(self, route):
        """The status and the text of a reply."""
        try:
            with NO_PROXY.open(f"http://{self.address}{route}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels; None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"agentlogd_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def log(self):
        return (self.home.state / "agentlogd.log").read_text()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)


@contextmanager
def running(home, *words, **options):
    daemon = Daemon(home, *words, **options)
    try:
        daemon.wait_until_up()
        yield daemon
    finally:
        daemon.process.kill()
        daemon.process.wait()
