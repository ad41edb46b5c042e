import pytest

from tests.review.team import Team


@pytest.fixture
def team(home):
    return Team(home)
