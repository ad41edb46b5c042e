import pytest

from agentlogd.core.config import DestinationConfig, load_config
from agentlogd.core.errors import UsageError
from agentlogd.runtime.live_config import LiveConfig


def configure_system(home, text):
    home.system_config_file.parent.mkdir(exist_ok=True)
    home.system_config_file.write_text(text)


def test_later_layers_override_by_key_and_privacy_adds_up(home, monkeypatch):
    configure_system(
        home,
        "host = 'a'\nexclude_projects = ['/a']\nredact_patterns = ['A']\n"
        "labels = {team = 'none', site = 'lisbon'}\nship.my_house.kind = 'clickhouse'",
    )
    home.configure("host = 'b'\nexclude_projects = ['/b']\nredact_patterns = []\nlabels.team = 'x'")
    for name, value in {
        "HOST": "123",
        "EXCLUDE_PROJECTS": "/c, /d",
        "REDACT_PATTERNS": "[A-Z]{1,2}",
        "LABELS_COST_CENTRE": "7",
        "SHIP_MY_HOUSE_URL": "https://example.org",
        "SHIP__MY_HOUSE__HEADERS_FILE": "/h",
        "PROVIDERS_CODEX_ENABLED": "false",
        "SUMMARIZER_DAILY_LIMIT": "3",
        "SETTLE_AFTER": "0",
        "OUTPUT": "",
        "ARCHIVE": "/set/for/after_sync",
        "SERVICE": "systemd",
    }.items():
        monkeypatch.setenv(f"AGENTLOGD_{name}", value)

    config = load_config()

    assert (config.host, config.output, config.settle_after) == ("123", home.output, 0)
    assert config.exclude_projects == ["/a", "/b", "/c", "/d"]
    assert config.redact_patterns == ["A", "[A-Z]{1,2}"]
    assert config.labels == {"team": "x", "site": "lisbon", "cost_centre": "7"}
    headers = home.path / "/h"
    assert config.ship == {
        "my_house": DestinationConfig("clickhouse", "https://example.org", headers_file=headers)
    }
    assert not config.provider("codex").enabled and config.summarizer.daily_limit == 3


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("AGENTLOGD_WATCH", "perhaps", "true or false"),
        ("AGENTLOGD_EXCLUDE_PROJECT", "/a", "AGENTLOGD_EXCLUDE_PROJECTS?"),
        ("AGENTLOGD_SHIP_X_URL", "https://example.org", "ship.x.kind is missing"),
        ("AGENTLOGD_SHIP_X_URL", "https://me:hunter2@example.org", "no user, password"),
        ("AGENTLOGD_SHIP_X_URL", "https://example.org/?password=hunter2", "no user, password"),
        ("AGENTLOGD_SHIP_X_HEADERS_FILE", "Authorization: hunter2", "a path"),
    ],
)
def test_a_bad_variable_is_named_and_no_credential_is_repeated(monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError) as caught:
        load_config()
    message = str(caught.value)
    assert name in message and words in message and "hunter2" not in message


def test_the_daemon_follows_the_systems_file_too(home):
    live = LiveConfig(home.config_file, load_config)
    configure_system(home, "exclude_projects = ['/a']")
    assert live.loaded.is_outdated() and live.refresh(id)
    assert live.config.exclude_projects == ["/a"]

    configure_system(home, "exclude_projects = '/a'")
    assert live.refresh(id) and live.loaded.is_outdated()
    assert str(home.system_config_file) in live.refusal.problem
