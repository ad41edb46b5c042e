import pytest

from tests.archive.fleet import Fleet
from tests.wiki.hosts import Host


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture
def remote(fleet):
    return fleet.remote


@pytest.fixture
def join(tmp_path, remote):
    """Gives a new host of the archive."""

    def new_host(alias, *flags, config=""):
        return Host(tmp_path / alias, remote.as_uri(), alias, flags, config)

    return new_host


@pytest.fixture
def server(home, remote):
    """The ingest host. Code that runs in the test's own process has the same home."""
    return Host(home.path, remote.as_uri(), "server", ["--ingest"])
