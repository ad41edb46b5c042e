import json

import pytest
from msgspec import Struct

from agentlogd.core.errors import AgentlogdError, NewerFormatError
from agentlogd.core.storage import JsonFormat


class Note(Struct):
    text: str = ""


REBUILT = JsonFormat(Note, version=2)
PRECIOUS = JsonFormat(Note, version=2, if_damaged="Restore it.")


def test_a_saved_file_bears_its_version_and_an_older_one_loads(tmp_path):
    REBUILT.save(path := tmp_path / "note.json", Note("a"))
    assert json.loads(path.read_text()) == {"v": 2, "text": "a"}
    path.write_bytes(b'\xef\xbb\xbf{"v": 1, "text": "b"}\r\n')
    assert REBUILT.load(path) == Note("b")


def test_a_newer_file_is_refused_whatever_its_shape(tmp_path):
    (path := tmp_path / "note.json").write_text('{"v": 3, "text": []}')
    with pytest.raises(NewerFormatError):
        REBUILT.load(path)


@pytest.mark.parametrize("data", [b"", b"[]", b'{"text": 1}', b'{"text": "\xff"}'])
def test_a_damaged_file_counts_as_missing_unless_nothing_could_rebuild_it(tmp_path, data):
    path = tmp_path / "note.json"
    assert PRECIOUS.load(path) is None
    path.write_bytes(data)
    assert REBUILT.load_or_empty(path) == Note()
    with pytest.raises(AgentlogdError, match=r"note\.json is damaged\. Restore it\."):
        PRECIOUS.load(path)
