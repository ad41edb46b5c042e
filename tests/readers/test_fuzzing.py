"""Mutated fixtures: no exception escapes a reader, and none hangs."""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from agentlogd.core.config import Config
from agentlogd.export.extraction import Extractor
from agentlogd.privacy.verdict import Selection, load_privacy
from agentlogd_exporters import PROVIDERS, load_agent
from agentlogd_exporters.agent import UnreadableError
from agentlogd_exporters.discovery import discover, stat_source
from tests.marks import slow_but_first
from tests.readers.reading import FIXTURES, read_root

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "150"))
ODD_VALUES = [None, True, -1, 1e308, 10**30, "", "\ud83d", "\0", "9" * 400, [], [[]], [None], {}]


def mutate_value(value, rng):
    """The same JSON with one part of it replaced, at any depth, even inside a string."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            return json.dumps(mutate_value(json.loads(value), rng))
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
        value[key] = mutate_value(value[key], rng)
        return value
    return rng.choice(ODD_VALUES)


def mutate(data, rng):
    pieces = [data] if data.startswith(b"{\n") else data.split(b"\n")
    for _ in range(rng.randint(1, 6)):
        number = rng.randrange(len(pieces))
        piece = pieces[number]
        try:
            if rng.random() < 0.3:
                raise ValueError
            pieces[number] = json.dumps(mutate_value(json.loads(piece), rng)).encode()
        except ValueError:
            at, length = rng.randrange(len(piece) + 1), rng.choice([1, 8, 300])
            filler = rng.choice([rng.randbytes(length), bytes(length), b"", rng.choice(pieces)])
            pieces[number] = piece[:at] + filler + piece[at + length :]
    return b"\n".join(pieces)


@pytest.mark.parametrize("provider", slow_but_first(PROVIDERS))
def test_a_reader_survives_mutated_fixtures(home, provider):
    agent = load_agent(provider)
    shutil.copytree(FIXTURES / provider, home.path, dirs_exist_ok=True)
    root = home.path / agent.default_roots[0]
    extractor = Extractor(provider, "host", Selection(load_privacy(Config())))
    listing = discover(agent.layout, str(root), sidecars=True)
    checkpoints = read_root(provider, root).checkpoints
    rng = random.Random(provider)
    events = 0
    for _ in range(ROUNDS):
        path = Path(rng.choice(listing.sources + listing.sidecars).path)
        original = path.read_bytes()
        path.write_bytes(mutate(original, rng))
        with suppress(UnreadableError):
            found = read_root(provider, root, rng.choice([None, checkpoints]))
            extractor.digest(stat_source(str(root), str(path)), found.events)
            events += len(found.events)
        path.write_bytes(original)
    assert events > ROUNDS
