"""`agentlogd` with no command: the daemon, in the foreground."""

from typing import NoReturn

from msgspec.structs import replace

from agentlogd.cli import options
from agentlogd.core.config import Address
from agentlogd.runtime import daemon


def run_daemon(
    listen: Address | str | None, providers: tuple[str, ...], settle_after: float | None
) -> NoReturn:
    config = options.current_config()
    if listen is not None:
        config = replace(config, listen=listen if isinstance(listen, Address) else None)
    if settle_after is not None:
        config = replace(config, settle_after=settle_after)
    daemon.run(config, providers)
