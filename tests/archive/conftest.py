import pytest

from tests.archive.fleet import Fleet


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture
def laptop(fleet):
    return fleet.join("laptop")
