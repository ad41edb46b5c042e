"""The campaign with a ClickHouse destination, whose views must equal the log at each check."""

import time
from contextlib import suppress

import psutil

from agentlogd.log.files import rewrite_file
from agentlogd.log.folder import LogFolder
from tests.campaign.rounds import Campaign
from tests.campaign.victim import has_open
from tests.fleet import servers
from tests.fleet.warehouse import Warehouse
from tests.home import wait_for

BULK_FOLDER = "/home/dev/projects/demo"
# The longest backoff, and a run.
SHIP_SECONDS = 400


class ShippingCampaign(Campaign):
    def __init__(self, folder, seed, brief=False):
        super().__init__(folder, seed, brief=brief)
        own = (
            *(self._kill_engine, self._kill_shipper, self._drop_replies, self._deliver_late),
            *(self._answer_429_and_503, self._lose_cursor, self._correct),
            *(self._forget_session, self._forget_secret),
        )
        # They come in turn, so that a short run has each. The export's own come as a tenth.
        self._turns = [*own, None]

    def worlds(self, kills):
        with servers.engine(self._folder / "engine") as engine, servers.Relay(engine) as relay:
            self._engine, self._relay = engine, relay
            yield from super().worlds(kills)

    def _begin_world(self, number):
        super()._begin_world(number)
        self._warehouse = Warehouse(self._engine, self._relay, f"world_{number}")
        settings = {"KIND": "clickhouse", "URL": self._relay.url, "DETAIL": "full"}
        settings |= {"DATABASE": self._warehouse.database, "INTERVAL": "100ms"}
        for env in (self._home.env, self._victim.env):
            env |= {f"AGENTLOGD_SHIP_WAREHOUSE_{key}": value for key, value in settings.items()}
        self._relay.faults.clear()
        self._home.run("fleet", "init")
        self._home.run("--once")

    def _round(self, number):
        self._turns.append(fault := self._turns.pop(0))
        if fault is None:
            return super()._round(number)
        self._victim.start(watch=True, faketime=False)
        self._victim.wait_until_started()
        self._work(10)
        self._tally[fault.__name__.strip("_").replace("_", " ")] += 1
        fault()
        self._work(5)
        for helper in self._victim.kill():
            with suppress(psutil.Error):
                is_shipper = has_open(helper, "ship.lock")
                helper.kill()
                self._tally["kill -9 of the daemon's ship task"] += is_shipper
        self._tally["kill -9 of the daemon"] += 1
        return None

    def _check(self):
        self._relay.faults.clear()
        # A shipper that has met a fault is right to fail.
        self._beside = [process for process in self._beside if "ship" not in process.args]
        self._shipped_alone = False
        faults = super()._check()
        self._home.run("ship", "--no-sync")  # What was logged as the daemon stopped.
        for request in self._relay.held:
            self._relay.pass_on(request)
        self._tally["requests"] += len(self._relay.requests)
        self._relay.requests.clear()
        self._relay.held.clear()
        late = ["the daemon alone did not ship everything"] * (not self._shipped_alone)
        return [*faults, *late, *self._warehouse.differences(self._home)]

    def _catch_up(self):
        def is_shipped():
            time.sleep(0.3)
            with suppress(AssertionError, FileNotFoundError):  # The log is being written.
                return not self._warehouse.differences(self._home)

        is_whole = super()._catch_up()
        with suppress(AssertionError):
            self._shipped_alone = wait_for(is_shipped, SHIP_SECONDS)
        return is_whole

    def _ship_beside(self, *words):
        """Returns once some shipper, this one or the daemon's, is at the destination."""
        before = len(self._relay.requests)
        process = self._start("ship", "--no-sync", *words)
        wait_for(lambda: len(self._relay.requests) > before or process.poll() is not None, 120)
        return process

    def _kill_engine(self):
        process = self._ship_beside("--again")
        time.sleep(self._random.random() * 0.05)
        self._engine.kill()
        self._tally["kill -9 of the engine"] += 1
        self._engine.start()
        self._engine.wait_until_up()
        process.wait(120)

    def _kill_shipper(self):
        for _ in self._up_to(4):
            self._work(5)
            process = self._ship_beside(*self._random.choice([[], ["--again"]]))
            time.sleep(self._random.expovariate(1 / 0.03))
            self._kill(process, "ship")

    def _drop_replies(self):
        self._relay.faults += ["drop", None, "drop"]
        self._ship_beside().wait(120)

    def _deliver_late(self):
        """The whole log as it is now reaches the server at the next check, after any change."""
        self._relay.faults += ["hold", None, "hold"]
        self._ship_beside("--again").wait(120)

    def _answer_429_and_503(self):
        self._relay.faults += [(429, {"Retry-After": 1}, b""), (503, {}, b"")]
        self._ship_beside().wait(120)

    def _lose_cursor(self):
        for path in self._home.output.glob(".agentlogd-kept/ship/cursor-*"):
            path.unlink(missing_ok=True)
        self._ship_beside().wait(120)

    def _correct(self):
        """Old calls are shipped under a wrong tool's name, which `--all` puts right."""

        def spoil(line):
            is_old = BULK_FOLDER.encode() in line
            return line.replace(b'"tool":"Bash"', b'"tool":"Bosh"') if is_old else line

        with LogFolder(self._home.output).pass_lock():
            for path in self._home.output.glob("codex/session_*.jsonl"):
                rewrite_file(path, spoil)
        self._deliver_late()
        self._home.run("--once", "--all")

    def _tell(self):
        told = super()._tell()
        self._deliver_late()
        self._relay.faults.clear()
        return told
