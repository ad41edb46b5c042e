import pytest

from agentlogd_exporters.files import LEAST_EXPANDED_BYTES, LEAST_EXPANDED_LINES, zstd


@pytest.mark.parametrize(
    ("piece", "times"),
    [(b"x" * (1 << 20), 1 + (LEAST_EXPANDED_BYTES >> 20)), (b"{}\n" * LEAST_EXPANDED_LINES, 2)],
    ids=["bytes", "lines"],
)
def test_a_source_that_expands_too_far_is_named_and_holds_back_no_other(home, piece, times):
    codex = home.agent("codex")
    codex.run(codex.start(), "beside it")
    path = codex.start().path
    path.with_suffix(".jsonl.zst").write_bytes(zstd.compress(piece) * times)
    path.unlink()

    (reason,) = home.json("--once", code=1)["providers"]["codex"]["unreadable_sources"].values()
    assert "expands too far" in reason and home.commands() == ["beside it"]
