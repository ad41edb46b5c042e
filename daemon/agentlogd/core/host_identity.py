"""This machine's name in records. It is remembered, since a laptop's changes with the network."""

import os
import re

from msgspec import Struct
from msgspec.structs import replace

from agentlogd.core import paths
from agentlogd.core.config import HOST_NAME, Config
from agentlogd.core.storage import read_json, write_json

FORMAT_VERSION = 1


class _RememberedHost(Struct):
    host: str
    v: int = FORMAT_VERSION


def host_name(config: Config, *, remember: bool = False) -> str:
    if config.host:
        return config.host
    path = paths.data_folder() / "host.json"
    remembered = read_json(path, _RememberedHost, FORMAT_VERSION)
    if remembered and HOST_NAME.fullmatch(remembered.host):
        return remembered.host
    short_name = os.uname().nodename.partition(".")[0]
    name = re.sub(r"[^A-Za-z0-9_-]", "-", short_name).strip("_-")[:63] or "localhost"
    if remember:
        write_json(path, _RememberedHost(name))
    return name


def own_names(config: Config) -> set[str]:
    """This machine's name, and the one that it had before the user chose another."""
    return {host_name(config), host_name(replace(config, host=None))}
