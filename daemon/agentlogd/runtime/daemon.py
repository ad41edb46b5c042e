"""Putting the daemon together, and keeping it alive until it is told to stop."""

import logging
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from http import HTTPStatus
from typing import NoReturn

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

import agentlogd
from agentlogd import __version__
from agentlogd.core.config import Address
from agentlogd.core.errors import AgentlogdError
from agentlogd.core.units import format_time
from agentlogd.health.config_note import KEEPS_OLD_CONFIG, note_config
from agentlogd.log.folder import LogFolder
from agentlogd.log.running_daemon import RunningDaemon, announce, withdraw
from agentlogd.runtime import journal
from agentlogd.runtime.live_config import LiveConfig, LoadedConfig
from agentlogd.runtime.metrics import Collector
from agentlogd.runtime.scheduler import Clock, Scheduler
from agentlogd.runtime.server import Reply, Routes, Server
from agentlogd.runtime.worker import Worker

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
STOP_SECONDS = 3.0
CHECK_SECONDS = 2.0
# A scrape gives up the interpreter at each file that it reads, and waits this long to get it back
# from a busy worker.
SWITCH_SECONDS = 0.001
# The unit and the plist set it, to `systemd` and `launchd`.
MANAGER_VARIABLE = "AGENTLOGD_SERVICE"


def run(live: LiveConfig, providers: Sequence[str]) -> NoReturn:
    """Raises AgentlogdError if the daemon cannot start. Otherwise it ends the process itself."""
    stop_requests = _stop_requests()
    sys.setswitchinterval(SWITCH_SECONDS)
    with ExitStack() as locks:
        locks.enter_context(LogFolder(live.config.output).daemon_lock())
        journal.start(to_stderr=service_manager() != "launchd")
        try:
            daemon = _Daemon(live, providers, locks)
        except AgentlogdError as error:
            journal.error("start_failed", problem=error.problem, next_step=error.next_step)
            raise
        daemon.start()
        reason = None
        while reason is None:
            asked, _, _ = select.select([stop_requests], [], [], daemon.check_seconds)
            reason = signal.Signals(os.read(stop_requests, 1)[0]).name if asked else daemon.check()
        daemon.stop()
        journal.info("stopped", reason=reason)
        logging.shutdown()
        os._exit(0)  # A normal exit would wait for a thread that is stuck.


