"""Filling in the template of an HTML page. Every value is escaped."""

from functools import cache

import jinja2

from agentlogd.core.tables import html_table
from agentlogd.core.text import one_line


def render_page(package: str, template: str, /, **values: object) -> str:
    """The template is in the package's folder `templates`. It may use `html_table` and `line`."""
    return _environment(package).get_template(template).render(values)


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["line"] = one_line
    environment.globals["html_table"] = html_table
    return environment
