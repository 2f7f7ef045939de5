"""Each real client finishes a turn through the proxy, is booked rightly, and shows a refusal."""

import pytest

from tests.clients.harness import KEY, MOCK_PRICES, MODELS, Client, shell_call
from tests.support.proxy import ledger_total
from tests.support.replies import Answer

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("name", MODELS)
def test_a_turn_is_booked_at_the_providers_bill(name, tmp_path, provider, start_proxy, ledger):
    provider.answer = Answer("Seven is prime.", input_tokens=9000, cache_read=6000, output_tokens=40)
    proxy = start_proxy(defaults=True, pricing_matrix=MOCK_PRICES)

    result = Client(name, tmp_path).ask(proxy.url, "Name a prime.")

    assert result.returncode == 0, result.output
    assert "Seven is prime." in result.stdout
    assert len(proxy.lines()) == len(provider.calls) > 0
    assert not any(line.get("estimated") for line in proxy.lines())
    assert ledger_total(ledger) == pytest.approx(provider.bill)
    assert all(any(KEY in value for value in call.headers.values()) for call in provider.calls)


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_tool_call_is_run_and_its_result_returned(name, tmp_path, provider, start_proxy, ledger):
    call = shell_call(name, "expr 6000 + 789")
    provider.answer = lambda seen: Answer("Done.") if b"6789" in seen.body else Answer("", tool_calls=[call])
    proxy = start_proxy(defaults=True, pricing_matrix=MOCK_PRICES)

    result = Client(name, tmp_path).ask(proxy.url, "Add them.")

    assert (result.returncode, len(provider.calls)) == (0, 2), result.output
    assert ledger_total(ledger) == pytest.approx(provider.bill)


@pytest.mark.parametrize("name", MODELS)
def test_a_refusal_is_shown(name, tmp_path, provider, start_proxy):
    proxy = start_proxy(limits={"daily_limit_usd": 0})

    result = Client(name, tmp_path).ask(proxy.url, "Name a prime.")

    assert "$0.00 of the $0.00 daily budget is spent" in " ".join(result.output.split())
    assert provider.calls == []
