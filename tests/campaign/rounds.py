"""One round: start the daemon, let agents work through some faults, and kill it.

The seed fixes what the agents do and which faults come. Where they hit the daemon is up to timing.
"""

import json
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil

from agentlogd_exporters import load_agent
from benchmarks.history import make_history
from tests.agents import every_style
from tests.campaign.victim import CAN_LIMIT_FILES, FAKETIME, Victim
from tests.exporting import garble
from tests.home import PROGRAM, Home, wait_for
from tests.world import World

# A world is checked, and begun anew, after this many kills, so that a long run does not slow down.
KILLS_PER_WORLD = 25
CATCH_UP_SECONDS = 60
# Enough old sessions that reading them again starts the helper processes.
BULK_SESSIONS = 420
INOTIFY_QUEUE_LENGTH = 16_384


class Campaign:
    def __init__(self, folder, seed, sabotage=False):
        self.tally = Counter()
        self._folder = folder
        self._seed = seed
        self._sabotage = sabotage
        self._faults = {
            self._freeze: 3,
            self._fill_disk: 3 * CAN_LIMIT_FILES,
            self._lose_cache: 1,
            self._garble_cache: 1,
            self._run_beside: 2,
            self._remake_root: 2,
            self._overflow_events: 0.3,
            self._kill_helper: 1,
            self._set_clock_back: 1 * bool(FAKETIME),
        }

    def run(self, kills):
        """Returns how the log differed from the calls made, at the first check where it did."""
        for first in range(0, kills, KILLS_PER_WORLD):
            self._begin_world(first)
            try:
                faults = self._run_world(min(kills - first, KILLS_PER_WORLD))
            finally:
                for process in (self._victim.process, *self._beside):
                    process.kill()
                    process.wait()
            if faults:
                return faults
            shutil.rmtree(self._home.path)
        return []

    def _begin_world(self, number):
        self._random = random.Random(f"{self._seed} {number}")
        self._home = Home(self._folder / f"home-{number}")
        agents = [
            self._home.agent(*style, seed=f"{self._seed} {number}") for style in every_style()
        ]
        self._world = World(agents, self._random)
        self._victim = Victim(self._home, self._sabotage)
        self._beside = []
        self._bulk = make_history(self._home.path, BULK_SESSIONS, ["codex"], calls=1)["codex"]

    def _run_world(self, kills):
        for number in range(1, kills + 1):
            self._round()
            # A rebuilt cache would bring back what a bad commit lost, so look before that happens.
            if (number % 5 == 0 or number == kills) and (faults := self._check()):
                return faults
        self.tally["calls made"] += len(self._world.made) + self._bulk
        return []

    def _round(self):
        rng = self._random
        fault = None if self._sabotage or rng.random() < 0.3 else self._pick_fault()
        watch = rng.random() < 0.7
        self.tally["starts without events"] += not watch
        self._victim.start(watch, faketime=fault == self._set_clock_back)
        self._work(3)
        self._victim.wait_until_started()
        if fault:
            self.tally[fault.__name__.strip("_").replace("_", " ")] += 1
            fault()
        self._work(rng.randint(1, 12))
        time.sleep(rng.expovariate(1 / 0.04))
        helpers = self._victim.kill()
        self.tally["kill -9"] += 1
        self.tally["kill -9 with helpers running"] += bool(helpers)
        wait_for(lambda: not any(map(_is_alive, helpers)))

    def _pick_fault(self):
        return self._random.choices([*self._faults], [*self._faults.values()])[0]

    def _work(self, steps):
        for _ in range(steps):
            self._world.step(self._logged_commands)
            time.sleep(self._random.random() * 0.02)

    def _check(self):
        """The daemon alone, with no help from `--once`, must make the log whole."""
        self._victim.start(watch=True, faketime=False)
        self._victim.wait_until_started()
        codes = [process.wait(300) for process in self._beside]
        self._beside.clear()
        self._catch_up()
        self._victim.process.terminate()
        codes.append(self._victim.process.wait(30))
        records = self._home.records()
        usage_ids = Counter(record["id"] for record in self._home.records("usage"))
        bulk = sum(record.get("cwd") == "/home/dev/projects/demo" for record in records)
        bugs = [line for line in self._daemon_log() if "a bug in agentlogd" in line]
        self.tally["checks"] += 1
        return [
            *self._world.faults(records),
            *(f"usage twice: {name}" for name, count in usage_ids.items() if count > 1),
            *([f"{bulk} of {self._bulk} old calls"] if bulk != self._bulk else []),
            *(f"exit code {code}" for code in codes if code),
            *bugs,
        ]

    def _catch_up(self):
        def is_whole():
            lines = self._logged_lines()
            old_calls = sum(b"/home/dev/projects/demo" in line for line in lines)
            return old_calls >= self._bulk and not self._world.missing(_commands(lines))

        with suppress(AssertionError):  # What is missing by then is reported as lost.
            return wait_for(is_whole, 5 if self._sabotage else CATCH_UP_SECONDS)
        return False

    def _daemon_log(self):
        return (self._home.state / "agentlogd.log").read_text(errors="replace").splitlines()

    def _logged_lines(self):
        lines = []
        for path in self._home.output.glob("*/session_*.jsonl"):
            with suppress(FileNotFoundError):
                lines += path.read_bytes().split(b"\n")[:-1]
        return lines

    def _logged_commands(self):
        return _commands(self._logged_lines())

    def _freeze(self):
        self._work(2)
        with self._victim.frozen():
            self._work(10)

    def _fill_disk(self):
        with self._victim.with_full_disk(self._random.choice([0, 700, 5000, 30_000, 100_000])):
            self._work(15)

    def _lose_cache(self):
        shutil.rmtree(self._home.output / ".agentlogd", ignore_errors=True)

    def _garble_cache(self):
        with suppress(FileNotFoundError):
            garble(self._home.output / ".agentlogd/cache.db", self._random)

    def _run_beside(self):
        command = [PROGRAM, "--once", *self._random.choice([[], ["--all"]])]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, env=self._home.env, stdout=quiet, stderr=quiet)
        self._work(self._random.randint(10, 60))
        if self._random.random() < 0.5:
            process.kill()
            process.wait()
        else:
            self._beside.append(process)

    def _remake_root(self):
        provider = self._random.choice(self._world.agents).provider
        for agent in self._world.agents:
            if agent.provider == provider:
                self._world.allow_pending(agent, self._logged_commands())
        root = self._home.path / load_agent(provider).default_roots[0]
        if root.exists():
            away = root.rename(self._home.path / "away")
            time.sleep(self._random.random() * 0.5)
            shutil.copytree(away, copy := self._home.path / "copy")
            copy.rename(root)
            shutil.rmtree(away)

    def _overflow_events(self):
        """More events than the kernel queues, so that the agents' own are dropped."""
        time.sleep(0.5)
        with self._victim.frozen():
            names = [self._home.path / f".codex/noise-{number}" for number in range(2)]
            with names[0].open("wb", buffering=0) as one, names[1].open("wb", buffering=0) as other:
                for _ in range(INOTIFY_QUEUE_LENGTH):
                    one.write(b".")
                    other.write(b".")
            self._work(10)

    def _kill_helper(self):
        self._lose_cache()
        with suppress(AssertionError, psutil.Error):
            self._random.choice(wait_for(self._victim.helpers, 3)).kill()
            self.tally["kill -9 of a helper"] += 1

    def _set_clock_back(self):
        self._victim.set_clock_back(self._random.choice([30, 3600, 86_400]))
        self._work(3)
        assert self._catch_up(), "the daemon stalled when the clock was set back"


def _commands(lines):
    return {json.loads(line)["cmd"] for line in lines if b'"cmd":"echo call-' in line}


def _is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
