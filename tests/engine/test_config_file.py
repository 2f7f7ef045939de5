"""Config files as people save and type them."""

import pytest

from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.core.limits import ALL_OFF, Limits
from llm_circuit_breaker.engine.config import Config
from llm_circuit_breaker.engine.config_file import MAX_CONFIG_BYTES, load_config

CLEAN = "# Café\nlimits:\n  daily_limit_usd: 10\n  max_stale_steps: 8\nledger_path: dépenses.jsonl\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(tmp_path / "config.yaml")

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        f"---\n{CLEAN}...\n",
        CLEAN.replace("10", '"10.00"').replace("8", "'8'"),
        CLEAN.replace("10", "010").replace("8", "8.0"),
        CLEAN.replace("10", "1e1"),
        CLEAN.replace("  daily_limit_usd: 10", "  <<: {daily_limit_usd: 99}\n  daily_limit_usd: 10"),
        CLEAN + "fallback:\nrouting:\n  providers:\n",
    ],
    ids=range(11),
)
def test_every_spelling_gives_the_clean_result(load, tmp_path, content):
    assert load(content) == Config(
        Limits(daily_limit_usd=10, max_stale_steps=8), ledger_path=str(tmp_path / "dépenses.jsonl")
    )


@pytest.mark.parametrize("key", ALL_OFF)
@pytest.mark.parametrize(
    "value",
    ["-1", ".nan", "NaN", '"nan"', ".inf", "inf", "1e999", "", '""', "off", "true", "None", "$5", "1,5", "1:30"],
)
def test_a_doubtful_limit_is_an_error_that_names_it(load, key, value):
    with pytest.raises(ConfigError, match=key):
        load(f"limits:\n  {key}: {value}\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("limits:\n  daily_limit: 5", "Did you mean `daily_limit_usd`"),
        ("limits:\ndaily_limit_usd: 5", "unknown key `daily_limit_usd`"),
        ("limits:\n  daily_limit_usd:5", "`limits`: expected a section"),
        ("limits: {daily_limit_usd:5}", "unknown key"),
        ("limits:\n  daily_limit_usd: 5\n  daily_limit_usd: null", "line 3: the key `daily_limit_usd` is repeated"),
        ("limits: {daily_limit_usd: 5}\nlimits:", "line 2: the key `limits` is repeated"),
        ("limits:\n  <<: {daily_limit_usd: 5, daily_limit_usd: 9}", "is repeated"),
        ("limits:\n\tdaily_limit_usd: 5", "line 2 .*not tabs"),
        ("limits: {}\n---\nlimits: {}", "line 2"),
        ("limits:\n  daily_limit_usd:\xa05\n  max_stale_steps: 3", "line 2 has a no-break space"),
        ("? [a, b]\n: 1", "plain name"),
        ("limits: !!python/object:os.system {}", "line 1"),
        ("limits: !!int [1]", "line 1"),
        ("limits: !!bool maybe", "line 1"),
        ("- 1", "expected a section"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("limits: " + "[" * 5000, "nested too deeply"),
        ("#" * (MAX_CONFIG_BYTES + 1), "1 MB at most"),
        ('store_url: "redis://:hunter2@host', "line 1"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_mistake_is_named(load, content, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        load(content)
    assert "config.yaml" in str(error.value)
    assert "hunter2" not in str(error.value)


def test_zero_asks_for_the_default_rate_limits_but_is_a_real_budget(load):
    zeros = "daily_limit_usd: 0, max_spend_per_minute_usd: 0.00, max_spend_per_hour_usd: '0.0'"
    assert load(f"limits: {{{zeros}, max_consecutive_identical_prompts: 0}}").limits == Limits(daily_limit_usd=0)


def test_only_null_turns_a_limit_off(load):
    assert load("limits: {daily_limit_usd: null}").limits.daily_limit_usd is None
    assert load("") == load("limits:") == Config()


def test_the_file_wins_over_the_deployments_defaults(load, monkeypatch):
    monkeypatch.setenv("LLM_CB_DEFAULTS", "{store_url: 'redis://a', limits: {daily_limit_usd: 1, total_limit_usd: 2}}")
    assert load("limits: {daily_limit_usd: 3}") == Config(Limits(3, total_limit_usd=2), store_url="redis://a")
    assert load_config(None).limits.daily_limit_usd == 1
    monkeypatch.setenv("LLM_CB_DEFAULTS", "store: x")
    with pytest.raises(ConfigError, match=r"^LLM_CB_DEFAULTS: unknown key"):
        load("")
