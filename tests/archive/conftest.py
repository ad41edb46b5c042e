from contextlib import ExitStack

import pytest

from agentlogd.archive import exchange
from tests.archive.fleet import Fleet


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_PAUSE_SECONDS", 0)
    return Fleet(tmp_path)


@pytest.fixture
def laptop(fleet):
    return fleet.join("laptop")


@pytest.fixture
def as_host():
    """Be a host for the rest of the test, and get its config."""
    with ExitStack() as stack:
        yield lambda host: stack.enter_context(host.in_process())
