"""Running as a service, and seeing how it goes. See `docs/service.md` and `docs/monitoring.md`."""

from agentlogd.core.config import Config
from agentlogd.service.managers import ServiceState, service_state
from agentlogd.service.overrides import Overrides

__all__ = ["Overrides", "ServiceState", "service_state", "status_page"]


def status_page(config: Config) -> str:
    """The status as HTML, with no path and nothing from a transcript."""
    from agentlogd.service.page import render_page
    from agentlogd.service.status import read_status

    return render_page(read_status(config))
