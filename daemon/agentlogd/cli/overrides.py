"""For the commands that look at the daemon, and so must look where the service does."""

from agentlogd.cli import options
from agentlogd.service import Overrides, service_state


def given_overrides() -> Overrides:
    return Overrides(options.config_path(), options.output_override())


def overrides_in_force() -> Overrides:
    """Those of this run, or if it has none, those with which the service was installed."""
    given = given_overrides()
    if not given.words and (service := service_state()):
        return service.overrides
    return given
