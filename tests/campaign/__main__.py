import argparse
import sys
import tempfile
from pathlib import Path

from tests.campaign.rounds import Campaign
from tests.campaign.shipping import ShippingCampaign

parser = argparse.ArgumentParser(description="Check exactly-once under faults.")
parser.add_argument("--kills", type=int, default=100, help="how often to kill -9 the daemon")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--sabotage", action="store_true", help="commit in the wrong order, and fail")
parser.add_argument(
    "--ship", action="store_true", help="also ship to ClickHouse, and mistreat that"
)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="agentlogd-campaign-") as folder:
    if arguments.ship:
        campaign = ShippingCampaign(Path(folder), arguments.seed)
    else:
        campaign = Campaign(Path(folder), arguments.seed, arguments.sabotage)
    faults = campaign.run(arguments.kills)
print(*(f"{count:6} {what}" for what, count in sorted(campaign.tally.items())), sep="\n")
print(*faults[:20], f"{len(faults)} faults", sep="\n")
sys.exit(bool(faults))
