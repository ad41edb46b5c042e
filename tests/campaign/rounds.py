"""One round: start the daemon, let agents work through some faults, and kill it.

The seed picks what the agents do and which faults come. Timing decides where a kill hits, and so
whether a command is run again: two runs with one seed drift apart.
"""

import json
import random
import shutil
import signal
import subprocess
import time
import traceback
from collections import Counter, defaultdict
from contextlib import closing, suppress

import psutil

from agentlogd.history.writer import COMMIT_SECONDS
from agentlogd_exporters import load_agent
from benchmarks.history import make_history
from tests.agents import every_style
from tests.campaign.forgetting import Confidences
from tests.campaign.index_check import index_faults
from tests.campaign.victim import CAN_LIMIT_FILES, FAKETIME, Victim, has_open, is_alive
from tests.exporting import garble
from tests.home import PROGRAM, Home, wait_for
from tests.world import World

# A world is checked, and begun anew, after this many kills, so that a long run does not slow down.
KILLS_PER_WORLD = 25
CATCH_UP_SECONDS = 60
# Enough old sessions that reading them again starts the helper processes.
BULK_SESSIONS = 420
INOTIFY_QUEUE_LENGTH = 16_384
# The longest wait before a command or a task is killed. It is adjusted after each kill.
FIRST_REACH_SECONDS = 0.3


