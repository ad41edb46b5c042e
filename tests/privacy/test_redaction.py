import re
import string
import subprocess
import sys
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlogd.privacy import redaction
from agentlogd.privacy.forgotten import Forgotten
from agentlogd.privacy.redaction import Redactor
from tests.privacy import secret_samples

redact = Redactor().redact
TAIL = "Zx81Qk4mNp07LrT5vYb29HcWd63JfGs0aEuI"
LOWER_CASE = f"{string.ascii_lowercase}{string.digits}{string.punctuation} \t\né"
PEM = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("key ", f"sk-ant-api03-{TAIL}", " end"),
        ("", f"sk-proj-{TAIL}_x-y", ""),
        ("", f"sk-{TAIL}", ""),
        ("git clone https://", f"ghp_{TAIL}", "@example.org/a.git"),
        ("", f"github_pat_11A_{TAIL}", ""),
        ("", f"glpat-{TAIL}", ""),
        ("", f"xoxb-1234-5678-{TAIL}", ""),
        ("id=", "AKIA" + "IOSFODNN7EXAMPLE", ""),
        ("?key=", f"AIza{TAIL}", "&q=1"),
        ("", f"sk_live_{TAIL}", ""),
        ("", f"hf_{TAIL}", ""),
        ("", f"npm_{TAIL}", ""),
        ("", f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{TAIL}", ""),
        ("https://api.example.org/bot", f"123456789:AA{TAIL}", "/getMe"),
        ("https://hooks.slack.com/services/", f"T01/B02/{TAIL}", ""),
        ("curl -H 'Authorization: Bearer ", "short", "' example.org"),
        ('{"Authorization": "Basic ', "dXNlcjpwYXNz", '"}'),
        ("send Bearer ", TAIL, " along"),
        ("curl -H 'X-Api-Key: ", TAIL, "'"),
        ("curl -H 'Cookie: sid=", TAIL, "'"),
        ("psql postgres://app:", "p@ss:w0rd", "@db.example.org/app"),
        ("redis://:", "hunter2", "@localhost"),
        ("curl -s -u admin:", "hunter2", " example.org"),
        ("mysql -u root -p", "hunter2", " app"),
        ("FOO_TOKEN=", "abc", " make"),
        ("export DB_PASSWORD='", "two words", "'; run"),
        ('AWS_SECRET_ACCESS_KEY="', "wJalr/K7MDENG+bPxRf", '"'),
        ("API_TOKEN=", "3f2504e0-4f89-41d3-9a0c-0305e82c3301", ""),
        ("SECRET_KEY_BASE=", TAIL, ""),
        ("login --password ", "hunter2", " --verbose"),
        ("deploy --api-token=", "abc", ""),
        ('{"client_secret": "', "abcdefgh", '", "id": 1}'),
        (r"{\"password\": \"", "abcdefgh", r"\"}"),
        ("password: ", "s3cr3tvalue", "\nuser: me"),
        ("aws_secret_access_key = ", "wJalrXUtnFEMI/K7MDENG", ""),
        ("https://example.org/?access_token=", TAIL, "&page=2"),
        ("db_password=", "correcthorse", " run"),
        (r"printf 'a\n", f"ghp_{TAIL}", "'"),
        ("\x1b[31m", f"ghp_{TAIL}", "\x1b[0m"),
        ("?next=a%3D", f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{TAIL}", ""),
        ("", f"sk-ab_c-{TAIL}", ""),
        ("", f"shpat_{TAIL}", ""),
        ("", f"dckr_pat_{TAIL}", ""),
        ("curl -H 'Authorization: ", TAIL, "'"),
        ("curl -H 'Authorization: ApiKey ", TAIL, "'"),
        ("curl -H 'Authorization: Bearer ", f"12|{TAIL}", "'"),
        ("curl -H x-api-key:", TAIL, " example.org"),
        ("curl -b 'sid=", f"{TAIL}; b=c", "' example.org"),
        ("curl -H 'Accept: a; q=1' \\\n  -su 'admin:", "two words", "' example.org"),
        ("curl -u ", TAIL, ": example.org"),
        ("mariadb \\\n  -p'", "a&b c", "' app"),
        ("redis-cli -h db -a ", "hunter2", " ping"),
        ("docker login -u me -p ", "hunter2", " example.org"),
        ("echo ", "hunter2", " | sudo -S make install"),
        ("printf '%s\\n' '", "two words", "' | sudo -kS id"),
        ('echo -n "', TAIL, '"|docker login -u me --password-stdin'),
        ("echo 'machine example.org login me password ", "hunter2", "' >> ~/.netrc"),
        ("<server><password>", "hunter2", "</password></server>"),
        ("<aws:SessionToken>", TAIL, "</aws:SessionToken>"),
        ("https://example.org/a?X-Amz-Signature=", "ab12" * 16, "&b=2"),
        ("ALTER USER app WITH PASSWORD '", "hunter2", "';"),
        ("git clone https://", TAIL, "@example.org/a.git"),
        ("postgres://app:", "ab/cd+ef", "@db/app"),
        ("https://example.org/a?sv=1&sig=", f"{TAIL}%3D", "&b=2"),
        ("Server=db;Pwd=", "hunter2", ";"),
        ("SSHPASS=", "hunter2", " sshpass -e ssh db"),
        ("GITHUB_PAT=", TAIL, ""),
        ("DB_PASSWORD='", "$ecret", "'"),
        ('DB_PASSWORD="', r"ab\"cd", '" run'),
        ("DB_PASSWORD=", r"ab\&cd", " run"),
        ("${API_TOKEN:-", TAIL, "}"),
        ("APP_KEY=base64:", f"{TAIL}=", ""),
        ("STRIPE_KEY: ", TAIL, ""),
        ("POSTGRES_PASSWORD: ", "correcthorse", "\nPOSTGRES_DB: app"),
        ("aws configure set aws_secret_access_key ", TAIL, ""),
        ('os.environ["API_KEY"] = "', "abcdefgh", '"'),
        ('api_key: str = "', "abcdefgh", '"'),
        ("'password' => '", "abcdefgh", "',"),
        ("a\nDB_PASSWORD=", "Xy7&plum(42);z!", "\nPORT=1"),
        ("DB_PASSWORD=", "Xy7&plum42", " make && ls"),
        ("DB_PASSWORD=", "plum42", "&&make"),
        ("DB_PASSWORD=", "a1" * 3000, " make"),
        ("DB_PASSWORD='", r"it'\''s", "' make"),
        ("Server=db;Password=", "plum!42", ";User Id=sa"),
        ("connect(password=", "plum42x", ").cursor()"),
        ("create user a password '", "it''s42", "';"),
        ("  passphrase: ", "plum otter heron maple", "\n  user: a"),
        ("['tool', '--password', '", "plum otter", "', '-v']"),
        ('docker run -e "DB_PASSWORD=', "plum otter", '" app'),
        ("İİİ the password is ", "Plum42otter", ". Thanks"),
        ("<<E\n", f"-----BEGIN RSA PRIVATE KEY-----\n{PEM}\n-----END RSA PRIVATE KEY-----", "\nE"),
        ("cut off: ", f"-----BEGIN OPENSSH PRIVATE KEY-----\\n{PEM}\\nabc", ""),
    ],
)
def test_a_secret_goes_and_the_text_around_it_stays(before, secret, after):
    redacted = redact(before + secret + after)

    marker = redacted.removeprefix(before).removesuffix(after)
    assert marker.startswith("[REDACTED:") and marker.index("]") == len(marker) - 1
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "git show 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "codex resume 3f2504e0-4f89-41d3-9a0c-0305e82c3301",
        "docker pull app@sha256:" + "ab12" * 16,
        "git clone ssh://git@example.org:2222/team/app.git",
        "curl http://localhost:8080/users/me@example.org",
        'curl -H "Authorization: Bearer $TOKEN" example.org',
        "GITHUB_TOKEN=$(gh auth token) make MAX_TOKENS=4096 TOKEN_FILE=/run/token",
        "rg 'password' src && grep -n API_KEY= .env.example",
        "grep -l -e '-----BEGIN PRIVATE KEY-----' *.pem",
        "token = next_token(stream); login(password=password, api_key=settings.api_key)",
        "def check(token: str, secret: bytes32 = None):",
        "pip install scikit-learn task-runner-with-a-very-long-name",
        "docker login --password-stdin && mkdir -p out && mysql -p app",
        "git commit -m 'Fix bearer authentication and the token: it expired'",
        'grep "API_KEY=" .env && echo "done"',
        "sed -i 's/API_KEY=.*//' .env",
        "psql --no-password app && docker build --secret id=npm,src=.npmrc .",
        "USE_TOKEN=true SKIP_PASS=1 GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json make",
        "ansible-playbook --private-key ~/.ssh/id_rsa site.yml",
        "docker run --name mysql -p3306:3306 mysql && mkdir -pv out; find /var/lib/mysql -print",
        "curl example.org && docker run -u 1000:1000 app",
        "curl http://localhost:3000?mail=me@example.org http://localhost:4873/@scope/a",
        "skopeo inspect docker://ubuntu:22.04@sha256:ab12",
        "fetch(url, {credentials: 'include'})",
        "git grep API_TOKEN 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "IDEMPOTENCY_KEY=3f2504e0-4f89-41d3-9a0c-0305e82c3301 make",
        'echo "$PASSWORD" | sudo -S id; echo on | sudo tee /sys/x; echo ls | sudo -s',
        "<password>${env.PASSWORD}</password><key>Label</key> login <user> <password>",
        "interface Login {\n  password: string\n}",
        "echo $PWD; OLDPWD=/tmp; sort --key=2; SORT_KEY=name ls",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


