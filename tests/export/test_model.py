"""Random appends, forks, rewrites, deletions and crashes, after which the log equals the calls."""

import itertools
import random
import shutil

import pytest

from tests.agents import every_style
from tests.exporting import export, export_and_die, garble
from tests.marks import slow_but_first
from tests.world import World

STEPS = 90


@pytest.mark.parametrize(
    ("provider", "style", "seed"),
    slow_but_first((*style, seed) for style in every_style() for seed in range(2)),
)
def test_the_log_equals_the_calls_made(home, provider, style, seed):
    rng = random.Random(f"{provider} {style} {seed}")
    world = World([home.agent(provider, style, seed)], rng)
    cache = home.output / ".agentlogd/cache.db"
    for _ in range(STEPS):
        world.step(home.commands)
        mishap = rng.choices(
            ["none", "export", "crash", "lose", "garble", "all"], [9, 4, 4, 1, 1, 1]
        )
        match mishap[0]:
            case "export" | "all" as kind:
                export(provider, revise=kind == "all")
                assert world.faults(home.records()) == []
            case "crash":
                export_and_die(rng.randrange(60), provider, revise=rng.random() < 0.2)
            case "lose":
                shutil.rmtree(cache.parent, ignore_errors=True)
            case "garble" if cache.exists():
                garble(cache, rng)
    world.finish_all()
    export(provider)
    assert world.faults(home.records()) == []
    assert len(world.made) > 15


@pytest.mark.slow
@pytest.mark.parametrize("revise", [False, True])
def test_a_crash_at_any_step_of_a_pass_loses_and_repeats_nothing(home, revise):
    later = [f"later {number}" for number in range(8)]
    for step in itertools.count():
        shutil.rmtree(home.path)
        agent = home.agent("codex")
        session, doomed = agent.start(), agent.start()
        agent.run(session, "first")
        slow = agent.begin(session, "held before")
        agent.begin(doomed, "source gone")
        export("codex")
        agent.finish(slow)
        agent.delete(doomed)
        for cmd in later:
            agent.run(session, cmd)
        last = agent.begin(session, "held after")

        died = export_and_die(step, "codex", revise=revise)

        agent.finish(last)
        export("codex")
        expected = ["first", "held after", "held before", *later, "source gone"]
        assert home.commands() == expected, f"after a crash at step {step}"
        usage = [record["id"] for record in home.records("usage")]
        assert len(usage) == len(set(usage))
        if not died:
            break
    assert step > 20
