"""A scratch home whose commands run in the test's own process, which spares their start-up."""

import subprocess
from contextlib import chdir

from click.testing import CliRunner

from agentlogd.cli.main import agentlogd
from agentlogd.core.errors import AgentlogdError, explain
from tests.home import Home


class InProcessHome(Home):
    def __init__(self, home):
        vars(self).update(vars(home))

    def run(self, *words, code=0, stdin="", cwd=None):
        with chdir(cwd or self.path):
            result = CliRunner(env=self.env).invoke(agentlogd, [*map(str, words)], stdin)
        done = subprocess.CompletedProcess(words, result.exit_code, result.stdout, result.stderr)
        if isinstance(error := result.exception, AgentlogdError | OSError):
            failure = explain(error)
            done.returncode, done.stderr = failure.exit_code, f"{done.stderr}agentlogd: {failure}\n"
        elif isinstance(error, Exception):
            raise error
        assert code in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
        return done
