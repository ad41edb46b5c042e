"""One made-up home and one server for all tests that only look."""

from typing import NamedTuple

import pytest

from tests.home import Home
from tests.web.demo_home import Demo, demo_home
from tests.web.serving import Server, serving

DAYS = 9


class Site(NamedTuple):
    home: Home
    demo: Demo
    server: Server


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("site"))
    with demo_home(home.path, DAYS) as demo, serving(home.env) as server:
        server.wait_for_import()
        yield Site(home, demo, server)