class _Daemon:
    def __init__(self, live: LiveConfig, providers: Sequence[str], locks: ExitStack) -> None:
        self._live = live
        self._locks = locks
        self._folder = LogFolder(live.config.output)
        self._started_at = format_time(time.time())
        self._notifier = Notifier()
        self._package = InstalledPackage()
        self._clock = Clock()
        self._clock_jumps = 0
        self._worker = Worker(live, providers, self._clock.asleep_since)
        self._collector = Collector(live.config)
        self._scheduler = Scheduler(live.loaded, live, self._worker, self._collector)
        self._server: Server | None = None
        self._listen(live.config.listen)
        self.check_seconds = min(
            CHECK_SECONDS, self._notifier.watchdog_seconds / 3 or CHECK_SECONDS
        )

    def start(self) -> None:
        places = {"output": self._folder.path, "listen": self._address}
        journal.info("started", version=__version__, pid=os.getpid(), **places)
        self._announce()
        self._worker.start()
        self._scheduler.start()
        self._notifier.send("READY=1")

    def check(self) -> str | None:
        """Look after the other threads. Returns a reason to exit, for a fresh start."""
        if self._live.refresh(self._adopt):
            self._tell_of_config()
        if self._worker.is_stuck:
            next_step = "Check for a hung disk or network mount, then restart the daemon."
            journal.error("stuck", problem="the export makes no progress", next_step=next_step)
            return "stuck" if service_manager() == "launchd" else None  # It has no watchdog.
        journal.recovered("stuck")
        self._notifier.send("WATCHDOG=1")
        if self._clock_jumps != (jumps := self._clock.jumps()):
            self._clock_jumps = jumps
            self._scheduler.run_everything_now()
        if not self._folder.presence.exists():
            self._claim_again()
        return "upgraded" if service_manager() and self._package.was_upgraded() else None

    def stop(self) -> None:
        self._notifier.send("STOPPING=1")
        self._scheduler.stop()
        self._worker.stop(STOP_SECONDS)
        with suppress(OSError):
            withdraw(self._folder.path)

    @property
    def _address(self) -> str | None:
        return str(self._server.address) if self._server else None

    def _announce(self) -> None:
        note = RunningDaemon(
            os.getpid(), __version__, self._started_at, self._address, service_manager()
        )
        with suppress(OSError):  # On a full disk, the daemon should go on and say so.
            announce(self._folder.path, note)
            note_config(self._live.loaded.file, self._folder.path, self._live.refusal)

    def _claim_again(self) -> None:
        """The output folder was deleted, and the lock with it; or the disk was full."""
        with suppress(OSError):
            if not self._folder.daemon_is_running():
                self._locks.enter_context(self._folder.daemon_lock())
            self._announce()

    def _adopt(self, loaded: LoadedConfig) -> None:
        """Raises AgentlogdError, with all left as it was, if its output or port cannot be had."""
        config, before = loaded.config, self._live.config
        scheduler = Scheduler(loaded, self._live, self._worker, self._collector)
        with ExitStack() as locks:
            if is_moving := os.path.realpath(config.output) != os.path.realpath(before.output):
                locks.enter_context(LogFolder(config.output).daemon_lock())
            if config.listen != before.listen:
                self._listen_instead(config.listen, before.listen)
            if is_moving:
                with suppress(OSError):
                    withdraw(self._folder.path)
                self._locks.close()
                self._locks.push(locks.pop_all())
        self._folder, self._collector.config = LogFolder(config.output), config
        self._scheduler.stop()
        self._scheduler = scheduler
        scheduler.start()

    def _tell_of_config(self) -> None:
        refusal = self._live.refusal
        self._collector.is_config_refused = refusal is not None
        self._announce()
        if refusal:
            problem = f"{refusal.problem}, so {KEEPS_OLD_CONFIG}"
            journal.error("config_refused", problem=problem, next_step=refusal.next_step)
        else:
            journal.recovered("config_refused")
            journal.info("config_changed", output=self._folder.path, listen=self._address)

    def _listen(self, address: Address | None) -> None:
        if self._server:
            self._server.close()
            self._server = None
        if address:
            self._server = Server(address, _routes(self._live, self._worker, self._collector))
            self._server.start()

    def _listen_instead(self, address: Address | None, before: Address | None) -> None:
        """The old one is given up first, since the two may share their port."""
        in_use = self._server.address if self._server else before
        try:
            self._listen(address)
        except AgentlogdError:
            self._listen(in_use)
            raise


def _stop_requests() -> int:
    """A pipe that receives the number of each stop signal."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
            signal.signal(number, lambda *_: None)
    return reading


def _routes(live: LiveConfig, worker: Worker, collector: Collector) -> Routes:
    def page() -> Reply:
        from agentlogd.health.status import status_page

        return Reply(status_page(live.config).encode(), "text/html; charset=utf-8")

    def metrics() -> Reply:
        return Reply(collector.exposition(), CONTENT_TYPE_PLAIN_0_0_4)

    def health() -> Reply:
        if worker.is_stuck:
            return Reply(b"the export makes no progress\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return Reply(b"ok\n")

    return {"/": page, "/metrics": metrics, "/healthz": health}


def service_manager() -> str | None:
    return os.environ.get(MANAGER_VARIABLE)


class Notifier:
    """systemd's notification protocol. Without systemd, it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)


class InstalledPackage:
    """Notices that the package has been replaced under the running daemon."""

    def __init__(self) -> None:
        self._at_start = self._last_seen = self._stamp()

    def was_upgraded(self) -> bool:
        """True once the new files have stood for two looks in a row, so the installer is done."""
        before, self._last_seen = self._last_seen, self._stamp()
        return self._last_seen == before and before not in (None, self._at_start)

    @staticmethod
    def _stamp() -> tuple[int, int] | None:
        try:
            info = os.stat(agentlogd.__file__)
        except OSError:
            return None
        return info.st_ino, info.st_mtime_ns