def test_own_patterns_apply_besides_the_built_in_ones():
    redacted = Redactor([r"ACME-\d{8}"]).redact("ACME-12345678 A_TOKEN=x")
    assert redacted == "[REDACTED:custom] A_TOKEN=[REDACTED:secret]"


def test_an_own_pattern_splits_neither_a_longer_secret_nor_a_marker():
    own = Redactor([r"\d{8}", "[A-Z]{8}"]).redact
    redacted = own(f"xoxb-12345678-{TAIL} A_TOKEN=ghp_{TAIL}.12345678 and 87654321")
    assert redacted == (
        "[REDACTED:slack_token] A_TOKEN=[REDACTED:github_token] and [REDACTED:custom]"
    )
    assert own(redacted) == redacted


@pytest.mark.parametrize("stored", ["[REDACTED:secret]&plum42", f"ghp_{TAIL}.plum42"])
def test_the_rest_of_a_half_redacted_value_goes_too(stored):
    assert redaction.MARKER.fullmatch(redact(f"A_TOKEN={stored}").removeprefix("A_TOKEN="))


@pytest.mark.parametrize("name", secret_samples.SETS)
def test_nearly_all_sample_secrets_go_and_nearly_all_look_alikes_stay(name):
    missed, altered = secret_samples.missed(name, redact), secret_samples.altered(name, redact)
    assert len(missed) <= 0.05 * secret_samples.count(f"{name}_secrets"), missed
    assert len(altered) <= 0.03 * secret_samples.count(f"{name}_harmless"), altered


