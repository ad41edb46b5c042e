"""Running the program on a pseudo-terminal."""

import os
import pty
import re
import subprocess
from contextlib import suppress

from tests.home import PROGRAM


def on_terminal(home, *words, answers=(), columns=140, plain=False):
    """All that the terminal receives. Each answer is typed once its prompt has appeared."""
    ours, theirs = pty.openpty()
    env = home.env | {
        "TERM": "xterm-256color",
        "PAGER": "cat",
        "COLUMNS": str(columns),
        "LINES": "10",
    }
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    answers, received = list(answers), b""
    with subprocess.Popen([PROGRAM, *words], env=env, start_new_session=True, **streams):
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end as an error.
            while data := os.read(ours, 1 << 16):
                received += data
                if answers and answers[0][0].encode() in received:
                    os.write(ours, answers.pop(0)[1].encode() + b"\n")
    os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m|\r", "", received.decode()) if plain else received.decode()
