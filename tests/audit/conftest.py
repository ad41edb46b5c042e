import pytest

from tests.audit.project import Project


@pytest.fixture
def project(home):
    return Project(home)
