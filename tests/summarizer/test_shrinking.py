import pytest

from agentlogd.summarizer import InputCall, InputMessage
from agentlogd.summarizer.shrinking import shrink

LONG = "\n".join(f"line {number}" for number in range(500))
EDGE = [InputMessage("user", "hello")] * 3


def shrunk(*entries):
    return list(shrink([*EDGE, *entries, *EDGE]))[3:-3]


@pytest.mark.parametrize(
    "entry",
    [
        InputMessage("user", LONG + "\n" + "GATTACA" * 300),
        InputMessage("assistant", LONG),
        InputCall("Write", LONG),
        InputCall("Edit", LONG),
        InputCall("Bash", "make", LONG, "error"),
    ],
    ids=["user", "assistant", "write", "edit", "error"],
)
def test_what_tells_the_story_stays_whole_even_when_repeated(entry):
    assert shrunk(entry, entry) == [entry, entry]


def test_the_first_and_last_three_entries_stay_whole():
    reads = [InputCall("Read", "a", LONG, seq=seq) for seq in range(7)]
    assert [read.output == LONG for read in shrink(reads)] == [True] * 3 + [False] + [True] * 3


def test_a_long_read_keeps_its_ends_and_a_second_one_refers_to_it():
    first, second = shrunk(InputCall("Read", "a", LONG, seq=3), InputCall("Read", "a", LONG, seq=4))
    lines = LONG.split("\n")
    assert first.output.split("\n") == [*lines[:40], "[420 lines left out]", *lines[-40:]]
    assert second.output == "[the same as in entry 3]"


def test_an_error_in_the_middle_of_unmarked_output_stays():
    [call] = shrunk(InputCall("Bash", "make", f"{LONG}\nKeyError: 'rate'\n{LONG}"))
    assert "KeyError: 'rate'" in call.output and len(call.output) < len(LONG)


def test_a_reminder_is_kept_once():
    reminder = f"<system-reminder>{'Mind the rules. ' * 20}</system-reminder>"
    first, second = shrunk(
        InputMessage("user", f"one{reminder}", 3), InputMessage("user", f"two{reminder}", 4)
    )
    assert (first.text, second.text) == (f"one{reminder}", "two[the same as in entry 3]")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("\x1b[32mok\x1b[0m\r\n10%\r100%\nwait\nwait", "ok\n100%\nwait [2 times]"),
        ("data:image/png;base64," + "iVBO" * 500, "data:image/png;base64,[2000 characters of"),
        ("\x00\x01ELF" * 20, "[100 characters of binary output]"),
        (
            '  File "a.py", line 1\n    f()\n  File "b.py", line 2\n    g()\nKeyError: 1',
            '  [outer frames left out]\n  File "b.py", line 2\n    g()\nKeyError: 1',
        ),
        (
            "TypeError: x\n    at f (a.js:1:2)\n    at g (b.js:3:4)\n    at c.js:5:6\ndone",
            "TypeError: x\n    at f (a.js:1:2)\n  [outer frames left out]\ndone",
        ),
    ],
    ids=["terminal", "image", "binary", "python", "javascript"],
)
def test_noise_is_dropped(output, expected):
    assert shrunk(InputCall("Bash", "run", output))[0].output.startswith(expected)
