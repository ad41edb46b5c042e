import pytest

from agentlogd.core.causes import MAX_CAUSE_CHARACTERS, cause_of

PYTEST = """\
=========== test session starts ===========
collected 3 items
…
    def test_total():
>       assert total([1, 2]) == 4
E       assert 3 == 4
E        +  where 3 = total([1, 2])

tests/test_cart.py:12: AssertionError
========= short test summary info =========
FAILED tests/test_cart.py::test_total - asse...
======= 1 failed, 2 passed in 0.04s =======
"""
TRACEBACK = """\
Exit code 1
Traceback (most recent call last):
  File "/srv/app/a.py", line 3, in load
    raise ValueError("error in the input")
ValueError: error in the input

During handling of the above exception, another exception occurred:
…
  File "/srv/app/a.py", line 9, in <module>
FileNotFoundError: [Errno 2] No such file or directory: 'notes'
"""
CARGO_TEST = """\
test tests::adds ... FAILED
thread 'tests::adds' panicked at src/lib.rs:12:9:
assertion `left == right` failed
  left: 4
test result: FAILED. 0 passed; 1 failed
error: test failed, to rerun pass `--lib`
"""
PUSH = """\
To https://example.com/shop.git
 ! [rejected]        main -> main (fetch first)
error: failed to push some refs to 'https://example.com/shop.git'
hint: Updates were rejected because the remote contains work
"""

CAUSES = {
    PYTEST: "assert N == N",
    "FAILED t.py::test_a - assert 7 == 9\n1 failed in 2.1s": "assert N == N",
    "E   AssertionError: names differ\nE   assert 'a' == 'b'": "AssertionError: names differ",
    "E   fixture 'db' not found\nERROR t.py::test_a\n1 error in 1s": "fixture 'db' not found",
    TRACEBACK: "FileNotFoundError: [Errno N] No such file or directory: <path>",
    "ModuleNotFoundError: No module named 'yaml'": "ModuleNotFoundError: No module named 'yaml'",
    "a.c:1:20: error: expected ';'\na.c:2:1: error: other\nmake: *** [Makefile:2: all] Error 1": (
        "error: expected ';'"
    ),
    "b.c:(.text+0xa): undefined reference to `f'\ncollect2: error: ld returned 1 exit status": (
        "undefined reference to `f'"
    ),
    "make[2]: *** No rule to make target 'all'.  Stop.": (
        "make: *** No rule to make target 'all'. Stop"
    ),
    "make: *** [Makefile:4: lint] Error 2": "make: *** [Makefile:N: lint] Error N",
    "src/a.ts(3,7): error TS2304: Cannot find name 'x'.": "error TS2304: Cannot find name 'x'",
    "error[E0425]: cannot find value `b`\n --> src/main.rs:1:24\nerror: could not compile `a`": (
        "error[E0425]: cannot find value `b`"
    ),
    CARGO_TEST: "panic: assertion `left == right` failed",
    "# shop\n./main.go:5:2: undefined: total\nFAIL\tshop [build failed]": "undefined: total",
    "--- FAIL: TestSum (0.00s)\n    sum_test.go:9: got 3, want 4\nFAIL": "got N, want N",
    'npm ERR! code E404\nnpm ERR! Missing script: "lint"\nnpm ERR! A complete log is in': (
        'npm error Missing script: "lint"'
    ),
    "\x1b[31mTypeError: x is not a function\x1b[0m\r\n    at run (/a/b.js:1:6)\r\nNode.js v20": (
        "TypeError: x is not a function"
    ),
    PUSH: "[rejected] main -> main (fetch first)",
    "CONFLICT (content): Merge conflict in src/a.py\nAutomatic merge failed": (
        "CONFLICT (content): Merge conflict in <path>"
    ),
    "fatal: bad object 3c9bb02e1f": "fatal: bad object <id>",
    "/bin/bash: line 1: rg: command not found": "rg: command not found",
    "zsh:1: command not found: rg": "rg: command not found",
    "sh: 1: rg: not found": "rg: command not found",
    "cat: VERSION: No such file or directory": "cat: <path>: No such file or directory",
    "ls: cannot access 'a b': Permission denied": "ls: cannot access <path>: Permission denied",
    "curl: (22) The requested URL returned error: 404": (
        "curl: (N) The requested URL returned error: 404"
    ),
    "2026-03-01T10:00:00Z failed after 1.5s in C:\\work\\a": "<time> failed after N in <path>",
    "<tool_use_error>File does not exist.</tool_use_error>": "File does not exist",
    "building\nthe last words\nExit code 3": "the last words",
    "1\n2\n…\n1500": "",
    "": "",
}


@pytest.mark.parametrize(("error", "cause"), CAUSES.items(), ids=range(len(CAUSES)))
def test_the_cause_is_named_without_what_varies(error, cause):
    assert cause_of(error) == cause


@pytest.mark.parametrize("piece", ["a", "a.", "/a", "'", "E  a: b\n", "1", "\x1b[", "x\x07 "])
def test_any_text_gives_one_short_printable_line(piece):
    cause = cause_of(piece * 500_000)
    assert len(cause) <= MAX_CAUSE_CHARACTERS and cause.isprintable()
