"""The status as a page. Anyone who can reach the port can read it, so it shows only counts."""

from functools import cache

import jinja2

from agentlogd.core.config import Config
from agentlogd.health.concerns import all_clear, find_concerns
from agentlogd.health.status import read_status


def status_page(config: Config) -> str:
    status = read_status(config)
    return _template().render(
        status=status, concerns=find_concerns(status), all_clear=all_clear(status)
    )


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("agentlogd.health")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.get_template("status.html")
