"""What the user typed, where Hermes has put it inside text of its own."""

import re

from agentlogd_exporters.hermes.outcomes import answers_in, leading_object
from agentlogd_exporters.hermes.rows import MACHINE_PREFIXES, Row, content_of
from agentlogd_exporters.values import text

# Hermes sends these in the user's name. They cannot join MACHINE_PREFIXES: see `words_of`.
NUDGE_PREFIXES = (
    "[Continuing toward ",
    "[Session was just handed off",
    "[IMPORTANT: Watch patterns disabled",
    "You've reached the maximum number of tool-calling iterations",
    "You just executed tool calls but returned an empty response",
)
SKILL_PREFIX = "[IMPORTANT: The user has invoked"
SKILL_ARGUMENTS = (
    "\nThe user has provided the following instruction alongside the skill invocation: "
)
BUNDLE_ARGUMENTS = "\nUser instruction: "
STEERING_START = "\n\n[OUT-OF-BAND USER MESSAGE"
STEERING_END = "\n[/OUT-OF-BAND USER MESSAGE]"
OLD_STEERING_START = "\n\nUser guidance: "

_PREAMBLES = re.compile(
    r"\A(?:\[System note: [^\]]*+\]\s*+"
    r"|\[(?:Note: model was just switched|IMPORTANT: You are running as a scheduled cron job)"
    r".*\](?:\s++|\Z))++"
)
_DENIAL = re.compile(
    r'BLOCKED: [\w ]+ denied by user\. Reason given by the user: "(.*)"\.(?: The user |\Z)', re.S
)


def typed_in_prompt(row: Row) -> str:
    """A `user` row without what Hermes added. Of a slash command, that leaves the arguments."""
    content = _PREAMBLES.sub("", content_of(row).strip())
    if not content.startswith(SKILL_PREFIX):
        return "" if content.startswith(MACHINE_PREFIXES + NUDGE_PREFIXES) else content
    if " skill bundle," in content.partition("\n")[0]:
        heading = content.partition("\n\n[Loaded as part of")[0]
        return heading.partition(BUNDLE_ARGUMENTS)[2].strip()
    # The arguments follow the skill's text, which may hold the same sentence.
    _, found, arguments = content.rpartition(SKILL_ARGUMENTS)
    return arguments.partition("\n\n[Runtime note:")[0].strip() if found else ""


def typed_in_result(row: Row) -> list[str]:
    """Answers to a question, the reason for a denial, and what `/steer` appended."""
    content = content_of(row)
    found = []
    if content.startswith(('{"question"', '{"responses"')):
        found += answers_in(leading_object(content) or {})
    elif content.startswith("{") and "Reason given by the user" in content:
        result = leading_object(content) or {}
        if not result.get("output") and (denial := _DENIAL.match(text(result.get("error")) or "")):
            found.append(denial[1])
    # Inside the JSON a line break is escaped, so no output can pass for either of these.
    if content.endswith(STEERING_END) and STEERING_START in content:
        steering = content.rpartition(STEERING_START)[2].removesuffix(STEERING_END)
        found.append(steering.partition("\n")[2])
    elif content.startswith("{"):
        found.append(content.partition(OLD_STEERING_START)[2])
    return [words for words in map(str.strip, found) if words]
