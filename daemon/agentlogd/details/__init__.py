"""A call's diff, output and arguments, read from its source when they are asked for.

    with open_history(config) as history:
        details = call_details(config, history, history.find("3f2a"), number=7)

Nothing of them is stored. Only a call that the index shows can be asked for.
"""

from agentlogd.details.parts import DetailPart
from agentlogd.details.query import CallDetails, call_details, details_of_calls

__all__ = ["CallDetails", "DetailPart", "call_details", "details_of_calls"]
