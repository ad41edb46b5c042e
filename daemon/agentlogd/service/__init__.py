"""Installing the daemon under systemd or launchd. See `docs/guides/service.md`."""

from agentlogd import keep_moved_names
from agentlogd.service.managers import ServiceState, service_state
from agentlogd.service.overrides import Overrides

__all__ = ["Overrides", "ServiceState", "service_state"]
keep_moved_names(__name__)
