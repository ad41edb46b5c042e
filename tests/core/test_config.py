import re
import tomllib

import msgspec
import pytest

from agentlogd.core.config import Config, DestinationConfig, ProviderConfig, RepoConfig, load_config
from agentlogd.core.paths import shipped_file
from agentlogd_exporters import load_agent

EXAMPLE = shipped_file("config/config.example.toml")


def keys_of(value):
    return {field.name for field in msgspec.structs.fields(value)}


def test_the_example_shows_the_defaults():
    assert load_config(EXAMPLE) == Config(providers={"codex": ProviderConfig()})


def test_the_example_names_every_key_and_its_samples_are_valid(home):
    home.configure(text := re.sub(r"^# (?=\w+ = |\[)", "", EXAMPLE.read_text(), flags=re.M))
    table, config = tomllib.loads(text), load_config()

    assert set(table) == keys_of(Config)
    assert set(table["providers"]["codex"]) == keys_of(ProviderConfig)
    assert set(table["repos"][0]) == keys_of(RepoConfig)
    assert set(table["ship"]["warehouse"]) == keys_of(DestinationConfig)
    for name in table:
        if isinstance(section := getattr(config, name), msgspec.Struct):
            assert set(table[name]) == keys_of(section)


@pytest.mark.parametrize(
    ("text", "key", "allowed"),
    [
        ("sweep_intervall = '5s'", "sweep_intervall", "sweep_interval"),
        ("sweep_interval = 'soon'", "sweep_interval", "30s"),
        ("sweep_interval = '0'", "sweep_interval", "above 0"),
        ("settle_after = 5", "settle_after", "24h"),
        ("listen = '19477'", "listen", "HOST:PORT"),
        ('listen = "a\\u0000:1"', "listen", "HOST:PORT"),
        ("redact_patterns = ['a{99999999999999}']", "redact_patterns", "regular expressions"),
        pytest.param("host = " + "1" * 5000, "TOML", "Correct", id="a huge number"),
        ("output = 'logs'", "output", "/ or ~"),
        ("host = '../etc'", "host", "letters"),
        ("redact_patterns = ['(']", "redact_patterns", "regular expressions"),
        ("exclude_projects = '~/private'", "exclude_projects", "a list"),
        ("[providers.codx]", "providers.codx", "codex, gemini"),
        ("[providers.codex]\nenabled = 'no'", "providers.codex.enabled", "true or false"),
        ("[[repos]]\ninterval = '1h'", "repos[1].path", "Add"),
        ("[archive]\nexclude_projects = []", "archive.exclude_projects", "above the first [table]"),
        ("host = laptop", "line 1", "Correct"),
    ],
)
def test_a_bad_config_exits_2_naming_the_file_the_key_and_what_is_allowed(home, text, key, allowed):
    home.configure(text)

    message = home.run("--once", code=2).stderr

    assert str(home.config_file) in message and key in message and allowed in message
    assert not home.data.exists()


def test_a_config_that_was_named_must_exist(home):
    assert "nowhere.toml" in home.run("--config", "nowhere.toml", "--once", code=2).stderr


def test_a_config_saved_on_windows_reads_the_same(home):
    home.configure("")
    home.config_file.write_bytes(b"\xef\xbb\xbf\r\nhost = 'laptop'\r\n\r\n")
    assert load_config().host == "laptop"


def test_configured_roots_replace_the_default_and_the_agents_variable_adds_one(home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home.path / "override"))
    assert load_config().roots(load_agent("codex")) == [
        home.path / ".codex",
        home.path / "override",
    ]
    home.configure("providers.codex.roots = ['~/work', '~/override']")
    assert load_config().roots(load_agent("codex")) == [home.path / "work", home.path / "override"]