class Campaign:
    def __init__(self, folder, seed, sabotage=False, brief=False):
        """If `brief`, a round kills its victim only once, and waits for no early commit."""
        self.tally = Counter()
        self._folder = folder
        self._seed = seed
        self._sabotage = sabotage
        self._brief = brief
        self._reach = defaultdict(lambda: FIRST_REACH_SECONDS)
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
        """Returns the faults of the first world that has any."""
        with closing(self.worlds(kills)) as worlds:
            return next((faults for _, faults in worlds if faults), [])

    def worlds(self, kills):
        """Gives each world's home and faults. A home with faults is kept, and is not tallied."""
        for first in range(0, kills, KILLS_PER_WORLD):
            self._begin_world(first)
            try:
                faults = self._run_world(min(kills - first, KILLS_PER_WORLD))
            except Exception:
                faults = [traceback.format_exc()]
            finally:
                for process in filter(None, (self._victim.process, *self._beside)):
                    process.kill()
                    process.wait()
            if not faults:
                self.tally += self._tally
                shutil.rmtree(self._home.path)
            yield self._home.path, faults

    @property
    def kills(self):
        return sum(count for what, count in self.tally.items() if what.startswith("kill -9 of"))

    def _begin_world(self, number):
        self._random = random.Random(f"{self._seed} {number}")
        self._home = Home(self._folder / f"home-{number}")
        agents = [
            self._home.agent(*style, seed=f"{self._seed} {number}") for style in every_style()
        ]
        self._world = World(agents, self._random)
        self._victim = Victim(self._home, self._sabotage)
        self._beside = []
        self._tally = Counter()
        self._confidences = Confidences(self._home, agents, self._random)
        # They take turns, one between each two checks.
        self._other_victims = [self._forget_session, self._forget_secret, self._kill_index_task]
        self._other_victims += [self._kill_index] * (1 if self._brief else 2)
        self._random.shuffle(self._other_victims)
        self._bulk = make_history(self._home.path, BULK_SESSIONS, ["codex"], calls=1)["codex"]

    def _run_world(self, kills):
        for number in range(1, kills + 1):
            self._round(number)
            # A rebuilt cache would bring back what a bad commit lost, so look before that happens.
            if (number % 5 == 0 or number == kills) and (faults := self._check()):
                return faults
        self._tally["calls made"] += len(self._world.made) + self._bulk
        return []

    def _round(self, number):
        rng = self._random
        fault = None if self._sabotage or rng.random() < 0.3 else self._pick_fault()
        if number % 5 == 3 and not self._sabotage:
            fault = self._other_victims[number // 5 % len(self._other_victims)]
        watch = rng.random() < 0.7
        self._tally["starts without events"] += not watch
        index = fault in (self._kill_index_task, self._forget_session, self._forget_secret)
        self._victim.start(watch, faketime=fault == self._set_clock_back, index=index)
        self._work(3)
        self._victim.wait_until_started()
        if fault:
            self._tally[fault.__name__.strip("_").replace("_", " ")] += 1
            fault()
        self._work(rng.randint(1, 12))
        time.sleep(rng.expovariate(1 / 0.04))
        helpers = self._victim.kill()
        self._tally["kill -9 of the daemon"] += 1
        self._tally["kills of the daemon with helpers running"] += bool(helpers)
        wait_for(lambda: not any(map(is_alive, helpers)), 120)

    def _pick_fault(self):
        return self._random.choices([*self._faults], [*self._faults.values()])[0]

    def _up_to(self, times):
        return range(1 if self._brief else self._random.randint(1, times))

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
        self._tally["checks"] += 1
        return [
            *self._world.faults(records),
            *(f"usage twice: {name}" for name, count in usage_ids.items() if count > 1),
            *([f"{bulk} of {self._bulk} old calls"] if bulk != self._bulk else []),
            *(f"exit code {code}" for code in codes if code),
            *bugs,
            *self._confidences.faults(records),
        ] or self._check_index()

    def _check_index(self):
        return index_faults(self._home, BULK_SESSIONS) + self._confidences.traces()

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

    def _start(self, *words, stdin=""):
        """Unless it is killed, the next check wants it to have succeeded."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with (self._home.path / "stderr").open("ab") as stderr:
            process = subprocess.Popen(
                [PROGRAM, *words], env=self._home.env, stderr=stderr, text=True, **streams
            )
        with process.stdin:
            process.stdin.write(stdin)
        self._beside.append(process)
        return process

    def _kill(self, process, name):
        """Returns whether it was still running. Only then is it tallied."""
        process.kill()
        if was_running := process.wait() == -signal.SIGKILL:
            self._beside.remove(process)
            self._tally[f"kill -9 of {name}"] += 1
        return was_running

    def _kill_at_random(self, process, name, lock):
        """Mostly after it has taken `lock`, since a kill while Python starts proves little."""
        if self._random.random() < 0.85:
            wait_for(lambda: has_open(process, lock) or process.poll() is not None, 120)
        with suppress(subprocess.TimeoutExpired):
            process.wait(self._random.random() * self._reach[name])
        had_lock = has_open(process, lock)
        was_running = self._kill(process, name)
        self._tally[f"kills of {name} that held its lock"] += had_lock and was_running
        self._adjust_reach(name, was_running)
        return was_running

    def _adjust_reach(self, name, was_running):
        """So kills spread over the whole run on any machine, and one in six comes too late."""
        self._reach[name] *= 1.05 if was_running else 0.8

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
        process = self._start("--once", *self._random.choice([[], ["--all"]]))
        self._work(self._random.randint(10, 60))
        if self._random.random() < 0.5:
            self._kill(process, "--once")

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
            self._tally["kill -9 of a reader process"] += 1

    def _set_clock_back(self):
        self._victim.set_clock_back(self._random.choice([30, 3600, 86_400]))
        self._work(3)
        assert self._catch_up(), "the daemon stalled when the clock was set back"

    def _kill_index(self):
        for _ in self._up_to(4):
            self._work(5)
            process = self._start("index")
            if self._random.random() < 0.1 and not self._brief:
                self._make_it_commit_early(process)
            self._kill_at_random(process, "index", "history.lock")

    def _make_it_commit_early(self, process):
        """Only a long import commits before its end, so this one is made to last."""
        wait_for(lambda: has_open(process, "history.db-wal") or process.poll() is not None, 120)
        time.sleep(self._random.random() * 0.1)
        process.send_signal(signal.SIGSTOP)
        time.sleep(COMMIT_SECONDS)
        process.send_signal(signal.SIGCONT)

    def _kill_index_task(self):
        def running_task():
            if random.random() < 0.1:
                self._work(1)  # The daemon indexes only when it has read more.
            return next((p for p in self._victim.helpers() if has_open(p, "history.lock")), None)

        for _ in self._up_to(3):
            task = wait_for(running_task, 120)
            time.sleep(self._random.random() * self._reach["task"])
            if was_running := has_open(task, "history.lock"):
                with suppress(psutil.Error):
                    task.kill()
                    self._tally["kill -9 of the daemon's index task"] += 1
                    wait_for(lambda task=task: not is_alive(task))
            self._adjust_reach("task", was_running)

    def _forget_session(self):
        session_id, word, _ = self._tell()
        self._confidences.words.append(word)
        self._confidences.session_ids.append(session_id)
        self._forget("--session", session_id)

    def _forget_secret(self):
        _, word, command = self._tell()
        self._confidences.words.append(word)
        self._confidences.commands.append(command.replace(word, "[REDACTED:forgotten]"))
        self._forget("--secret", stdin=word)

    def _tell(self):
        told = self._confidences.tell()
        wait_for(lambda: any(told[2].encode() in line for line in self._logged_lines()), 120)
        self._home.run("index")
        return told

    def _forget(self, *target, stdin=""):
        """It is killed up to three times, and each time given the same command again."""
        words, name = ("forget", *target, "--yes"), f"forget {target[0]}"
        for _ in self._up_to(3):
            if not self._kill_at_random(self._start(*words, stdin=stdin), name, "forget.lock"):
                break
            self._work(3)
        else:
            self._home.run(*words, stdin=stdin)
        assert not (self._home.data / "forget.unfinished").exists()
        assert not (traces := self._confidences.traces()), traces
        self._confidences.fork_afterwards()


def _commands(lines):
    return {json.loads(line)["cmd"] for line in lines if b'"cmd":"echo call-' in line}
