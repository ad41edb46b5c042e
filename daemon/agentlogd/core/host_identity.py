"""This machine's name in records. It is remembered, since a laptop's changes with the network."""

import os
import re

from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core import paths
from agentlogd.core.config import HOST_NAME, Config
from agentlogd.core.damage import keep_if_damaged
from agentlogd.core.storage import JsonFormat


class _RememberedHost(Struct):
    host: str


_HOST = JsonFormat(_RememberedHost, version=1)


def host_name(config: Config, *, remember: bool = False) -> str:
    if config.host:
        return config.host
    path = paths.data_folder() / "host.json"
    remembered = _HOST.load(path)
    if remembered and HOST_NAME.fullmatch(remembered.host):
        return remembered.host
    short_name = os.uname().nodename.partition(".")[0]
    name = re.sub(r"[^A-Za-z0-9_-]", "-", short_name).strip("_-")[:63] or "localhost"
    if remember:
        keep_if_damaged(path, _HOST)
        _HOST.save(path, _RememberedHost(name))
    return name


def own_names(config: Config) -> set[str]:
    """This machine's name, and the one that it had before the user chose another."""
    return {host_name(config), host_name(replace(config, host=None))}
