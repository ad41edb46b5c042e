"""Shipping the log to ClickHouse or an OTLP backend, and asking ClickHouse about the fleet."""

from agentlogd.fleet.blanking import clean_destinations, queue_blanks, what_stays
from agentlogd.fleet.clickhouse.questions import LABEL, Fleet, FleetHost
from agentlogd.fleet.clickhouse.schema import statements
from agentlogd.fleet.clickhouse.server import Server, chosen_destination
from agentlogd.fleet.shipping import ShipOptions, Shipped, scheduled_ship, ship, task_result

__all__ = [
    "LABEL",
    "Fleet",
    "FleetHost",
    "Server",
    "ShipOptions",
    "Shipped",
    "chosen_destination",
    "clean_destinations",
    "queue_blanks",
    "scheduled_ship",
    "ship",
    "statements",
    "task_result",
    "what_stays",
]
