"""Model-written samples of secrets and of harmless look-alikes, and how redaction does on them.

A sample is a line, with `⏎` for a line break. `«form»` is filled with a value that is made up on
the spot, so that the files hold nothing for a secret scanner to flag.

    python -m tests.privacy.secret_samples
"""

import base64
import random
import re
import string
import uuid
from pathlib import Path

SETS = ("tuning", "fresh")
FILLINGS = 5
# A secret counts as caught only if no piece of this length is left.
PIECE = 5
WORDS = [
    "otter",
    "plum",
    "heron",
    "maple",
    "tiger",
    "velvet",
    "comet",
    "walnut",
    "badger",
    "violet",
    "harbor",
    "falcon",
]


def made_up(form, chance):
    def letters(count, alphabet=string.ascii_letters + string.digits):
        return "".join(chance.choices(alphabet, k=count))

    one, two, three, four = chance.sample(WORDS, 4)
    number = str(chance.randrange(10, 9999))
    return {
        "pw": chance.choice([one.title() + number + two, one + number, letters(11) + "7"]),
        "signs": one.title() + letters(1, "!@#%^&*") + two + number + letters(1, "!#*"),
        "wild": f"k3{letters(1, '(&;<|)')}{letters(8)}{letters(1, '$)>?,')}{letters(6)}!",
        "nodigit": one.title() + chance.choice(["", "!", "@"]) + two.title() + three.title(),
        "lower": one + two,
        "dashed": f"{one}-{two}-{three}-{four}",
        "phrase": f"{one} {two} {three} {four}",
        "digits": letters(8, "123456789"),
        "hex": letters(chance.choice([32, 40, 64]), "0123456789abcdef"),
        "code": letters(chance.choice([20, 32, 48])),
        "base64": base64.b64encode(chance.randbytes(32)).decode(),
        "uuid": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
    }[form]


def samples(name):
    """Each sample of a file, filled in several ways, as texts with the values in them."""
    for line in (Path(__file__).parent / f"{name}.txt").read_text("utf-8").splitlines():
        chance = random.Random(line)
        for _ in range(FILLINGS):
            parts = re.split("«(.*?)»", line.replace("⏎", "\n"))
            parts[1::2] = [made_up(form, chance) for form in parts[1::2]]
            yield "".join(parts), parts[1::2]


def missed(name, redact):
    return [
        text
        for text, values in samples(f"{name}_secrets")
        if any(_is_left(value, redact(text)) for value in values)
    ]


def altered(name, redact):
    return [text for text, _ in samples(f"{name}_harmless") if redact(text) != text]


def count(name):
    return sum(1 for _ in samples(name))


def _is_left(value, text):
    return any(value[start : start + PIECE] in text for start in range(len(value) - PIECE + 1))
