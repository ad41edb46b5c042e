"""A believable home: four agents act out the stories over some weeks, and some are still at it."""

import difflib
import json
import random
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.agents import claude, codex, gemini, pi
from tests.agents.base import Session
from tests.web import stories
from tests.web.stories import Delegate, Edit, Grep, Read, Refused, Run, Say, Use

UNPRICED_MODEL = "local-coder-32b"
DECLINED = "The user doesn't want to proceed with this tool use."


class Actor:
    """Acts out a story. An agent that lacks a tool uses the shell, or leaves the step out."""

    def act(self, session, steps):
        for step in steps:
            self.now += timedelta(seconds=self.random.randrange(2, 25))
            match step:
                case Say():
                    self.tell(session, step.text)
                case Run():
                    call = self.begin(session, step.cmd)
                    self.now += timedelta(seconds=step.seconds)
                    self.finish(call, step.exit_code, step.output)
                case _:
                    self.use_tool(session, step)

    def use_tool(self, session, step):
        if isinstance(step, Read):
            self.run(session, f"sed -n 1,120p {step.file}", output=f"# {step.file}")
        elif isinstance(step, Grep):
            self.run(session, f"rg -n '{step.pattern}'", output="3 matches")

    def tokens(self):
        """Fresh input, cached input and output."""
        draw = self.random.randrange
        return draw(800, 9000), draw(40_000, 160_000), draw(200, 2200)