SAMPLES = [
    text
    for name in secret_samples.SETS
    for part in ("secrets", "harmless")
    for text, _ in secret_samples.samples(f"{name}_{part}")
][:: secret_samples.FILLINGS]
SCRAPS = st.builds(
    lambda text, start, end: text[start:end],
    st.sampled_from(SAMPLES),
    st.just(0) | st.integers(0, 30),
    st.none() | st.integers(10, 60),
)


@given(st.lists(SCRAPS | st.sampled_from(" \n'\"=;"), max_size=6).map("".join))
def test_redacting_again_changes_nothing(text):
    assert redact(redact(text)) == redact(text)


RULES_IN_USE = [r for r in redaction.RULES if any(r.spans(t, t.lower()) for t in SAMPLES)]


def test_the_hints_hide_no_sample_from_its_rule():
    """No rule finds more when it is shown the hint of another sample."""
    hints = [next(t.lower() for t in SAMPLES if rule.spans(t, t.lower())) for rule in RULES_IN_USE]
    for clean in map(redact, SAMPLES):
        for rule, hint in zip(RULES_IN_USE, hints, strict=True):
            assert rule.apply(clean, hint) == clean


PIECES = [f"ghp_{TAIL}", "A_TOKEN=", "://u:", "@", " ", "x" * 40, f"123456789:AA{TAIL}", "'", "\n"]
PIECES += [f"echo {'x' * 70} | podman login"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.integers(0, 200))
def test_the_short_cut_for_a_limit_changes_nothing(text, limit):
    assert redact(text, limit) == redact(text)[:limit]


@settings(max_examples=5)
@given(st.data())
def test_the_search_for_any_hint_finds_each_one(data):
    with ExitStack() as stack:
        for rule in redaction.RULES:
            stack.enter_context(patch.object(rule, "apply", return_value="the rules were tried"))
        for hint in dict.fromkeys(hint for rule in redaction.RULES for hint in rule.hints):
            text = data.draw(st.from_regex(hint, fullmatch=True, alphabet=LOWER_CASE))
            assert redact(text) == "the rules were tried"


HOSTILE = ["token=$", "pw:'{", "key", "pw is ", "://a:", "curl -u ", "eyJ", "echo "]
HOSTILE += ["<token>", "machine ", "-----BEGIN PRIVATE KEY-----", "pw=[REDACTED:secret]"]
# Each child ends after one text, so that valgrind reports the instructions for that text.
COUNTED = """
import os, sys
from agentlogd.privacy.redaction import Redactor
redact = Redactor().redact
for unit in sys.argv[1:]:
    redact(unit * 9 + " sudo -S")
for unit in sys.argv[1:]:
    for length in (1000, 2000, 4000):
        if not os.fork():
            redact(unit * (length // len(unit)) + " sudo -S")
            os._exit(0)
        os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs valgrind")
def test_work_grows_in_step_with_hostile_text(require):
    require("valgrind")
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
    report = subprocess.run(
        [*counter, sys.executable, "-c", COUNTED, *HOSTILE], capture_output=True, check=True
    ).stderr
    counts = [int(count.replace(b",", b"")) for count in re.findall(rb"refs: +([\d,]+)", report)]
    assert len(counts) == 3 * len(HOSTILE) + 1
    for number, unit in enumerate(HOSTILE):
        short, middle, long = counts[3 * number : 3 * number + 3]
        # The second step is twice the first: linear work doubles, and quadratic work quadruples.
        assert long - middle < 2.5 * (middle - short), unit


@given(st.text(min_size=6, max_size=30), st.text(max_size=40))
def test_a_forgotten_secret_is_found_anywhere_without_being_kept(secret, around):
    forgotten = Forgotten()
    forgotten.add_secret(secret)
    assert "[REDACTED:forgotten]" in forgotten.redact(around + secret + around)
    assert forgotten.redact(secret[1:]) == secret[1:]
