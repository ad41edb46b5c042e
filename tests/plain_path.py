"""agentlogd without its short cuts, to show that they change no record.

It uses no helper process, has the standard library parse every line and document in full before
any field is picked, tries each redaction rule on all of every text, and has the writer look up and
count each record by itself.
"""

import json
from contextlib import suppress

from msgspec.structs import replace

from agentlogd.cli.main import main
from agentlogd.export import extraction
from agentlogd.privacy.redaction import MAX_PASSES, Redactor
from agentlogd.privacy.secret_rules import RULES
from agentlogd.sources import backlog
from agentlogd_exporters import files

lines, decode, digest = files.Tail.lines, files.decode, extraction.Extractor.digest


def parsed_in_full(data):
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(data)).encode() + b"\n"
    return data


def without_blocks(*arguments):
    extract = digest(*arguments)
    return replace(extract, blocks=[], entries=extract.all_entries())


def with_every_rule(redactor, text, limit=None):
    for _ in range(MAX_PASSES):
        before = text
        for rule in RULES:
            text = rule.apply(text, text.lower())
        if text == before:
            break
    return text[:limit]


extraction.Extractor.digest = without_blocks
files.Tail.lines = lambda tail, budget: map(parsed_in_full, lines(tail, budget))
files.decode = lambda decoder, data: decode(decoder, parsed_in_full(data))
backlog.HELPER_THRESHOLD_BYTES = float("inf")
Redactor.redact = with_every_rule
Redactor.without_middle = lambda redactor, text, head, tail: text
main()
