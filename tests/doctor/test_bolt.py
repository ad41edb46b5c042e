import gzip
import os
import struct
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentlogd_exporters.agent import BusyError, UnreadableError
from agentlogd_exporters.gormes.bolt import read_buckets
from tests.doctor.staging import PAGE, bolt_file, bolt_sessions, branch, leaf, write

# Written by Gormes on bbolt 1.3.6: a branch page, an overflow page, an inline bucket, and old
# records in free pages.
REAL = gzip.decompress(Path(__file__).with_name("fixtures").joinpath("sessions.db.gz").read_bytes())
BUCKETS = ("sessions_v1", "session_meta_v1")


@pytest.fixture
def read(tmp_path):
    return lambda data: read_buckets(write(tmp_path / "sessions.db", bytes(data)), BUCKETS)


def test_a_real_file_gives_its_current_records_only(read):
    chats, metadata = read(REAL).buckets.values()
    assert (len(chats), len(metadata)) == (40, 42)
    assert len(metadata[b"sess-long"]) > PAGE


@pytest.mark.parametrize("page_size", [1024, 16384])
@pytest.mark.parametrize("damaged_page", [0, 1])
def test_either_meta_page_is_enough_whatever_the_page_size(read, page_size, damaged_page):
    data = bytearray(bolt_sessions({"tui:default": "s"}, {}, page_size))
    assert not read(data).has_damaged_meta
    data[damaged_page * page_size + 64] ^= 1
    snapshot = read(data)
    assert snapshot.has_damaged_meta
    assert snapshot.buckets["sessions_v1"] == {b"tui:default": b"s"}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not a bbolt"),
        (b"SQLite format 3\0" + bytes(9000), "not a bbolt"),
        (REAL[:-PAGE], "cut off"),
        (bolt_file(branch(2, 3), branch(3, 2)), "cycle"),
        (bolt_file(leaf(2, {b"sessions_v1": struct.pack("=QQ", 2, 0)}, flags=1)), "cycle"),
        (bolt_file(branch(2, 1 << 63)), "does not have"),
        (bolt_file(struct.pack("=QHHI", 2, 2, 0, 0xFFFFFFFF)), "garbled"),
        (bolt_file(struct.pack("=QHHI", 2, 1, 0xFFFF, 0)), "outside its page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_the_reason(read, data, reason):
    with pytest.raises(UnreadableError, match=reason):
        read(data)


@pytest.mark.parametrize("commits", [1, 100])
def test_a_commit_during_the_walk_starts_it_again(read, tmp_path, monkeypatch, commits):
    versions = [bolt_sessions({"a:b": "old"}, {}), bolt_sessions({"a:b": "new"}, {}, 2 * PAGE)]
    real_read, written = os.pread, []

    def read_then_commit(descriptor, size, offset):
        data = real_read(descriptor, size, offset)
        if size >= PAGE and len(written) < commits:
            written.append(write(tmp_path / "sessions.db", versions[(len(written) + 1) % 2]))
        return data

    monkeypatch.setattr(os, "pread", read_then_commit)
    if commits == 1:
        assert read(versions[0]).buckets["sessions_v1"] == {b"a:b": b"new"}
    else:
        with pytest.raises(BusyError):
            read(versions[0])


# Headers and elements are at the start of a page, and that is where damage tells.
PLACES = st.tuples(st.integers(0, len(REAL) // PAGE - 1), st.integers(0, 120))
JUNK = st.one_of(
    st.binary(min_size=1, max_size=16),
    st.just(b"\xff" * 4),
    st.integers(0, 20).map(lambda page: struct.pack("=Q", page)),
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(PLACES, JUNK), min_size=1, max_size=8), st.sampled_from([0, 0, 0, 5000]))
def test_any_damage_is_refused_or_gives_no_more_than_the_file_holds(read, damage, cut):
    data = bytearray(REAL)
    for (page, offset), junk in damage:
        data[page * PAGE + offset : page * PAGE + offset + len(junk)] = junk
    with suppress(UnreadableError):
        buckets = read(data[: len(data) - cut]).buckets.values()
        assert sum(len(k) + len(v) for bucket in buckets for k, v in bucket.items()) <= len(data)
