"""Tables, with one renderer for each medium. A column of numbers is set to the right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentlogd.core.text import html_text, one_line

MAX_CODE_CHARACTERS = 200


class Figure(str):
    """A number as it is shown, such as `12.5%`."""


class Rough(int):
    """A number that a table shows as 1.2M."""

    def __format__(self, spec: str) -> str:
        for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
            if self >= size:
                return f"{self / size:.1f}{unit}"
        return str(int(self))


class Code(str):
    """A path, a command or a name from a log."""


class Styled(NamedTuple):
    """A cell of an HTML table, and its class in the page's style sheet."""

    value: str | int
    style: str


Row = Sequence[str | int]
HtmlCell = str | int | list[Code] | Styled


def terminal_cells(
    header: Sequence[str], rows: Sequence[Row], width_of: Callable[[str], int] = len
) -> list[list[str]]:
    """The header and the rows, with each cell on one line and as wide as its column."""
    grid = [[one_line(_text(cell)) for cell in row] for row in (header, *rows)]
    for column, is_number in enumerate(_number_columns(header, rows)):
        width = max(width_of(row[column]) for row in grid)
        for row in grid:
            gap = " " * (width - width_of(row[column]))
            row[column] = gap + row[column] if is_number else row[column] + gap
    return grid


def markdown_table(header: Sequence[str], rows: Sequence[Row]) -> str:
    """Empty if there is no row. The cells are Markdown already."""
    rule = ["--:" if is_number else "---" for is_number in _number_columns(header, rows)]
    lines = (f"| {' | '.join(map(_text, row))} |" for row in (header, rule, *rows))
    return "\n".join(lines) if rows else ""


def html_table(header: Sequence[str], rows: Sequence[Sequence[HtmlCell]]) -> str:
    """Every cell is escaped. Those of a column of numbers have the class `number`."""
    numbers = _number_columns(header, rows)

    def element(tag: str, cell: HtmlCell, is_number: bool) -> str:
        value, style = cell if isinstance(cell, Styled) else (cell, "")
        classes = f"{'number ' * is_number}{style}".strip()
        opening = f'{tag} class="{classes}"' if classes else tag
        return f"<{opening}>{_html(value)}</{tag}>"

    lines = (
        "".join(element(tag, *pair) for pair in zip(row, numbers, strict=True))
        for tag, row in (("th", header), *(("td", row) for row in rows))
    )
    return "\n".join(["<table>", *(f"<tr>{line}</tr>" for line in lines), "</table>"])


def _number_columns(header: Sequence[str], rows: Sequence[Sequence[HtmlCell]]) -> list[bool]:
    values = [[cell.value if isinstance(cell, Styled) else cell for cell in row] for row in rows]
    return [any(isinstance(row[n], int | Figure) for row in values) for n in range(len(header))]


def _text(cell: str | int) -> str:
    return f"{cell:,}" if isinstance(cell, int) else cell


def _html(cell: str | int | list[Code]) -> str:
    if isinstance(cell, list):
        return "".join(f"<div>{_html(item)}</div>" for item in cell)
    if cell and isinstance(cell, Code):
        return f"<code>{html_text(cell, MAX_CODE_CHARACTERS)}</code>"
    return html_text(_text(cell))
