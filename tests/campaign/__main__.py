import argparse
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.campaign.rounds import Campaign
from tests.campaign.shipping import ShippingCampaign

parser = argparse.ArgumentParser(description="Check exactly-once under faults. Ctrl-C ends early.")
parser.add_argument("--kills", type=int, default=100, help="how often to kill -9 the daemon")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--sabotage", action="store_true", help="commit in the wrong order, and fail")
parser.add_argument(
    "--ship", action="store_true", help="also ship to ClickHouse, and mistreat that"
)
arguments = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="agentlogd-campaign-"))
if arguments.ship:
    campaign = ShippingCampaign(folder, arguments.seed)
else:
    campaign = Campaign(folder, arguments.seed, arguments.sabotage)
started, failed = time.monotonic(), 0
with suppress(KeyboardInterrupt):
    for home, faults in campaign.worlds(arguments.kills):
        failed += bool(faults)
        outcome = f"{len(faults)} faults in {home}" if faults else f"{campaign.kills} kills so far"
        print(*faults[:20], outcome, sep="\n", file=sys.stderr)
print(*(f"{count:6} {what}" for what, count in sorted(campaign.tally.items())), sep="\n")
minutes = (time.monotonic() - started) / 60
print(f"{campaign.kills} kills in clean worlds, {failed} worlds with faults, {minutes:.0f} minutes")
if not failed:
    shutil.rmtree(folder)
sys.exit(bool(failed))
