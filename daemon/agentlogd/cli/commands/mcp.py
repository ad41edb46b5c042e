"""`agentlogd mcp`: let an agent ask the history."""

import click

from agentlogd.cli import options
from agentlogd.cli.querying import PATIENCE_SECONDS
from agentlogd.core.config import load_config
from agentlogd.history import catch_up


@click.command()
@click.option("--no-sync", is_flag=True, help="Answer from the index as it is, and write nothing.")
@options.config_option
def command(no_sync: bool) -> None:
    """Serve search, sessions, show, calls and usage to an agent, as an MCP server on stdio.

    The agent starts it. For Claude Code: claude mcp add -s user agentlogd -- agentlogd mcp
    """
    from agentlogd.mcp import make_server  # `agentlogd --help` imports every command.

    overrides = options.given_overrides()

    def sync() -> list[str]:
        if no_sync:
            return []
        config = load_config(overrides.config_file)
        return catch_up(config, output=overrides.output, wait_seconds=PATIENCE_SECONDS)

    make_server(overrides.load, sync).run("stdio")
