"""A call's details, where only the archive has its source."""

import shutil

from agentlogd_exporters import PROVIDERS, load_agent
from tests.archive.fleet import TOKEN


def test_they_are_read_from_the_clone_for_this_host_and_another(fleet, laptop):
    sessions = {}
    for provider in PROVIDERS:
        agent = laptop.simulator(provider)
        sessions[agent] = session = agent.start()
        agent.say(session, "log in", "Logging in.")
        agent.run(session, "make", output="built")
        # Some readers' keys are made of the arguments, which the archive redacts.
        for attempt in ("one", "two"):
            agent.run(session, f"login {TOKEN}", output=attempt)
    laptop.run("--once")
    laptop.sync()
    desktop = fleet.join("desktop")
    desktop.sync()
    for provider in PROVIDERS:
        shutil.rmtree(laptop.path / load_agent(provider).default_roots[0])

    for host in (laptop, desktop):
        for agent, session in sessions.items():
            chosen = (session.id, "--provider", agent.provider, "--no-sync")
            found = host.json("show", *chosen, "--details")["details"]
            assert [each["source"] for each in found] == ["archive"] * 3, agent.provider
            if agent.style not in agent.resultless_styles:
                outputs = [each["parts"][-1]["text"].split("\n")[0] for each in found]
                assert outputs == ["built", "one", "two"], agent.provider
