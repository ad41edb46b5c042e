from importlib.util import find_spec

import pytest

from tests.campaign.rounds import Campaign
from tests.campaign.shipping import ShippingCampaign
from tests.campaign.victim import FAKETIME

pytestmark = pytest.mark.slow


def test_a_short_campaign_finds_no_fault(tmp_path, require):
    require(met=FAKETIME, reason="needs libfaketime")
    campaign = Campaign(tmp_path, seed=1, brief=True)
    assert campaign.run(kills=20) == []
    assert campaign.tally["calls made"] > 500
    for victim in ("index", "index task"):
        assert campaign.tally[f"kill {victim}"]
    assert campaign.tally["forget session"] and campaign.tally["forget secret"]
    assert campaign.kills > 20


def test_the_views_equal_the_log_after_each_fault_of_shipping(tmp_path, require):
    require(met=find_spec("chdb"), reason="needs the extra `servers`")
    campaign = ShippingCampaign(tmp_path, seed=1, brief=True)
    assert campaign.run(kills=9) == []
    assert campaign.tally["forget secret"] and campaign.tally["requests"] > 30


def test_the_campaign_fails_when_the_commit_order_is_broken(tmp_path):
    faults = Campaign(tmp_path, seed=1, sabotage=True).run(kills=50)
    assert any(fault.startswith("lost: ") or "old calls" in fault for fault in faults)
