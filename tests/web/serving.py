"""The real `agentlogd ui`, on a free loopback port of a scratch home."""

import http.client
import shutil
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.home import PROGRAM, wait_for


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Server:
    def __init__(self, process):
        self.process = process
        self.printed = process.stdout.readline().strip()
        assert self.printed.startswith("http://127.0.0.1:"), self.printed or process.stderr.read()
        self.address, _, self.token = self.printed.partition("/?token=")
        self.port = urlsplit(self.address).port
        self.cookie = (
            self.get(f"/?token={self.token}", Cookie="").headers["Set-Cookie"].split(";")[0]
        )

    def get(self, path, method="GET", **headers):
        """With the cookie, unless another is given. An underscore in a header's name is a dash."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if "Cookie" not in headers:
            headers["Cookie"] = self.cookie
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def wait_for_import(self):
        wait_for(lambda: "notice progress" not in self.get("/pulse").text, seconds=120)


@contextmanager
def serving(env, *words, browser=False, listen="127.0.0.1:0"):
    command = [PROGRAM, "ui", *words, *["--no-browser"] * (not browser)]
    command += ["--listen", listen] if listen else []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
