"""Who gets in, over plain HTTP."""

import socket

import psutil
import pytest

from tests.home import snapshot, wait_for
from tests.web.serving import serving

PATHS = ("/", "/sessions", "/pulse", "/static/script.js", "/nowhere")


@pytest.fixture
def server(site):
    return site.server


def is_refused(reply, status=403):
    return (
        reply.status == status
        and "checkout" not in reply.text
        and "Set-Cookie" not in reply.headers
    )


def test_the_token_moves_from_the_address_to_a_cookie(server):
    reply = server.get(f"/sessions?q=retry&token={server.token}", Cookie="")
    assert (reply.status, reply.headers["Location"]) == (303, "/sessions?q=retry")
    assert {"HttpOnly", "SameSite=strict"} <= set(reply.headers["Set-Cookie"].split("; "))
    page = server.get("/sessions")
    assert "checkout" in page.text
    assert server.token not in page.text


@pytest.mark.parametrize("path", ["//other.invalid/", "/\\other.invalid", "/%2Fother.invalid"])
def test_being_let_in_never_leads_to_another_host(server, path):
    target = server.get(f"{path}?token={server.token}").headers["Location"]
    assert target[0] == "/"
    assert target[1] not in "/\\"


@pytest.mark.parametrize("path", PATHS)
def test_nothing_is_served_without_the_token(server, path):
    name = server.cookie.partition("=")[0]
    for cookie in ("", f"{name}=", f"{name}={server.token[:-1]}", f"{name}=\xe9"):
        assert is_refused(server.get(path, Cookie=cookie))
    for token in ("", "wrong", "%C3%A9", server.token + "x"):
        assert is_refused(server.get(f"{path}?token={token}", Cookie=""))


@pytest.mark.parametrize("host", ["other.invalid", "localhost.other.invalid:80", "192.0.2.1", ""])
def test_a_foreign_host_is_refused_even_with_the_token(server, host):
    assert is_refused(server.get("/sessions", Host=host))
    assert is_refused(server.get(f"/?token={server.token}", Host=host))


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "[::1]:8000", "[::1]"])
def test_a_tunnel_may_change_the_port(server, host):
    assert server.get("/pulse", Host=host).status == 200


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS"])
def test_only_reading_is_allowed(server, method):
    assert is_refused(server.get("/sessions", method), 405)


def test_another_page_of_this_machine_may_link_but_not_fetch(server):
    for use in ("empty", "iframe", "script", "image"):
        assert is_refused(server.get("/sessions", Sec_Fetch_Site="same-site", Sec_Fetch_Dest=use))
    assert (
        server.get("/sessions", Sec_Fetch_Site="same-site", Sec_Fetch_Dest="document").status == 200
    )


@pytest.mark.parametrize("path", PATHS)
def test_every_reply_has_a_strict_policy_and_is_not_cached(server, path):
    for reply in (server.get(path), server.get(path, Cookie="")):
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    "path", ["/static/../guards.py", "/static/%2e%2e/guards.py", "/static/%00"]
)
def test_only_the_static_folder_is_served(server, path):
    assert server.get(path).status == 404


def test_a_taken_port_is_explained(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = home.run("ui", "--no-browser", "--listen", address, code=1).stderr
    assert f"cannot listen on {address}: Address already in use. Free that port" in said


@pytest.mark.slow
def test_the_started_browser_gets_a_ticket_that_works_once(home):
    opened, browser = home.path / "opened", home.path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o755)
    with serving(home.env | {"BROWSER": str(browser)}, "--no-sync", browser=True) as server:
        address = wait_for(lambda: opened.exists() and opened.read_text().strip())
        assert server.token not in address
        path = address.removeprefix(server.address)
        assert server.cookie in server.get(path, Cookie="").headers["Set-Cookie"]
        assert is_refused(server.get(path, Cookie=""))


@pytest.mark.slow
def test_it_listens_on_loopback_and_leaves_nothing_behind(home):
    agent = home.agent("claude")
    agent.run(agent.start(), "make")
    before = snapshot(home.path / ".claude")
    with serving(home.env, listen=None) as server:
        server.wait_for_import()
        process = psutil.Process(server.process.pid)
        listening = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert "make" in server.get("/calls?since=all").text
        (child,) = process.children()
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert snapshot(home.path / ".claude") == before
