import json

import pytest

from llm_circuit_breaker import PRICING, ConfigError, estimate_cost
from llm_circuit_breaker.engine.config import ModelPrice, PricingMatrix
from llm_circuit_breaker.engine.pricing import Pricer
from llm_circuit_breaker.engine.providers import Target, provider_at
from llm_circuit_breaker.store.problems import Problems
from llm_circuit_breaker.wire.protocol import Facts, Reading
from tests.support.provider import Raw
from tests.support.proxy import run_cli

FRIDAY_PEAK, SATURDAY_SAME_HOUR = 1_800_000_000, 1_800_086_400


def rates(provider, model, at=FRIDAY_PEAK, variant=None, **overrides):
    """Input, output, cache read and cache write, in dollars per million."""
    found = (
        Pricer(PricingMatrix(models=overrides), Problems()).price(provider_at(provider), (model,), variant, at).at(0)
    )
    return pytest.approx([rate / 1000 for rate in (found.input, found.output, found.cache_read, found.cache_write)])


def test_an_override_keeps_the_usual_cache_ratios():
    assert rates("anthropic", "new", new=ModelPrice(2, 8)) == [2, 8, 0.2, 2.5]
    assert rates("openai", "gpt-4o-2024-08-06", **{"gpt-4o": ModelPrice(4, 8)}) == [4, 8, 2, 4]
    assert rates("anthropic", "new", new=ModelPrice(2, 8, 1, 3)) == [2, 8, 1, 3]


def test_an_override_is_not_taken_for_another_model():
    assert rates("openai", "gpt-4o", **{"gpt-4o-mini": ModelPrice(0, 0), "gpt-4": ModelPrice(0, 0)}) == [
        2.5,
        10,
        1.25,
        2.5,
    ]


def test_a_dearer_tier_is_never_priced_as_standard():
    assert rates("openai", "gpt-6.3-astra", variant="priority", **{"gpt-6.3-astra": ModelPrice(1, 2)}) == [
        2,
        4,
        0.1,
        2.5,
    ]
    assert rates("openai", "gpt-4", variant="priority") == [60, 120, 60, 60]
    assert rates("openai", "new", variant="priority", new=ModelPrice(1, 2, 1, 1)) == [2, 4, 2, 2]


def test_deepseeks_peak_hours_are_on_weekdays():
    assert rates("deepseek", "deepseek-flash") == [0.3, 1.2, 0.006, 0.3]
    assert rates("deepseek", "deepseek-flash", SATURDAY_SAME_HOUR) == [0.15, 0.6, 0.003, 0.15]


def test_names_as_providers_write_them():
    assert rates("gemini", "models/gemini-2.5-flash") == [0.3, 2.5, 0.03, 0.3]
    assert rates("openrouter", "openai/gpt-4o:online") == [2.5, 10, 1.25, 2.5]
    assert rates("openrouter", "new/model:free") == [0, 0, 0, 0]


def test_a_surcharge_that_only_replies_show_raises_later_holds():
    pricer, target = Pricer(PricingMatrix(), Problems()), Target(provider_at("openai"), "gpt-6.3-astra")
    before = pricer.quote(target, Facts(input_tokens=1000), 0, FRIDAY_PEAK).worst(100)
    pricer.cost(target, Reading(variant="priority"), FRIDAY_PEAK)
    assert pricer.quote(target, Facts(input_tokens=1000), 0, FRIDAY_PEAK).worst(100) == 2 * before


def test_estimate_cost():
    assert estimate_cost("claude-sonnet-4-5", 1000, 1000) == 0.018
    assert estimate_cost("google/gemini-2.5-flash", 1000, 1000) == 0.0028
    assert estimate_cost("mine", 1000, 1000) == 0.06
    PRICING["mine"] = {"input": 1, "output": 2}
    assert estimate_cost("mine", 1000, 1000) == 0.003
    PRICING["mine"]["input"] = -1
    with pytest.raises(ConfigError, match=r"PRICING\['mine'\]: `input`"):
        estimate_cost("mine", 1, 1)
    with pytest.raises(ConfigError, match="output_tokens"):
        estimate_cost("gpt-4o", 1, -1)


def test_the_prices_command_shows_a_rate_and_its_source(tmp_path):
    shown = run_cli("prices", "anthropic:claude-sonnet-4-5").stdout
    assert all(part in shown for part in ("$3 ", "$15 ", "over 200,000", "Source: genai-prices"))
    (tmp_path / "c.yaml").write_text("pricing_matrix: {models: {mine: {input_cost_per_m: 7, output_cost_per_m: 9}}}")
    assert "Source: your override" in run_cli("prices", "mine", "--config", "c.yaml").stdout
    assert "default for unknown models" in run_cli("prices", "mine").stdout


def test_updated_prices_are_kept_and_a_bad_download_changes_nothing(provider, start_proxy):
    model = {"id": "next", "match": {"equals": "next"}, "prices": {"input_mtok": 7, "output_mtok": 10}}
    data = [{"id": "openai", "name": "OpenAI", "api_pattern": "none", "models": [model]}]
    provider.script_all, answer = True, provider.answer
    for content, code in ((json.dumps(data), 0), ("<html>", 2), ("[]", 2)):
        provider.answer = Raw([content.encode()], "application/json")
        assert run_cli("prices", "--update", "--url", provider.url).returncode == code
    assert "downloaded" in run_cli("prices", "openai:next").stdout
    provider.answer, proxy = answer, start_proxy(process=True)
    proxy.ask(model="next")
    assert proxy.lines()[0]["cost_usd"] == 0.0205
