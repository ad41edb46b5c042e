import os
from importlib.util import find_spec

import pytest

from tests.fleet import servers
from tests.fleet.warehouse import Warehouse


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    if not find_spec("chdb"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the extra `servers`")
    with servers.engine(tmp_path_factory.mktemp("engine")) as running:
        yield running


@pytest.fixture
def warehouse(engine, home):
    """A new database, to which `home` ships in full through a relay."""
    with servers.Relay(engine) as relay:
        made = Warehouse(engine, relay, f"fleet_{os.urandom(4).hex()}")
        made.join(home, "one")
        home.run("fleet", "init")
        yield made


@pytest.fixture
def relay():
    with servers.Relay() as running:
        yield running
