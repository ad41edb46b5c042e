"""Putting the daemon together, and keeping it alive until it is told to stop."""

import gc
import logging
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NoReturn

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from agentlogd import __version__
from agentlogd.core.config import Config
from agentlogd.core.units import format_time
from agentlogd.export.folder import LogFolder
from agentlogd.export.presence import Presence, announce, withdraw
from agentlogd.runtime import journal
from agentlogd.runtime.clock import Clock
from agentlogd.runtime.metrics import Collector
from agentlogd.runtime.scheduler import Scheduler
from agentlogd.runtime.server import Reply, Routes, Server
from agentlogd.runtime.supervisor import Installation, Notifier, service_manager
from agentlogd.runtime.worker import Worker

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
STOP_SECONDS = 3.0
CHECK_SECONDS = 2.0
# A scrape gives up the interpreter at each file that it reads, and waits this long to get it back
# from a busy worker.
SWITCH_SECONDS = 0.001


def run(config: Config, providers: Sequence[str]) -> NoReturn:
    """Raises AgentlogdError if the daemon cannot start. Otherwise it ends the process itself."""
    stop_requests = _stop_requests()
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.set_threshold(50_000)
    notifier, installation, clock = Notifier(), Installation(), Clock()
    with LogFolder(config.output).daemon_lock():
        journal.start(to_stderr=service_manager() != "launchd")
        worker = Worker(config, providers, clock.asleep_since)
        collector = Collector(config)
        scheduler = Scheduler(config, worker, collector)
        server = config.listen and Server(config.listen, _routes(config, worker, collector))
        address = str(server.address) if server else None
        with suppress(OSError):  # On a full disk, the daemon should start and say so.
            now = format_time(time.time())
            presence = Presence(os.getpid(), __version__, now, address, service_manager())
            announce(config.output, presence)
        journal.info(
            "started", version=__version__, pid=os.getpid(), output=config.output, listen=address
        )
        worker.start()
        scheduler.start()
        if server:
            server.start()
        notifier.send("READY=1")

        jumps = 0
        pause = min(CHECK_SECONDS, notifier.watchdog_seconds / 3 or CHECK_SECONDS)
        while not (reason := _wait_for(stop_requests, pause)):
            _check(worker, notifier)
            if jumps != (jumps := clock.jumps()):
                scheduler.run_everything_now()
            if service_manager() and installation.was_upgraded():
                reason = "upgraded"
                break
            if service_manager() == "launchd" and worker.is_stuck:  # It has no watchdog.
                reason = "stuck"
                break

        notifier.send("STOPPING=1")
        scheduler.stop()
        worker.stop(STOP_SECONDS)
        with suppress(OSError):
            withdraw(config.output)
        journal.info("stopped", reason=reason)
        logging.shutdown()
        os._exit(0)  # A normal exit would wait for a thread that is stuck.


def _stop_requests() -> int:
    """A pipe that receives the number of each stop signal."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
            signal.signal(number, lambda *_: None)
    return reading


def _wait_for(stop_requests: int, seconds: float) -> str | None:
    ready, _, _ = select.select([stop_requests], [], [], seconds)
    return signal.Signals(os.read(stop_requests, 1)[0]).name if ready else None


def _check(worker: Worker, notifier: Notifier) -> None:
    if worker.is_stuck:
        next_step = "Check for a hung disk or network mount, then restart the daemon."
        journal.error("stuck", problem="the export makes no progress", next_step=next_step)
    else:
        journal.recovered("stuck")
        notifier.send("WATCHDOG=1")


def _routes(config: Config, worker: Worker, collector: Collector) -> Routes:
    def page() -> Reply:
        from agentlogd.service import status_page

        return Reply(status_page(config).encode(), "text/html; charset=utf-8")

    def metrics() -> Reply:
        return Reply(collector.exposition(), CONTENT_TYPE_PLAIN_0_0_4)

    def health() -> Reply:
        if worker.is_stuck:
            return Reply(b"the export makes no progress\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return Reply(b"ok\n")

    return {"/": page, "/metrics": metrics, "/healthz": health}
