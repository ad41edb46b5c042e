from agentlogd.core.tables import Code, Figure, Styled, html_table, markdown_table, terminal_cells

HEADER = ["Name", "Calls", "Rate"]
ROWS = [["a", 1200, Figure("1.5%")], ["longer", 7, Figure("n/a")]]


def test_numbers_stand_to_the_right_in_every_medium():
    assert terminal_cells(HEADER, ROWS)[1:] == [
        ["a     ", "1,200", "1.5%"],
        ["longer", "    7", " n/a"],
    ]
    assert "| --- | --: | --: |\n| a | 1,200 | 1.5% |" in markdown_table(HEADER, ROWS)
    assert '<td>a</td><td class="number">1,200</td>' in html_table(HEADER, ROWS)


def test_text_in_a_cell_of_html_stays_text():
    html = html_table(["<h>"] * 4, [["<a>", Code("<b>"), [Code("<c>")], Styled("<d>", "bad")]])
    assert not any(f"<{name}>" in html for name in "habcd")
    assert '<code>&lt;c&gt;</code></div></td><td class="bad">&lt;d&gt;' in html
