import json

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from agentlogd.history import search as ranking
from tests.history.asking import catch_up, chat, found, search


@pytest.mark.parametrize(
    ("query", "text", "other", "marked"),
    [
        ("foo-bar", "run foo-bar now", "bar then foo", "foo-bar"),
        ("a.b()", "call a.b() twice", "b or a", "a.b"),
        ("C++", "in C++ code", "in C code", "C++"),
        ("c#", "in C# code", "in C code", "C#"),
        ("src/app.py", "edit /x/src/app.py", "src of py app", "src/app.py"),
        ("cafe", "Le Café", "cafeteria", "Café"),
        ("認証", "この認証のバグ", "認めた証", "認証"),
        ("错误", "登录错误很多", "错了误", "错误"),
        ("bug", "这个bug很多", "debug", "bug"),
        ('"retry loop"', "the retry loop", "loop and retry", "retry loop"),
        ('"walrus', "a walrus", "a narwhal", "walrus"),
        ("retries", "we retry", "we try", "retry"),
        ("migrat*", "the migrator", "the migraine", "migrator"),
        ("NOT", "do not go", "do go", "not"),
    ],
)
def test_a_query_finds_and_marks_what_it_says(home, query, text, other, marked):
    agent = home.agent("claude")
    session = chat(agent, text)
    chat(agent, other)
    catch_up()
    [hit] = search(query)
    assert (hit.session.session_id, hit.snippet) == (session.id, text)
    assert [text[start:end] for start, end in hit.highlights] == [marked]


def test_whatever_is_typed_is_a_query(home):
    chat(home.agent("claude"), "a b NEAR \uf8f3 \uf8f0 \0 認 c++ a")
    catch_up()
    pieces = [*'ab "*():^-+,\0\udc80\uf8f0認\u0301', "NEAR", " OR ", "title:", "c++"]

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.sampled_from(pieces)).map("".join))
    @example('"')
    def check(typed):
        assert all(hit.highlights for hit in search(typed))

    check()


def test_words_may_be_spread_over_a_session_but_rank_higher_together(home):
    agent = home.agent("claude")
    spread = chat(agent, "an auth bug " + "filler " * 30, commands=["vim retry.py"])
    together = chat(agent, "the auth retry bug")
    chat(agent, "an auth bug")
    catch_up()
    assert found("that auth bug with the retry") == [together.id, spread.id]


def test_a_phrase_does_not_span_two_messages(home):
    chat(home.agent("claude"), "retry", "loop")
    catch_up()
    assert found("retry loop") and not found('"retry loop"')


def test_older_matches_follow_when_there_are_too_many_to_rank_together(home, monkeypatch):
    monkeypatch.setattr(ranking, "PAGES_RANKED_TOGETHER", 1)
    agent = home.agent("claude")
    ids = [chat(agent, "walrus").id for _ in range(3)]
    catch_up()
    assert found("walrus") == ids[::-1]


def test_the_snippet_is_the_stretch_around_the_match(home):
    chat(home.agent("claude"), "before " * 200 + "walrus" + " after" * 200)
    catch_up()
    [hit] = search("walrus")
    [(start, end)] = hit.highlights
    assert hit.snippet[start:end] == "walrus"
    assert hit.snippet[0] == hit.snippet[-1] == "…" and len(hit.snippet) < 210


def test_a_sub_agent_is_found_under_its_parent_and_shown_when_asked_for(home):
    agent = home.agent("claude")
    session = chat(agent, "hello")
    line = json.loads(session.path.read_text().splitlines()[-2])
    line |= {"uuid": "aside", "isSidechain": True, "message": {"content": "count the walrus"}}
    helper = session.path.with_suffix("") / "subagents/agent-a1.jsonl"
    helper.parent.mkdir(parents=True)
    helper.write_text(json.dumps(line) + "\n")
    catch_up()
    assert [(hit.session.session_id, hit.subagent) for hit in search("walrus")] == [
        (session.id, True)
    ]
    assert "walrus" not in home.run("show", session.id).stdout
    assert "walrus" in home.run("show", session.id, "--subagents").stdout


def test_filters_narrow_a_search(home):
    claude, pi = home.agent("claude"), home.agent("pi")
    first = chat(claude, "walrus", cwd="/work/Ice/floe")
    second = chat(pi, "walrus", cwd="/work/Iceberg")
    pi.now = pi.now.replace(year=2026)
    pi.say(second, "narwhal", "yes")
    catch_up()
    assert found("walrus", providers=["pi"]) == found("walrus", project="iceberg") == [second.id]
    assert found("walrus", project="/work/Ice") == [first.id]
    assert found("narwhal", since="2026") == [second.id]
    assert found("walrus", since="2026") == found("narwhal", until="2026") == []
    assert found("walrus", host="elsewhere") == []


def test_the_text_of_an_error_is_found_but_no_other_output(home):
    codex = home.agent("codex")
    codex.run(failed := codex.start(), "make", exit_code=2, output="no walrus in the pool")
    codex.run(codex.start(), "make", output="a walrus in the pool")
    catch_up()
    assert found("walrus") == [failed.id]
