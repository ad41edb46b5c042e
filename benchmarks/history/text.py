"""Made-up prose and code.

As in real text, a few words are everywhere, and most names and numbers are rare.
"""

import random
from collections.abc import Iterator
from itertools import accumulate, chain, repeat
from string import Formatter

CHARACTERS_OF_EACH = 500_000
# The commoner words come first.
NOUNS = """
test file error config request value handler timeout retry user line result path cache index
function schema message query table build module version server client field type response page
option branch list job record stream buffer key session event queue worker route token column
package import migration fixture template folder header payload socket thread lock batch limit
offset cursor parser report account order invoice customer price cart address profile avatar
upload image thumbnail font layout button dialog form label tooltip sidebar theme locale date
calendar schedule reminder channel topic comment draft author permission role tenant region shard
replica snapshot backup bucket volume container cluster node probe metric counter gauge trace span
alert threshold budget quota ledger refund coupon shipment warehouse supplier parcel sensor sample
signal filter matrix vector tensor gradient kernel pixel shader sprite tile camera polygon graph
edge vertex heap stack frame symbol lexer grammar macro linker checksum digest archive manifest
plugin adapter gateway proxy tunnel certificate cookie redirect webhook digit résumé café façade
"""
VERBS = """
run add check read fix update return use call write parse load remove change build create find
keep move set get handle send open close skip rename validate merge split migrate retry cache
render format encode decode fetch store delete insert sort filter count compare convert resolve
register reject accept cancel restore flush drain wrap mock patch bump pin deploy revert rebase
measure trim escape normalize schedule publish subscribe throttle compress verify inspect extract
"""
ADJECTIVES = """
new old same first last empty missing default current next failing whole wrong unused local remote
shared private public stale slow large small invalid optional nested duplicate partial pending
raw final original temporary strict flaky broken hidden legacy expired concurrent sorted naïve
"""
SENTENCES = (
    "I will {verb} the {adjective} {noun} and then {verb} its {noun}. ",
    "The {noun} in `{path}` does not {verb} the {noun} when it is {adjective}. ",
    "Can you {verb} `{name}` so that each {noun} has a {adjective} {noun}? ",
    "That explains it: `{Name}` tries to {verb} a {noun} that is still {adjective}.\n\n",
    "Before we {verb} anything, let me see how the {noun} gets its {noun}. ",
    "There are {number} of them, and only the {adjective} {noun} matters here. ",
    "Please don't {verb} the {noun}; it should {verb} every {noun} by itself. ",
    "\n- **{Name}**: {verb} the {noun} once per {noun}, not on each {noun}\n",
    "Since commit {hash}, a {adjective} {noun} takes about {number} ms — far too long. ",
    "If that {noun} is {adjective}, we could {verb} it from the {noun} instead. ",
    "Now all but one {noun} look right, so the cause must be in `{name}()`.\n",
    "Why would we {verb} a {noun} twice? It was {adjective} yesterday. ",
)
CODE = (
    "\ndef {verb}_{name}(self, {noun}: {Name}, {noun}=None) -> {Name}:\n",
    '    """Try to {verb} the {adjective} {noun} of each {noun}."""\n',
    '    {name} = self.{noun}.{verb}({noun}["{name}"], {noun}={number})\n',
    "    if not {name} or len({noun}) > {number}:\n        return {noun}\n",
    '        raise {Name}Error(f"cannot {verb} {{{noun}!r}}: {adjective} {noun}")\n',
    "    for {noun} in {name}:  # We {verb} only what is {adjective}.\n",
    "from {noun}.{name} import {Name}\n",
    "export const {verb}{Name} = async ({noun}) => {{\n  await {noun}.{verb}({number});\n}};\n",
    "\tif err := {noun}.{Name}(ctx, &{noun}); err != nil {{\n\t\treturn err\n\t}}\n",
    "SELECT {name}, count(*) FROM {noun} WHERE {noun}_id = {number} GROUP BY 1;\n",
    "{path}:{number}:    assert {name} == {number}\n",
    "tests/test_{noun}.py::test_{verb}_{adjective}_{noun} PASSED\n",
    '  File "{path}", line {number}, in {verb}_{noun}\n',
    "{hash} {verb} the {adjective} {noun} → {noun} (#{number})\n",
    " {path} | {number} ++++--\n",
    '{{"level": "info", "{noun}": "{hash}", "{name}": {number}}}\n',
)


def make_text(rng: random.Random) -> str:
    """Its first half is prose, and its second is code and what programs print."""
    noun, verb, adjective = (_by_rank(rng, words.split()) for words in (NOUNS, VERBS, ADJECTIVES))
    fillers = {
        "noun": noun,
        "verb": verb,
        "adjective": adjective,
        "name": map("{}_{}".format, noun, noun),
        "Name": map(str.__add__, map(str.title, noun), map(str.title, noun)),
        "path": map("src/{}/{}.py".format, noun, noun),
        "number": (str(int(rng.lognormvariate(4, 2))) for _ in repeat(None)),
        "hash": (rng.randbytes(4).hex() for _ in repeat(None)),
    }
    return _fill(rng, SENTENCES, fillers) + _fill(rng, CODE, fillers)


def _by_rank(rng: random.Random, words: list[str]) -> Iterator[str]:
    """Endless words, by Zipf's law."""
    weights = [*accumulate(1 / rank for rank in range(3, len(words) + 3))]
    return chain.from_iterable(rng.choices(words, cum_weights=weights, k=999) for _ in repeat(None))


def _fill(rng: random.Random, templates: tuple[str, ...], fillers: dict[str, Iterator[str]]) -> str:
    parsed = [[*Formatter().parse(template)] for template in templates]
    text = ""
    while len(text) < CHARACTERS_OF_EACH:
        parts = chain.from_iterable(rng.choices(parsed, k=500))
        text += "".join(fixed + next(fillers[gap]) if gap else fixed for fixed, gap, _, _ in parts)
    return text[:CHARACTERS_OF_EACH]
