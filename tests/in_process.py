"""A scratch home whose commands run in the test's own process, which spares their start-up."""

import os
import subprocess
from contextlib import chdir, contextmanager
from unittest.mock import patch

from click.testing import CliRunner

from agentlogd.cli.main import agentlogd
from agentlogd.core.config import load_config
from agentlogd.core.errors import AgentlogdError
from tests.home import Home


class InProcessHome(Home):
    spawn = Home.run  # For a test that needs the real process.

    @contextmanager
    def in_process(self):
        """Be in this home, and give its config."""
        with patch.dict(os.environ, self.env):
            yield load_config()

    def run(self, *words, code=0, stdin="", cwd=None):
        with chdir(cwd or self.path):
            result = CliRunner(env=self.env).invoke(agentlogd, [*map(str, words)], stdin)
        done = subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
        if isinstance(error := result.exception, AgentlogdError):
            done.returncode, done.stderr = error.exit_code, f"{done.stderr}agentlogd: {error}\n"
        elif isinstance(error, Exception):
            raise error
        assert code in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done
