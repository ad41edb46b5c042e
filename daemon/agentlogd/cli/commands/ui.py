"""`agentlogd ui`: the history in a browser."""

import click

from agentlogd.cli import options
from agentlogd.cli.output import say, warn
from agentlogd.core.config import Address, parse_listen


def _parse_address(text: str) -> Address:
    if address := parse_listen(text):
        return address
    raise ValueError(f"{text!r} is not an address such as 127.0.0.1:19478")


@click.command()
@click.option(
    "--listen",
    type=options.Parsed("address", _parse_address),
    metavar="HOST:PORT",
    help="Where to listen. The default is 127.0.0.1:19478, or any port if that is taken.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--no-sync", is_flag=True, help="Show the index as it is.")
@options.config_option
def command(listen: Address | None, no_browser: bool, no_sync: bool) -> None:
    """See in a browser what the agents are doing, what they did and what it cost.

    The printed address holds a token. Whoever has it can read every session.
    """
    from agentlogd.web.server import serve

    def announce(address: str) -> None:
        click.echo(address)
        say("Keep this address to yourself. Ctrl-C stops.")

    overrides = options.given_overrides()
    overrides.load()  # A faulty config is reported here, and not only on each page.
    serve(
        overrides,
        listen,
        sync=not no_sync,
        open_browser=not no_browser,
        announce=announce,
        warn=warn,
    )
