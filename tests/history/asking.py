"""Asking the index from the test's own process, which is quicker than starting the program."""

from agentlogd.core.config import load_config
from agentlogd.export.exporter import ExportOptions
from agentlogd.export.once import export_once
from agentlogd.history import Filter, find_sessions, open_history, sum_usage, update_index


def catch_up(revise=False):
    export_once(load_config(), ExportOptions(), revise=revise)
    return update_index(load_config())


def sessions(**wanted):
    with open_history(load_config()) as history:
        return history.sessions(Filter(**wanted))


def conversation(session_id):
    with open_history(load_config()) as history:
        return history.conversation(history.find(session_id))


def search(text, **wanted):
    with open_history(load_config()) as history:
        return find_sessions(history, text, Filter(**wanted), 20)


def found(text, **wanted):
    return [hit.session.session_id for hit in search(text, **wanted)]


def usage(by="host", **wanted):
    with open_history(load_config()) as history:
        return {row.key: row.tokens for row in sum_usage(history, by, Filter(**wanted))}


def traces(folder, *texts):
    """The files under `folder` in whose name or bytes any of the texts stands."""
    return [
        (path.name, text)
        for path in folder.rglob("*")
        for text in texts
        if path.is_file() and text.encode() in bytes(path) + path.read_bytes()
    ]


def spend(hermes, session, tokens):
    """Raise the running total that Hermes keeps for a session."""
    with hermes.database() as database:
        statement = "UPDATE sessions SET input_tokens = input_tokens + ? WHERE id = ?"
        database.execute(statement, (tokens, session.id))


def chat(agent, prompt, reply="Done.", commands=(), cwd="/work/demo"):
    session = agent.start(cwd)
    agent.say(session, prompt, reply)
    for command in commands:
        agent.run(session, command)
    return session
