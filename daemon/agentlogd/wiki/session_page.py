"""The page of one session. However long that was, the page stays short."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from agentlogd.core.tables import markdown_table
from agentlogd.core.text import markdown_block, markdown_text, one_line
from agentlogd.core.units import format_count
from agentlogd.wiki.extraction import Extract, Turn, ranked
from agentlogd.wiki.manifest import Entry
from agentlogd.wiki.markdown import moment, quote, section, trail
from agentlogd.wiki.summaries import Account
from agentlogd.wiki.topics import Topic

T = TypeVar("T")

MAX_TURNS = 24
MAX_SUBAGENTS = 12
MAX_COMMANDS = 10
MAX_ROWS = 30
MAX_TOOLS = 8
# In characters.
LONG_QUOTE = 2500
SHORT_QUOTE = 400
LINE = 120


def session_page(topic: Topic, entry: Entry, found: Extract, account: Account | None) -> list[str]:
    request, work, outcome = _summarised(account) if account else _extracted(found.turns)
    files = [(markdown_text(path), count) for path, count in ranked(found.changes)]
    failures = [(markdown_text(f.call), markdown_text(f.error), f.times) for f in found.failures]
    return [
        f"# {markdown_text(entry.title)}",
        trail(entry.page, entry.project),
        _facts(topic, entry),
        section("Request", request or "None was recorded."),
        section("What was done", *work),
        section("Sub-agents", *_both_ends(found.subagents, MAX_SUBAGENTS, "sub-agent", _subagent)),
        section("Files", _top_rows(["Changed", "Times"], files) or "No edits were recorded."),
        section("Failures", _top_rows(["Call", "Error", "Times"], failures)),
        section("Outcome", outcome),
    ]


def _facts(topic: Topic, entry: Entry) -> str:
    facts = {
        "Time": f"{moment(entry.started_at)} to {moment(entry.ended_at)} UTC",
        "Agent": markdown_text(", ".join(filter(None, [entry.provider, topic.main.model]))),
        "Host": markdown_text(", ".join(entry.hosts)),
        "Folder": markdown_text(topic.main.cwd or ""),
        "Calls": f"{entry.calls:,}" + f", {entry.failed_calls:,} failed" * bool(entry.failed_calls),
        "Session": markdown_text(entry.session_id),
        "Text": "summarised by a model" if entry.is_summarised else "extracted from the transcript",
    }
    return "\n".join(f"- **{name}:** {value}" for name, value in facts.items() if value)


def _summarised(account: Account) -> tuple[str, list[str], str]:
    actions = [markdown_text(action, SHORT_QUOTE) for action in account.actions[:MAX_ROWS]]
    return (
        markdown_text(account.request, LONG_QUOTE),
        ["\n".join(f"- {action}" for action in actions if action)],
        f"**{account.outcome.capitalize()}.** {markdown_text(account.result, LONG_QUOTE)}",
    )


def _extracted(turns: list[Turn]) -> tuple[str, list[str], str]:
    first = next((turn for turn in turns if turn.request), turns[0])
    last = next((turn for turn in reversed(turns) if turn.answer or turn.calls), turns[-1])

    def describe(turn: Turn) -> list[str]:
        title = markdown_text(turn.request[:SHORT_QUOTE], LINE) or "Without a request"
        return [
            f"### {title}" if len(turns) > 1 else "",
            f"{moment(turn.ts)}: {_count_calls([turn])}",
            _commands(turn),
            quote(turn.answer, SHORT_QUOTE) if turn is not last else "",
        ]

    if last.answer.strip():
        outcome = f"The agent's last words:\n\n{quote(last.answer, LONG_QUOTE)}"
    elif last.calls:
        tool, status = map(markdown_text, (last.calls[-1].tool, last.calls[-1].tool_status))
        outcome = f"The session ends without an answer, on a call of {tool} ({status})."
    else:
        outcome = "The agent gave no answer."
    if last is not turns[-1]:
        outcome += "\n\nA later request got no answer."
    return quote(first.request, LONG_QUOTE), _both_ends(turns, MAX_TURNS, "turn", describe), outcome


def _subagent(turns: list[Turn]) -> list[str]:
    return [
        f"### {markdown_text(turns[0].request[:SHORT_QUOTE], LINE) or 'Sub-agent'}",
        f"{moment(turns[0].ts)}: {_count_calls(turns)}",
        quote(turns[-1].answer, SHORT_QUOTE),
    ]


def _count_calls(turns: list[Turn]) -> str:
    tools = Counter(call.tool for turn in turns for call in turn.calls)
    counts = [f"{count:,} {markdown_text(tool, LINE)}" for tool, count in ranked(tools)[:MAX_TOOLS]]
    counts += ["…"] * (len(tools) > MAX_TOOLS)
    return f"{format_count(tools.total(), 'call')} ({', '.join(counts)})." if tools else "no calls."


def _commands(turn: Turn) -> str:
    """Each command once, as its last run ended."""
    ended = {call.cmd: call.tool_status for call in turn.calls if call.cmd and call.tool == "Bash"}

    def describe(command: str) -> list[str]:
        mark = "  # failed" * (ended[command] == "error")
        first_line, more, _ = command.strip()[:SHORT_QUOTE].partition("\n")
        return [one_line(first_line + " …" * bool(more), LINE) + mark]

    lines = _both_ends(list(ended), MAX_COMMANDS, "command", describe)
    return markdown_block("\n".join(lines)) if lines else ""


def _both_ends(
    items: Sequence[T], limit: int, noun: str, describe: Callable[[T], list[str]]
) -> list[str]:
    def described(some: Sequence[T]) -> list[str]:
        return [block for item in some for block in describe(item)]

    if len(items) <= limit:
        return described(items)
    gap = f"… {format_count(len(items) - limit, noun)} left out …"
    return [*described(items[: limit // 2]), gap, *described(items[-limit // 2 :])]


def _top_rows(header: list[str], rows: Sequence[Sequence[str | int]]) -> str:
    more = len(rows) - MAX_ROWS
    return markdown_table(header, rows[:MAX_ROWS]) + f"\n\nAnd {more:,} more." * (more > 0)
