import pytest

from tests.audit.project import Project
from tests.in_process import InProcessHome


@pytest.fixture
def home(home):
    return InProcessHome(home)


@pytest.fixture
def project(home):
    return Project(home)
