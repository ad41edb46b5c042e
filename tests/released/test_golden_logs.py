"""The whole log of each fixture home, ids included.

After a deliberate change, run `pytest tests/released/test_golden_logs.py --refresh-golden`.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from agentlogd_exporters import PROVIDERS
from tests.exporting import export
from tests.readers.reading import FIXTURES

GOLDEN = Path(__file__).parent / "golden"
# Some agents keep no times, so that a record is dated by its file.
MODIFIED_AT = 1_740_823_200


def exported_lines(home, provider):
    shutil.copytree(FIXTURES / provider, home.path, dirs_exist_ok=True)
    for path in home.path.rglob("*"):
        os.utime(path, (MODIFIED_AT, MODIFIED_AT))
    home.configure('host = "golden"')
    export(provider, settle_after=0)
    records = sorted(home.records() + home.records("usage"), key=lambda r: (r["ts"], r["id"]))
    return [json.dumps(record, sort_keys=True).replace(str(home.path), "~") for record in records]


def ids_of(lines):
    return {json.loads(line)["id"] for line in lines}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_fixture_gives_its_golden_log(home, provider, request):
    path = GOLDEN / f"{provider}.jsonl"
    golden = path.read_text().splitlines() if path.exists() else []

    lines = exported_lines(home, provider)

    # Not even a refresh may change an id: every user's log would get that call a second time.
    assert ids_of(golden) <= ids_of(lines)
    if request.config.getoption("--refresh-golden"):
        path.write_text("".join(f"{line}\n" for line in lines))
    else:
        assert lines == golden
