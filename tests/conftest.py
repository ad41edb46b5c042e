import os
import shutil
import time

import pytest
from hypothesis import settings

from tests.home import Home
from tests.in_process import InProcessHome

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

KEPT_VARIABLES = ("CI", "PYTEST_")
# In these folders a command runs in the test's own process, unless the test asks for `home.real`.
IN_PROCESS = ("audit", "doctor", "forget", "history", "readers", "review")


def pytest_addoption(parser):
    parser.addoption("--refresh-golden", action="store_true", help="rewrite the golden logs")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    """Leave out the slow tests, unless `--slow`, `-m` or the name of their file asks for them."""
    if config.option.slow or config.option.markexpr:
        return
    named = {(config.invocation_params.dir / word.split("::")[0]).resolve() for word in config.args}
    kept, left_out = [], []
    for item in items:
        is_left_out = item.get_closest_marker("slow") and item.path.resolve() not in named
        (left_out if is_left_out else kept).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """A scratch home. Code that runs in the test's own process sees it too."""
    scratch = Home(tmp_path / "home")
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    for name, value in scratch.env.items():
        monkeypatch.setenv(name, value)
    time.tzset()
    return InProcessHome(scratch) if request.path.parent.name in IN_PROCESS else scratch


@pytest.fixture
def require():
    """Skip for a contributor whose machine lacks something. In CI, fail."""

    def check(program=None, *, met=True, reason=None):
        if not met or (program and not shutil.which(program)):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(reason or f"needs {program}")

    return check
