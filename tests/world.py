"""Simulated agents that work at random, and the log that must come of it."""

import itertools
from collections import Counter

MAX_SESSIONS_PER_AGENT = 6


class World:
    def __init__(self, agents, rng):
        self.agents = agents
        self.random = rng
        self.sessions = {agent: [] for agent in agents}
        self.open_calls = {}  # By session.
        self.made = {}  # Each call by its command, which is unique.
        self.statuses = {}  # By command: the statuses that its record may have.
        # Calls whose every source was removed before anyone saw them in the log.
        self.may_be_missing = set()
        self._numbers = itertools.count()

    def step(self, logged_commands):
        """One action of one agent. `logged_commands` is called before anything is deleted."""
        agent = self.random.choice(self.agents)
        sessions = self.sessions[agent]
        action = self.random.choices(
            ["call", "begin", "say", "start", "fork", "rewrite", "delete"], [8, 3, 1, 1, 2, 2, 1]
        )[0]
        if not sessions or action == "start":
            sessions.append(session := agent.start())
            agent.say(session, f"task {next(self._numbers)}", "on it")
            return
        session = self.random.choice(sessions)
        if action == "delete" or len(sessions) > MAX_SESSIONS_PER_AGENT:
            self._delete(agent, session, logged_commands())
        elif session in self.open_calls:
            self._finish(agent, session)
        elif action in ("call", "begin"):
            self._begin(agent, session)
            if action == "call":
                self._finish(agent, session)
        elif action == "say":
            agent.say(session, f"question {next(self._numbers)}", "answer")
        elif action == "fork":
            sessions.append(fork := agent.fork(session))
            agent.say(fork, f"branch {next(self._numbers)}", "on it")
        else:
            agent.rewrite(session)

    def finish_all(self):
        for agent, sessions in self.sessions.items():
            for session in sessions:
                if session in self.open_calls:
                    self._finish(agent, session)

    def allow_pending(self, agent, logged_commands):
        """The agent's files vanish for a while, so its held calls may be given up on."""
        for cmd, (maker, _) in self.made.items():
            if maker is agent and cmd not in logged_commands:
                self.statuses[cmd].add("pending")

    def missing(self, commands):
        """The calls that have ended and are on disk, and that `commands` lacks."""
        waiting = {call.cmd for call in self.open_calls.values()}
        return sorted(self.made.keys() - waiting - self.may_be_missing - set(commands))

    def faults(self, records):
        """How the log differs from the calls made. Records of other origin are ignored."""
        ours = [record for record in records if record.get("cmd", "").startswith("echo call-")]
        counts = Counter(record["cmd"] for record in ours)
        ids = Counter(record["id"] for record in records)
        return [
            *(f"lost: {cmd}" for cmd in self.missing(counts)),
            *(f"twice: {cmd}" for cmd, count in counts.items() if count > 1),
            *(f"id twice: {name}" for name, count in ids.items() if count > 1),
            *(
                f"wrongly {record['tool_status']}: {record['cmd']}"
                for record in ours
                if record["tool_status"] not in self.statuses.get(record["cmd"], ())
            ),
        ]

    def _begin(self, agent, session):
        cmd = f"echo call-{agent.provider}-{agent.style}-{next(self._numbers)}"
        self.open_calls[session] = agent.begin(session, cmd)
        self.made[cmd] = (agent, session)
        self.statuses[cmd] = {"unknown"} if agent.style in agent.resultless_styles else set()

    def _finish(self, agent, session):
        call = self.open_calls.pop(session)
        exit_code = self.random.choice([0, 0, 0, 2])
        agent.finish(call, exit_code)
        if agent.style not in agent.resultless_styles:
            self.statuses[call.cmd].add("error" if exit_code else "success")

    def _delete(self, agent, session, logged_commands):
        for cmd, (_, owner) in self.made.items():
            if owner is session and cmd not in logged_commands:
                self.may_be_missing.add(cmd)
                self.statuses[cmd].add("pending")
        self.open_calls.pop(session, None)
        self.sessions[agent].remove(session)
        agent.delete(session)
