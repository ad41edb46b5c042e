"""Installing the daemon under systemd or launchd. See `docs/guides/service.md`."""

from agentlogd import keep_moved_names
from agentlogd.core.config import Overrides
from agentlogd.service.managers import MANAGERS, ServiceState, service_state

__all__ = ["MANAGERS", "Overrides", "ServiceState", "service_state"]
keep_moved_names(__name__)
