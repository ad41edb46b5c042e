"""Sessions and secrets for `forget` to remove, and what must be left of them afterwards."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

# Such a fork names no parent, and its messages have no ids. The guide leaves it to the user.
UNTRACEABLE_FORKS = {("hermes", "json")}


class Confidences:
    def __init__(self, home, agents, rng):
        self._home = home
        self._agents = agents
        self._random = rng
        self._to_fork = []
        self.words = []  # They may stand in no file.
        self.session_ids = []  # Nor may they, but for the daemon's own log, which names files.
        self.commands = []  # They must stand in the log once.

    def tell(self):
        """A new session with a new word in a prompt, a reply, a call and an error.

        Half of them end in a held call. The others are forked once the word is forgotten.
        """
        word = f"zq{self._random.getrandbits(64):016x}"
        agent = self._random.choice(self._agents)
        session = agent.start()
        agent.say(session, f"remember {word}", f"noted {word}")
        command = f"login-{len(self.words)} {word}"
        agent.run(session, command, 2, f"refused {word}")
        may_fork = (agent.provider, agent.style) not in UNTRACEABLE_FORKS
        if self._random.random() < 0.5 and may_fork:
            agent.fork(session)
        if self._random.random() < 0.5 or not may_fork:
            agent.begin(session, f"wait {word}")
        else:
            self._to_fork.append((agent, session))
        return session.id, word, command

    def fork_afterwards(self):
        while self._to_fork:
            agent, session = self._to_fork.pop()
            agent.fork(session)

    def traces(self):
        found = []
        for folder, _, names in (*os.walk(self._home.data), *os.walk(self._home.state)):
            for path in (Path(folder, name) for name in names):
                texts = self.words + self.session_ids * (path.name != "agentlogd.log")
                with suppress(FileNotFoundError):  # The daemon may be running.
                    data = bytes(path) + path.read_bytes()
                    found += [f"not forgotten: {t} in {path}" for t in texts if t.encode() in data]
        return found

    def faults(self, records):
        counts = Counter(record.get("cmd") for record in records)
        wrong = [f"{counts[cmd]} times: {cmd}" for cmd in self.commands if counts[cmd] != 1]
        return wrong + self.traces()