class Claude(Actor, claude.Simulator):
    model = "claude-sonnet-4-6"

    def ask(self, session, prompt):
        self._chain(session, "user", message={"role": "user", "content": prompt})

    def tell(self, session, text):
        self._reply(session, {"type": "text", "text": text})

    def use_tool(self, session, step):
        match step:
            case Read():
                path = f"{session.cwd}/{step.file}"
                self.call(session, "Read", {"file_path": path}, f"1\t# {step.file}")
            case Grep():
                self.call(session, "Grep", {"pattern": step.pattern}, "Found 3 files")
            case Edit():
                path = f"{session.cwd}/{step.file}"
                change = {"file_path": path, "old_string": step.old, "new_string": step.new}
                self.call(session, "Edit", change, "The file has been updated.")
            case Use():
                self.call(session, step.name, step.arguments, step.output)
            case Refused(by_hook=None):
                why = {"toolDenialByPerson": True}
                self.call(session, "Bash", {"command": step.cmd}, DECLINED, is_error=True, **why)
            case Refused():
                output = f"PreToolUse:Bash hook error: {step.by_hook}"
                self.call(session, "Bash", {"command": step.cmd}, output, is_error=True)
            case Delegate():
                task = {"subagent_type": "Explore", "description": step.task}
                self.call(session, "Agent", task, "Done.", meanwhile=step)

    def call(self, session, name, arguments, output, is_error=False, meanwhile=None, **fields):
        call_id = f"toolu_{self.random.getrandbits(96):024x}"
        self._reply(session, {"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        if meanwhile:
            path = session.path.with_suffix("") / f"subagents/agent-a{call_id[-16:]}.jsonl"
            private = session.private | {"chain": [], "agent": f"a{call_id[-16:]}"}
            helper = Session(session.id, session.cwd, path, private)
            self.ask(helper, meanwhile.task)
            self.act(helper, meanwhile.steps)
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        message = {"role": "user", "content": [result | {"is_error": is_error}]}
        self._chain(session, "user", message=message, **fields)

    def announce(self, session, pid, status, **fields):
        """Write the note by which a running Claude Code says what it is doing."""
        stat = Path(f"/proc/{pid}/stat")
        note = {"pid": pid, "sessionId": session.id, "cwd": session.cwd, "kind": "interactive"}
        if stat.exists():
            note["procStart"] = stat.read_text().rpartition(")")[2].split()[19]
        note |= {"status": status, "statusUpdatedAt": int(self.now.timestamp() * 1000), **fields}
        path = self.home / f".claude/sessions/{pid}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(note))

    def _chain(self, session, kind, **fields):
        if kind == "assistant":
            fresh, cached, output = self.tokens()
            usage = {"input_tokens": 6, "cache_creation_input_tokens": fresh}
            usage |= {"cache_read_input_tokens": cached, "output_tokens": output}
            fields["message"] |= {"model": self.model, "usage": usage}
        if agent := session.private.get("agent"):
            fields |= {"isSidechain": True, "agentId": agent}
        super()._chain(session, kind, gitBranch=session.private.get("branch"), **fields)


class Codex(Actor, codex.Simulator):
    def ask(self, session, prompt):
        self.start_turn(session)
        self._message(session, "user_message", prompt)

    def tell(self, session, text):
        self._message(session, "agent_message", text)

    def use_tool(self, session, step):
        if isinstance(step, Edit):
            lines = difflib.ndiff(step.old.splitlines(), step.new.splitlines())
            hunk = "\n".join(line[0] + line[2:] for line in lines if line[0] != "?")
            patch = f"*** Begin Patch\n*** Update File: {step.file}\n@@\n{hunk}\n*** End Patch"
            call = {"call_id": f"call_{self.random.getrandbits(96):024x}"}
            request = {"type": "custom_tool_call", "name": "apply_patch", "input": patch}
            self.write(session, "response_item", request | call)
            output = "Exit code: 0\nWall time: 0.1 seconds\nOutput:\nSuccess."
            result = {"type": "custom_tool_call_output", "output": output}
            self.write(session, "response_item", result | call)
        elif isinstance(step, Delegate):
            spawned = {"subagent": {"thread_spawn": {"parent_thread_id": session.id, "depth": 1}}}
            helper = self.start(session.cwd, spawned=spawned)
            self.ask(helper, step.task)
            self.act(helper, step.steps)
        else:
            super().use_tool(session, step)

    def write(self, session, kind, payload):
        if spawned := payload.pop("spawned", None):
            payload["source"] = spawned
        super().write(session, kind, payload)

    def spend(self, session):
        fresh, cached, output = self.tokens()
        usage = {"input_tokens": fresh + cached, "cached_input_tokens": cached}
        record = {"thread_id": session.id, "response_id": f"resp_{self.new_uuid()}"}
        record["usage"] = usage | {"output_tokens": output}
        self.write(session, "token_usage_record", record)

    def _message(self, session, kind, text):
        event = {"type": kind, "message": text}
        self.write(session, "event_msg", codex.as_item(event, session.id, session.private["turn"]))


class Gemini(Actor, gemini.Simulator):
    def ask(self, session, prompt):
        self._write(session, self._message("user", [{"text": prompt}]))

    def tell(self, session, text):
        self._write(session, self._reply(text))

    def _reply(self, text):
        fresh, cached, output = self.tokens()
        tokens = {"input": fresh + cached, "cached": cached, "output": output}
        return super()._reply(text) | {"tokens": tokens | {"total": fresh + cached + output}}


class Pi(Actor, pi.Simulator):
    def ask(self, session, prompt):
        self._message(session, "user", content=[{"type": "text", "text": prompt}])

    def tell(self, session, text):
        self._reply(session, {"type": "text", "text": text}, "stop")

    def _message(self, session, role, **fields):
        if role == "assistant":
            fresh, cached, output = self.tokens()
            usage = {"input": fresh, "output": output, "cacheRead": cached, "cacheWrite": 0}
            fields |= {"model": UNPRICED_MODEL, "usage": usage}
        super()._message(session, role, **fields)


@dataclass
class Demo:
    """The sessions that a test or a picture may want to name."""

    claude: Claude
    showcase: Session  # With a sub-agent, failures and a blocked call.
    fork: Session  # Of the showcase.
    delegating: Session  # Its sub-agent is a session of its own.
    waiting: Session
    working: Session


def perform(actor, story, start, prompt=0, steps=None):
    folder = actor.home / "code" / story.repo
    (folder / ".git").mkdir(parents=True, exist_ok=True)
    actor.now = start
    header = {"git": {"branch": story.branch}} if isinstance(actor, Codex) else {}
    session = actor.start(str(folder), **header)
    session.private["branch"] = story.branch
    actor.ask(session, story.prompts[prompt % len(story.prompts)])
    actor.act(session, story.steps if steps is None else steps)
    return session


def write_past(actors, now, days):
    draw = random.Random(7)
    for days_ago in range(days, -1, -1):
        day = now - timedelta(days=days_ago)
        is_weekend = days_ago and day.weekday() > 4
        count = draw.randrange(3) if is_weekend else draw.randrange(5, 11)
        for _ in range(count if days_ago else 4):
            (actor,) = draw.choices(actors, weights=(9, 6, 3, 1))
            actors[0].model = draw.choice(["claude-sonnet-4-6"] * 2 + ["claude-opus-4-6"])
            story = draw.choice(stories.STORIES)
            # Not every session meets every trouble.
            steps = [s for s in story.steps if not _is_trouble(s) or draw.random() < 0.55]
            start = day - timedelta(minutes=draw.randrange(70, 420))
            perform(actor, story, start, draw.randrange(1, 12), steps)


def _is_trouble(step):
    return isinstance(step, Refused) or (isinstance(step, Run) and step.exit_code)


@contextmanager
def demo_home(home, days=35):
    """Fill `home`. The live sessions are live until this is left."""
    now = datetime.now(UTC)
    actors = [kind(home) for kind in (Claude, Codex, Gemini, Pi)]
    write_past(actors, now, days)
    agent = actors[0]

    def ago(minutes):
        return now - timedelta(minutes=minutes)

    delegating = perform(actors[1], stories.RETRIES, ago(65), prompt=1)
    showcase = perform(agent, stories.RETRIES, ago(48))
    fork = agent.fork(showcase)
    agent.ask(fork, "Try it with a unique constraint in place of the key")
    agent.act(fork, stories.MIGRATION.steps[1:5])
    with ExitStack() as stack:

        def stand_in():
            """A process for the note to name. It ends when its input is closed."""
            return stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE)).pid

        waiting = perform(agent, stories.MIGRATION, ago(8), steps=stories.MIGRATION.steps[:5])
        agent.begin(waiting, "alembic upgrade head")
        agent.announce(waiting, stand_in(), "waiting", waitingFor="permission prompt")
        working = perform(agent, stories.THEME, ago(5), steps=stories.THEME.steps[:9])
        agent.now = ago(0.5)
        agent.begin(working, "npm test -- --run")
        agent.announce(working, stand_in(), "busy")
        idle = perform(agent, stories.IMPORT, ago(24))
        agent.announce(idle, stand_in(), "idle")
        yield Demo(agent, showcase, fork, delegating, waiting, working)
