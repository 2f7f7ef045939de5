import json

import pytest
import yaml

from tests.support.proxy import run_cli


def test_the_pace_says_when_todays_budget_runs_out(start_proxy, clock):
    proxy = start_proxy(clock=clock, limits={"daily_limit_usd": 3, "timezone": "UTC"})
    assert proxy.status()["budget_runs_out_at"] is None
    for _ in range(10):
        proxy.ask()
        clock.advance(60)
    status = proxy.status()
    assert status["pace_usd_per_hour"] == pytest.approx(1.8)
    assert status["budget_runs_out_at"] == pytest.approx(clock.now + 90 * 60)
    clock.advance(900)
    assert (proxy.status()["pace_usd_per_hour"], proxy.status()["budget_runs_out_at"]) == (0, None)


def test_a_budget_that_lasts_until_midnight_does_not_run_out(start_proxy, clock):
    proxy = start_proxy(clock=clock, limits={"daily_limit_usd": 50, "timezone": "UTC"})
    proxy.ask()
    assert (proxy.status()["pace_usd_per_hour"], proxy.status()["budget_runs_out_at"]) == (1.8, None)


def test_the_state_follows_a_budget_through_its_day(start_proxy, local, clock):
    proxy = start_proxy(local=local, clock=clock, limits={"daily_limit_usd": 0.1, "timezone": "UTC"})
    for _ in range(3):
        proxy.ask()
    assert proxy.status()["state"] == "running"
    for _ in range(3):
        proxy.ask()
        clock.advance(800)
        assert proxy.status()["state"] == "fallback"
    assert proxy.status()["fallbacks"][0]["reason"].startswith("budget: $0.09 of the $0.10 daily budget")
    clock.advance(200)
    assert proxy.status()["state"] == "budget_spent"
    clock.advance(86_400)
    assert proxy.status()["state"] == "running"


def test_the_command_shows_limits_trips_and_the_ledger(start_proxy, ledger, tmp_path):
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump({"limits": {"total_limit_usd": 0.1}}))
    proxy = start_proxy(limits={"max_consecutive_identical_prompts": 1})
    arguments = ("status", "--config", config, "--ledger", ledger)
    assert run_cli(*arguments).stdout.split()[:2] == ["State", "running"]
    for _ in range(2):
        proxy.ask(headers={"x-llm-cb-run": "[/bold]:smile:"})
    shown = " ".join(run_cli(*arguments).stdout.split())
    [trip] = json.loads(run_cli(*arguments, "--json").stdout)["trips"]
    assert shown.startswith(f"State tripped {trip['id']} run [/bold]:smile: sent the same prompt")
    assert "In all $0.03 of $0.10" in shown
    assert f"Ledger {ledger}" in shown
    assert "llm-cb reset" in shown
