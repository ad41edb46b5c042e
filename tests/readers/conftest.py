import pytest

from tests.in_process import InProcessHome


@pytest.fixture
def home(home):
    return InProcessHome(home)
