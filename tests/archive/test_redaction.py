"""Redacting bytes without breaking what they spell."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlogd.archive.mirroring import redaction
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.privacy.verdict import Privacy
from tests.archive.fleet import TOKEN

MARKER = "[REDACTED:github_token]"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
PEM = ["-----BEGIN PRIVATE KEY-----", KEY_LINE, KEY_LINE, "-----END PRIVATE KEY-----"]


def scrubbed(data, patterns=(), is_json=True, chunk=1 << 20):
    redactor = redaction.stream_redactor(Privacy([], list(patterns), Forgotten()))
    chunks = (data[start : start + chunk] for start in range(0, len(data), chunk))
    return b"".join(clean for _, clean in redactor.blocks(chunks, is_json))


@pytest.mark.slow
@given(st.text(), st.text(), st.integers(0, 2), st.booleans())
def test_only_the_secrets_own_bytes_change_at_any_depth(before, after, depth, ensure_ascii):
    text = f"{before}\n{TOKEN}\t{after}"
    for _ in range(depth + 1):
        text = json.dumps({"text": text, "n": 1.50}, ensure_ascii=ensure_ascii)
    assert scrubbed(text.encode()) == text.replace(TOKEN, MARKER).encode()


@pytest.mark.parametrize(
    ("record", "secret"),
    [
        ({"api_key": "correct-horse"}, "horse"),
        ({"env": {"STRIPE_KEY": "4correct2horse7staple"}}, "horse"),
        ({"headers": {"Authorization": "Basic aG9yc2U6eA=="}}, "aG9yc2U"),
        ({"headers": {"Cookie": "sid=correct-horse"}}, "horse"),
        ({"arguments": json.dumps({"password": 'correct"horse'})}, "horse"),
        ({"cmd": 'export TOKEN="correct horse\\"'}, "horse"),
        ({"output": json.dumps({"text": f"a\n{TOKEN}"}) + " and a remark"}, TOKEN),
        ({TOKEN: "as a key"}, TOKEN),
        ({"id": TOKEN}, TOKEN),
        ({"text": "\n".join(PEM)}, KEY_LINE),
        ({"lines": [f"+{line}" for line in PEM]}, KEY_LINE),
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_secret_goes_and_the_json_stays_valid(record, secret, indent):
    clean = scrubbed(json.dumps(record, indent=indent).encode())
    assert secret.encode() not in clean
    assert json.loads(clean)
    assert scrubbed(clean) == clean


def test_a_secret_is_found_behind_escapes_and_in_damaged_lines():
    spelt = "".join(f"\\u{ord(letter):04x}" for letter in TOKEN)
    template = (
        '\ufeff{"a" : "\\/\\ud83d\\ude00 \udcff %s"}\r\n\0\0 no json %s\n{"bad":"\\x %s"}\n{"a":"%s'
    )

    def filled(*values):
        return (template % values).encode(errors="surrogateescape")

    assert scrubbed(filled(spelt, TOKEN, TOKEN, TOKEN)) == filled(*[MARKER] * 4)


def test_ids_numbers_and_images_are_left_alone():
    record = {
        "sessionId": "12345678",
        "tool_call_id": "call_12345678",
        "input_tokens": 12345678,
        "data": "A" * 2000 + "/AKIAIOSFODNN7EXAMPLE/",
        "text": "card %s",
    }
    line = json.dumps(record).encode()
    assert (
        scrubbed(line % b"12345678", [r"\d{8}", r"(?:[a-z]\d){8}"]) == line % b"[REDACTED:custom]"
    )


@pytest.mark.parametrize("is_json", [True, False])
def test_a_line_too_long_to_hold_is_cut_away_from_its_secrets(monkeypatch, is_json):
    monkeypatch.setattr(redaction, "MAX_BLOCK_BYTES", 20_000)
    monkeypatch.setattr(redaction, "CUT_MARGIN_BYTES", 100)
    text = "".join('é "word"\\ ' * (n % 90) + f"\n{TOKEN} " for n in range(500))
    data = (json.dumps([text, {"a": text}]) if is_json else text).encode()
    assert scrubbed(data, (), is_json, chunk=777) == data.replace(TOKEN.encode(), MARKER.encode())
