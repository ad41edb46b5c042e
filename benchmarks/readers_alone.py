"""The least that an export can take: the readers on all cores, with nothing redacted or written."""

import gc
import multiprocessing
import sys

from agentlogd_exporters import load_agent
from agentlogd_exporters.agent import Request
from agentlogd_exporters.discovery import Source, discover
from agentlogd_exporters.events import Kind


def read(provider: str, source: Source) -> None:
    load_agent(provider).read(source, b"", Request(Kind.CALLS | Kind.USAGE, sys.maxsize))


gc.disable()
jobs = [
    (agent.name, source)
    for agent in map(load_agent, sys.argv[2:])
    for source in discover(agent.layout, f"{sys.argv[1]}/{agent.default_roots[0]}").sources
]
with multiprocessing.get_context("fork").Pool() as pool:
    pool.starmap(read, jobs, chunksize=16)
