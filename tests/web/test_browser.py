"""The pages in headless Chromium, against the real process."""

import os
import re
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import psutil
import pytest
from filelock import FileLock

from agentlogd.history.schema import LACKS_SUMS
from tests.home import Home, wait_for
from tests.web import stories
from tests.web.demo_home import Claude, perform
from tests.web.serving import Server, chromium, serving
from tests.web.stories import Edit, Run, Say

pytestmark = pytest.mark.slow
PATIENCE_MS = 60_000
MARKUP = (
    '<img src="/bait" onerror="window.ran=1"><script>window.ran=1</script>'
    " ![x](/bait) [y](javascript:window.ran=1)"
)


@pytest.fixture(scope="module")
def launch():
    """Gives the one browser, which is started by the first test that has found it installed."""
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(chromium()))


@pytest.fixture
def page(launch, require):
    """A test fails if its page has had an error, broken its policy or asked another host."""
    require("chromium", met=find_spec("playwright"), reason="needs chromium and playwright")
    faults = []
    with launch().new_context(viewport={"width": 1400, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda r: re.match("file:|http://127.0.0.1:", r.url) or faults.append(r))
        yield page
    assert faults == []


@pytest.fixture
def visit(site, page):
    def go(path):
        return page.goto(f"{site.server.address}{path}{'?&'['?' in path]}token={site.server.token}")

    return go


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """An agent and a server of their own, for the tests that add to the history."""
    home = Home(tmp_path_factory.mktemp("stage"))
    with serving(home.env) as server:
        yield Stage(home, Claude(home.path), server)


class Stage(NamedTuple):
    home: Home
    agent: Claude
    server: Server

    def open(self, page, steps, query=""):
        """Act out a session, and open its page, which comes to life once it is indexed."""
        session = perform(self.agent, stories.DOCS, datetime.now(UTC), steps=steps)
        page.goto(
            f"{self.server.address}/sessions/claude/{session.id}?token={self.server.token}{query}"
        )
        page.wait_for_selector(".call")
        return session


def focused(page):
    return page.evaluate("document.activeElement.innerText")


def test_every_page_fits_a_narrow_window(site, page, visit):
    expected = {
        "/": "1 agent is waiting for you",
        "/sessions": "Try it with a unique constraint",
        "/sessions?q=idempotency": "idempotency key",
        f"/sessions/claude/{site.demo.showcase.id}": "1 blocked",
        "/failures": "Force pushes to main are not allowed",
        "/files": "gateway.py",
        "/tools": "design-tokens",
        "/calls?outcome=blocked": "git push --force",
        "/calls?by=command": "pytest",
        "/cost": "No price is known for local-coder-32b",
        "/nowhere": "There is no such page",
    }
    page.set_viewport_size({"width": 400, "height": 800})
    for path, words in expected.items():
        visit(path)
        assert words in page.inner_text("main"), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, path


def test_a_browser_gets_in_only_by_the_printed_address(site, page):
    assert page.goto(site.server.address).status == 403
    assert "Open the whole address" in page.inner_text("main")
    page.goto(site.server.printed)
    assert page.url == f"{site.server.address}/"
    assert page.evaluate("document.cookie") == ""
    assert page.title() == "(1 waiting) Now · agentlogd"
    assert "alembic upgrade head" in page.inner_text(".live.waiting")


def test_the_address_also_works_as_a_link_on_another_site(site, page, tmp_path):
    (notes := tmp_path / "notes.html").write_text(f'<a href="{site.server.printed}">Open</a>')
    page.goto(notes.as_uri())
    page.click("a")
    page.wait_for_selector(".live.waiting")


def test_the_theme_follows_the_system_until_it_is_switched(page, visit):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    visit("/tools")
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    page.reload()
    assert background() == light


def test_a_search_by_keyboard_opens_the_hit_at_its_step(page, visit):
    visit("/cost")
    page.keyboard.press("/")
    page.keyboard.type("fake gateway ignoring\n")
    page.wait_for_url("**/sessions?q=fake+gateway+ignoring")
    page.select_option("[name=provider]", "codex")
    page.wait_for_url("**&provider=codex*")
    assert set(page.locator(".row .agent").all_inner_texts()) == {"Codex"}
    page.click("h1")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_selector(".message.focus:focus")
    assert " ".join(page.locator(".focus mark").all_inner_texts()) == "fake gateway ignores"


def test_a_session_goes_from_failure_to_failure_and_opens_its_calls(site, page, visit):
    visit(f"/sessions/claude/{site.demo.showcase.id}")
    assert page.inner_text(".prose ol strong") == "every attempt"
    for key, words in [
        ("n", "assert 2 == 1"),
        ("n", "refused"),
        ("n", "Blocked"),
        ("p", "refused"),
    ]:
        page.keyboard.press(key)
        assert words in focused(page)
    page.click("#previous-trouble")
    page.keyboard.press("Enter")
    assert "1 failed, 41 passed" in page.inner_text(".call[open] [data-whole]")
    page.click(".call:has-text('fakes.py') summary")
    assert "self.seen.add(key)" in page.inner_text(".diff .added >> nth=1")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("text=Copy resume")
    page.wait_for_selector("text=Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.endswith(f"checkout && claude --resume {site.demo.showcase.id}")


def test_sub_agents_nest_and_a_fork_leads_to_its_parent(site, page, visit):
    visit(f"/sessions/claude/{site.demo.fork.id}")
    page.click(".parent a")
    page.wait_for_url(f"**/{site.demo.showcase.id}")
    assert page.locator(".nest .call").count() == 3
    assert "Try it with a unique constraint" in page.inner_text("aside")
    visit(f"/sessions/codex/{site.demo.delegating.id}")
    page.click(".nest > summary")
    page.click(".nest .call:has-text('git log') summary")
    assert "Retry on gateway timeouts" in page.inner_text(".nest [data-whole]")


def test_a_figure_leads_to_its_calls_and_a_call_to_its_step(page, visit):
    visit("/failures")
    page.hover(".chart a[href] >> nth=-1")
    assert re.match(r"\d+ calls?\n\w{3}, \w{3} \d+", page.inner_text("#tip"))
    page.click("text=Force pushes to main")
    page.click(".row >> nth=0")
    page.wait_for_selector(".call.blocked.focus summary:focus")
    page.click("aside a:has-text('src/payments/gateway.py')")
    page.wait_for_selector("text=History of gateway.py")
    assert {"Claude Code", "Codex"} <= set(page.locator(".row .agent").all_inner_texts())


def test_a_transcripts_markup_stays_text(stage, page, tmp_path):
    def check():
        assert page.locator("main :is(img, script, a[href^=javascript])").count() == 0
        assert page.evaluate("window.ran") is None
        assert MARKUP in page.inner_text(".message.assistant").replace("\u2060", "")
        assert "\\u202e" in page.inner_text(".subject >> nth=0")

    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    steps = [Say(MARKUP), Run(f"echo \u202e {MARKUP}", f"{MARKUP} {secret}", 1)]
    session = stage.open(page, [*steps, Edit(MARKUP, "old", MARKUP)])
    for number in (3, 4):
        page.click(f"#step-{number} summary")
        assert MARKUP in page.inner_text(f"#step-{number} [data-piece] pre")
    check()
    assert secret not in page.content()
    file = tmp_path / "shared.html"
    file.write_text(stage.home.run("show", session.id, "--html").stdout)
    page.goto(file.as_uri())
    check()
    assert page.evaluate("getComputedStyle(document.body).margin") == "0px"


def test_a_live_session_is_followed_until_it_waits_and_then_its_source_goes(stage, page):
    session = stage.open(page, [Run(f"make {number}") for number in range(40)], "&follow=1")
    page.click("#step-41 summary")
    page.wait_for_selector("#step-41 [data-whole], #step-41 [data-piece] p")
    stage.agent.act(session, [*[Run("make more")] * 10, Run("make last", "no rule", 2)])
    stage.agent.begin(session, "make deploy")
    stage.agent.announce(session, os.getpid(), "waiting", waitingFor="permission prompt")
    page.wait_for_selector(".call.failed")
    box = page.wait_for_selector("#steps .live.waiting").bounding_box()
    assert box["y"] + box["height"] <= 800
    assert page.title().startswith("(1 waiting)")
    assert page.locator("#step-41[open]").count() == 1
    page.click(".brand")
    page.wait_for_selector("text=1 agent is waiting for you")
    stage.agent.announce(session, os.getpid(), "busy")
    page.wait_for_selector("text=1 agent is working")
    stage.agent.delete(session)
    page.go_back()
    page.click(".call.failed summary")
    assert "The source is gone" in page.inner_text(".call.failed [data-piece] p")


def test_the_next_failure_may_be_on_another_page_of_a_long_session(stage, page):
    stage.open(page, [Run("first", "", 1), *[Run("true")] * 220, Run("second", "", 1)])
    page.wait_for_selector("text=2 failed")
    page.keyboard.press("n")
    page.keyboard.press("n")
    page.wait_for_selector("#step-223 summary:focus")
    assert "200 earlier steps" in page.inner_text(".more")
    page.keyboard.press("p")
    page.wait_for_selector("#step-2 summary:focus")


@contextmanager
def held_up(home):
    """A server whose first round of catching up stands still until its process is resumed."""
    home.data.mkdir(parents=True, exist_ok=True)
    with FileLock(home.data / "history.lock") as lock, serving(home.env) as server:
        (child,) = wait_for(psutil.Process(server.process.pid).children)
        child.suspend()
        lock.release()
        try:
            yield server, child
        finally:
            child.resume()


def test_a_first_import_shows_its_progress_and_a_stopped_server_is_noticed(home, page):
    perform(Claude(home.path), stories.IMPORT, datetime.now(UTC))
    home.run("--once")
    with held_up(home) as (server, child):
        page.goto(server.printed)
        assert "7 calls of Claude Code" in page.inner_text(".notice.progress")
        child.resume()
        page.wait_for_selector("text=dropped the late events")
        page.wait_for_selector(".notice.progress", state="detached")
    page.wait_for_selector("#offline", state="visible")


def test_a_page_opens_by_itself_once_the_index_is_upgraded(home, page):
    perform(Claude(home.path), stories.IMPORT, datetime.now(UTC))
    home.run("sessions")
    with closing(sqlite3.connect(home.data / "history.db")) as database, database:
        database.execute("INSERT INTO settings VALUES (?, 'yes')", (LACKS_SUMS,))
    with held_up(home) as (server, child):
        page.goto(server.printed)
        assert "The index is being upgraded" in page.inner_text("main")
        child.resume()
        page.wait_for_selector("text=dropped the late events")
