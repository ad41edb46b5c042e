"""Installing the daemon under systemd or launchd. See `docs/guides/service.md`."""

from agentlogd import keep_moved_names
from agentlogd.core.config import Overrides
from agentlogd.service.managers import ServiceState, service_state

__all__ = ["Overrides", "ServiceState", "service_state"]
keep_moved_names(__name__)
