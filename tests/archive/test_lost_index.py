import shutil

import pytest

from tests.marks import slow_but_first


@pytest.mark.parametrize(
    ("content", "options"), slow_but_first([(b"x" * 8192, ["--repair"]), (b"", [])])
)
def test_what_the_index_has_lost_comes_back_from_this_hosts_archive(laptop, content, options):
    agents = ("claude", "hermes")
    gone = [laptop.work(f"make {name}", name) for name in agents]
    laptop.sync()
    before = laptop.json("sessions")
    for name, session in zip(agents, gone, strict=True):
        laptop.simulator(name).delete(session)
    shutil.rmtree(laptop.output)
    (laptop.data / "history.db").write_bytes(content)
    assert laptop.json("index", *options)["other_hosts"] == []
    assert laptop.json("sessions") == before
    assert [(each["messages"], each["calls"]) for each in before] == [(2, 1), (2, 1)]
