"""Telling what was typed and said from what the CLI put into the conversation."""

from datetime import datetime, timedelta

from agentlogd_exporters.decoding import load_object
from agentlogd_exporters.gemini.records import StoredCall, StoredMessage, text_of, value_of
from agentlogd_exporters.values import text

CONTEXT = "<session_context>"
SNAPSHOTS = ("<state_snapshot>", "<scratchpad>")
NOTICES = ("System: Potential loop detected", "[System: You ")
INJECTED = (
    *NOTICES,
    CONTEXT,
    *SNAPSHOTS,
    "<hook_context>",
    "[Function Response: ",
    "System: Please continue",
)
# These stand before what the user types while the model works, and on turning down a plan.
STEERING = "User steering update:\n<user_input>\n"
PLAN_FEEDBACK = "Plan rejected. User feedback: "
INLINED_FILES = "--- Content from referenced files ---"
# Restated messages are written in one go. Nobody types a new prompt this soon after.
RESTATING_TIME = timedelta(seconds=1)


def text_parts(entry: StoredMessage) -> list[str]:
    """The visible texts of a message. Beside a tool's response, only steering is the user's."""
    content = value_of(entry.display_content) or value_of(entry.content)
    texts = []
    has_response = False
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            has_response |= "functionResponse" in part
            part = None if part.get("thought") else part.get("text")
        if words := text(part):
            texts.append(words)
    return [words for words in texts if words.startswith(STEERING)] if has_response else texts


def typed(parts: list[str]) -> str:
    """What the user wrote, without the files that an `@` reference pulled in."""
    own = "\n".join(_unframed(part) for part in parts if not part.lstrip().startswith(INJECTED))
    return own.partition(INLINED_FILES)[0].strip()


def _unframed(part: str) -> str:
    if not part.startswith(STEERING):
        return part
    return part.removeprefix(STEERING).partition("\n</user_input>")[0]


def has_notice(parts: list[str]) -> bool:
    return any(part.lstrip().startswith((*NOTICES, STEERING)) for part in parts)


def answered(call: StoredCall) -> str:
    """What the user answered to a question or a plan, which only the call's result holds."""
    if call.status != "success" or call.name not in ("ask_user", "exit_plan_mode"):
        return ""
    output = text_of(call.response().output).partition("\n\n<hook_context>")[0]
    if output.startswith(PLAN_FEEDBACK):
        return output.removeprefix(PLAN_FEEDBACK).partition("\n\nThe plan is stored at: ")[0]
    answers = load_object(load_object(output).get("answers"))
    return "\n".join(filter(None, map(text, answers.values())))


def opens_restatement(parts: list[str]) -> bool:
    """Whether old messages follow under new ids, as after compression or `/chat resume`."""
    first = parts[0].lstrip() if parts else ""
    return first.startswith(SNAPSHOTS) or (first.startswith(CONTEXT) and bool(typed(parts)))


def is_restated(ts: str, restating_since: str | None) -> bool:
    if restating_since is None:
        return False
    elapsed = datetime.fromisoformat(ts) - datetime.fromisoformat(restating_since)
    return abs(elapsed) < RESTATING_TIME
