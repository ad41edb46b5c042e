"""Write a large synthetic home."""

import argparse
import json
from pathlib import Path

from benchmarks.history import DEFAULT_PROJECT, WRITERS, make_history

parser = argparse.ArgumentParser("python -m benchmarks.history", description=__doc__)
parser.add_argument("home", type=Path)
parser.add_argument("--sessions", type=int, default=3000)
parser.add_argument("--calls", type=int, help="in every session, in place of the long tail")
parser.add_argument("--providers", nargs="+", choices=WRITERS, default=list(WRITERS))
parser.add_argument("--project", default=DEFAULT_PROJECT)
parser.add_argument("--seed", type=int, default=1)
print(json.dumps(make_history(**vars(parser.parse_args()))))
