"""Make the README's picture again, from made-up data: `python -m tests.web.screenshot`."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.daemon import running
from tests.home import Home
from tests.web.demo_home import demo_home
from tests.web.serving import chromium, serving

PICTURE = Path(__file__).parents[2] / "docs/screenshot.png"
LOCAL_HOUR = 16


@contextmanager
def afternoon():
    """The server and the demo, with a daemon, in a time zone where the day is nearly over."""
    with tempfile.TemporaryDirectory() as folder, demo_home(folder) as demo:
        home = Home(folder).real
        home.env["TZ"] = f"UTC{time.gmtime().tm_hour - LOCAL_HOUR:+}"
        home.configure('host = "laptop"\n')
        home.run("--once")
        home.run("index")
        with running(home), serving(home.env) as server:
            server.wait_for_import()
            yield server, demo


if __name__ == "__main__":
    with afternoon() as (server, _), chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900}, device_scale_factor=1.5)
        page.goto(server.printed)
        page.screenshot(path=PICTURE)
    print(PICTURE)
