"""Shipping the log to ClickHouse or an OTLP backend, and asking ClickHouse about the fleet.

Each name is imported on first use, so that a question never loads what shipping needs.
"""

from typing import TYPE_CHECKING

from agentlogd import import_on_first_use

if TYPE_CHECKING:
    from agentlogd.fleet.blanking import clean_destinations as clean_destinations
    from agentlogd.fleet.blanking import queue_blanks as queue_blanks
    from agentlogd.fleet.blanking import what_stays as what_stays
    from agentlogd.fleet.clickhouse.questions import Fleet as Fleet
    from agentlogd.fleet.clickhouse.questions import FleetHost as FleetHost
    from agentlogd.fleet.clickhouse.schema import statements as statements
    from agentlogd.fleet.clickhouse.server import Server as Server
    from agentlogd.fleet.clickhouse.server import chosen_destination as chosen_destination
    from agentlogd.fleet.shipping import ShipOptions as ShipOptions
    from agentlogd.fleet.shipping import Shipped as Shipped
    from agentlogd.fleet.shipping import scheduled_ship as scheduled_ship
    from agentlogd.fleet.shipping import ship as ship
    from agentlogd.fleet.shipping import task_result as task_result

_MODULES = {
    "Fleet": "clickhouse.questions",
    "FleetHost": "clickhouse.questions",
    "Server": "clickhouse.server",
    "ShipOptions": "shipping",
    "Shipped": "shipping",
    "chosen_destination": "clickhouse.server",
    "clean_destinations": "blanking",
    "queue_blanks": "blanking",
    "scheduled_ship": "shipping",
    "ship": "shipping",
    "statements": "clickhouse.schema",
    "task_result": "shipping",
    "what_stays": "blanking",
}

import_on_first_use(__name__, _MODULES)
