import pytest

from tests.in_process import InProcessHome
from tests.review.team import Team


@pytest.fixture
def home(home):
    return InProcessHome(home)


@pytest.fixture
def team(home):
    return Team(home)
