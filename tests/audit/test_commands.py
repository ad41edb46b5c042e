import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlogd.audit.calls.commands import meaning_by_parsing, meaning_of
from agentlogd.core.shell import parse_with_grammar, split_plain


@pytest.mark.parametrize(
    ("command", "family"),
    [
        ("# look\n\ngit status --short", "git status"),
        ("git status; ls", "git status"),
        ("git status>out", "git status"),
        ("git diff\t--stat", "git diff"),
        ("git grep x", "git"),
        ("cd a && cd 'b c' && ls", "ls"),
        ('cd "$(git rev-parse --show-toplevel)" && make', "make"),
        ("cd src", "cd"),
        ("(cd web && npm test)", "npm"),
        ("A=1 B=$(date) uv run pytest", "uv run"),
        ("python3 -m pytest", "python3 -m"),
        ("python3 - <<'PY'\nimport os\nPY", "python3"),
        ("for f in *; do wc $f; done", "for"),
        ("./tools/review.sh", "./tools/review.sh"),
        ("git commit -m 'cut off in the mid", "git commit"),
        ("# nothing", ""),
    ],
)
def test_a_family_is_the_first_real_command(command, family):
    assert meaning_of(command).family == family


@pytest.mark.parametrize(
    ("command", "python3", "uv"),
    [
        ("python3 x.py", True, False),
        ("ls | timeout 5 env A=1 /usr/bin/python3.12 -", True, False),
        ("echo $(python3 -V)", True, False),
        ("bash -lc 'cd a && python3 x.py'", True, False),
        ("uv run python3 x.py", False, True),
        ("uv run --no-project --with rich python x.py", False, True),
        ("uv run python a.py && python3 b.py", True, True),
        ("uv run pytest tests/python", False, False),
        ("uv run --python python3 pytest", False, False),
        ("grep python3 x; command -v python3", False, False),
        ("cat > x <<EOF\npython3 y\nEOF", False, False),
    ],
)
def test_python_counts_only_where_it_is_run(command, python3, uv):
    meaning = meaning_of(command)
    assert (meaning.runs_python3, meaning.runs_uv_python) == (python3, uv)


READS = [
    ("cat a 'b c' d\\ e 2>/dev/null f > out", ["a", "b c", "d e", "f"]),
    ("sed -n '1,40p' a; sed -ne 1p b; sed -n -e 1p -e 2p c", ["a", "b", "c"]),
    ("sed -i -n 1p a; sed s/x/y/ b", []),
    ("nl -b a a | sed -n 1,5p", ["a"]),
    ("head -n 5 a && tail -c +3 -- -b | head -20", ["a", "-b"]),
    ("cd src && cd lib; cat a /b ~/c", ["src/lib/a", "/b", "~/c"]),
    ("(cd src; cat a); cat b", ["src/a", "b"]),
    ("cd $DIR && cat a /b", ["/b"]),
    ('cat $f *.py "$HOME/a" "app/[id].ts" - /dev/stdin', ["~/a", "app/[id].ts"]),
    ("cat <<'EOF' > a\ncat b\nEOF\ntail c", ["c"]),
    ('echo "cat a"; git commit -m "$(cat b)" # cat c', ["b"]),
    ("ls | xargs -I % cat %; ls | xargs -I F sh -c 'head F'; cat a", ["a"]),
    ("if [ -f a ]; then cat < a; fi", ["a"]),
]


@pytest.mark.parametrize(("command", "reads"), READS)
def test_reads_are_the_files_that_a_command_prints(command, reads):
    assert list(meaning_of(command).reads) == reads


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./a.sh x/y; b/c", ["./a.sh", "b/c"]),
        ("ls && bash -eu a.sh b.sh", ["a.sh"]),
        ("bash -euo pipefail a.sh; sh -c './b.sh'", ["a.sh", "./b.sh"]),
        ("A=1 timeout 5 'tools/a b' | tee out", ["tools/a b"]),
        ("cd web && node --require x a.js; . ./env.sh", ["web/a.js", "web/./env.sh"]),
        (
            "python3 -W ignore a.py; uv run --with x b.py; uv run python c.py",
            ["a.py", "b.py", "c.py"],
        ),
        ("if true; then ./a; fi", ["./a"]),
        ("python3 -m a.b; python -c a.b; node -e a.b; perl -pe s/a/b/; bash -s a.b; sh x", []),
        (".venv/bin/pytest a.py; target/debug/app; $DIR/a.sh; echo ./a.sh; git add a/b.sh", []),
    ],
)
def test_scripts_are_the_files_that_a_command_runs(command, scripts):
    assert list(meaning_of(command).scripts) == scripts


STEPS = """./a.sh|bash a.sh|B=a/b t/x|env ./x|. a.sh|uv run a.py|/bin/sh a.sh|'./a'
cat a|cat 'a b' "c"|sed -n '1,5p' src/a|nl -ba ./a|head -3|tail -n 5 b|sed -n 1,5p|cd src
git status|git log -1 2>/dev/null|A=1 python3 -m x|uv run python a > out|rg 'a;b' x 2>&1|ls|cd
echo "$A/${B}" $?|cat $f "$HOME/a" b"""
plain_steps = st.sampled_from(STEPS.replace("\n", "|").split("|"))
joints = st.sampled_from([" && ", " | ", "; ", " || ", "\n", "|"])


@given(plain_steps, st.lists(st.tuples(joints, plain_steps), max_size=3))
@settings(max_examples=400)
def test_the_fast_paths_agree_with_the_grammar(first, rest):
    command = first + "".join(joint + step for joint, step in rest)
    assert split_plain(command) == parse_with_grammar(command)
    assert meaning_of(command) == meaning_by_parsing(command)


FUZZ = r"""
import random
import sys
from agentlogd.audit.commands import meaning_of

rng = random.Random(0)
pieces = [*"'\"`\\|&;<>(){}[]#\n\0~*é", "$(", "${", "<<", "<<A\n", "A\n", "&&", "[[", "$((", " "]
pieces += [f"{word} " for word in "cat cd sed -n if do case in bash -c uv run env A=1".split()]
commands = ["".join(rng.choices(pieces, k=rng.randrange(40))) for _ in range(3000)]
commands += ["cat " + piece * (70_000 // len(piece)) for piece in pieces]
commands += ["cat a; " + piece * 30_000 for piece in ("a|", "if ", "cd a && ", "<<a\n", "env ")]
for command in sys.argv[1:] * 200:
    for _ in range(rng.randint(1, 4)):
        place = rng.randint(0, len(command))
        command = command[:place] + rng.choice(["", *pieces]) + command[place + rng.randrange(4) :]
    meaning_of(command)
print(sum(bool(meaning_of(command).reads) for command in commands))
"""


@pytest.mark.slow
def test_no_command_crashes_or_hangs_the_parser():
    fuzzer = [sys.executable, "-c", FUZZ, *(command for command, _ in READS)]
    done = subprocess.run(fuzzer, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 10
