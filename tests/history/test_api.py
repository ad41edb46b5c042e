import re
from pathlib import Path

import pytest

from agentlogd import api
from tests.history.asking import chat

PAGE = Path(__file__).parents[2] / "docs/reference/python-api.md"


def commands(batches):
    return [r.cmd for batch in batches for r in batch.records if isinstance(r, api.CallRecord)]


def test_the_examples_of_the_manual_run(home, monkeypatch, capsys):
    agent = home.agent("claude")
    session = chat(agent, "that auth bug", "It is the retry loop.", ["make deploy"])
    agent.run(session, "pytest auth", exit_code=1)
    monkeypatch.chdir(home.path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), {})
    assert capsys.readouterr().out.splitlines() == [
        *("that auth bug 2 1", "that auth bug", "It is the retry loop.", "success", "error"),
        *("claude True", "The last step is number 4", "[('pytest auth', 1)]", "Deployed"),
        "['user', 'assistant']",
    ]


def test_pages_add_up_to_the_whole(home):
    agent = home.agent("pi")
    for number in range(5):
        session = chat(agent, f"walrus {number}", commands=["a", "b", "c"])
    assert api.catch_up() == []
    for ask in (
        api.sessions,
        lambda **page: api.search("walrus", **page),
        lambda **page: api.show(session.id, **page).steps,
    ):
        pages = [ask(limit=2, offset=offset) for offset in (0, 2, 4, 6)]
        assert [*map(len, pages)] == [2, 2, 1, 0] and sum(pages, []) == ask()  # noqa: RUF017
        assert ask(limit=0) == []
    middle = api.show(session.id, limit=2, offset=1)
    assert (middle.earlier, middle.later) == (1, 2)


def test_a_follower_gets_what_is_added_and_a_saved_cursor_goes_on_from_there(home):
    agent = home.agent("pi")
    session = chat(agent, "go", commands=["first"])
    api.catch_up()
    following = (batch for batch in api.follow_log(poll_seconds=0.01) if commands([batch]))
    assert commands([next(following)]) == ["first"]
    agent.run(session, "second")
    api.catch_up()
    assert commands([batch := next(following)]) == ["second"]
    agent.run(session, "third")
    api.catch_up()
    assert commands(api.read_log(api.LogCursor.from_json(batch.cursor.to_json()))) == ["third"]


@pytest.mark.parametrize(
    ("ask", "advice"),
    [
        (lambda: api.sessions(since="soon"), "is not a date"),
        (lambda: api.sessions(providers="pi"), r"Write \['pi'\]"),
        (lambda: api.search("x", offset=-1), "negative"),
        (lambda: api.usage("colour"), "Choose from: day"),
        (lambda: api.show("nothing"), "no session's id"),
        (lambda: next(api.read_log(providers=["../x"])), "Choose from: codex"),
    ],
)
def test_a_bad_argument_is_explained(ask, advice):
    with pytest.raises(api.AgentlogdError, match=advice):
        ask()
