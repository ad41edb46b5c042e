"""A ClickHouse database as the tests see it, and how its views differ from some logs."""

from collections import Counter
from dataclasses import dataclass

from agentlogd.log.record import TOKEN_KINDS

CALL_KEYS = ("id", "session_id", "tool", "tool_status", "cmd")


@dataclass
class Warehouse:
    server: object
    relay: object
    database: str = "agentlogd"

    def table(self, detail="full"):
        return (
            f'[ship.warehouse]\nkind = "clickhouse"\nurl = "{self.relay.url}"\n'
            f'database = "{self.database}"\ndetail = "{detail}"\n'
        )

    def join(self, home, host, settings="", detail="full"):
        home.configure(f'host = "{host}"\n{settings}\n{self.table(detail)}')
        return home

    def rows(self, table, columns="*"):
        return self.server.sql(f"SELECT {columns} FROM {self.database}.{table}")

    def commands(self):
        return sorted(row["cmd"] for row in self.rows("calls", "cmd"))

    def tokens(self):
        return tokens_by_session(self.rows("usage", ", ".join(("session_id", *TOKEN_KINDS))))

    def differences(self, *homes):
        """The homes have no session in common."""
        logged = _calls(record for home in homes for record in home.records())
        shipped = _calls(self.rows("calls", ", ".join(CALL_KEYS)))
        spent = tokens_by_session(record for home in homes for record in home.records("usage"))
        tokens = self.tokens()
        return [
            *(f"not in ClickHouse: {call}" for call in logged - shipped),
            *(f"only in ClickHouse: {call}" for call in shipped - logged),
            *(
                f"{key}: {spent[key]} logged, {tokens[key]} in ClickHouse"
                for key in {*spent, *tokens}
                if spent[key] != tokens[key]
            ),
        ]


def _calls(records):
    return Counter(tuple(record.get(key, "") for key in CALL_KEYS) for record in records)


def tokens_by_session(records):
    sums = Counter()
    for record in records:
        sums.update({(record["session_id"], kind): int(record[kind]) for kind in TOKEN_KINDS})
    return +sums


def lose_cursor(home):
    for path in home.output.glob(".agentlogd-kept/ship/*.*"):
        path.unlink()
