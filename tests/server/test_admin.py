import random
import threading
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from llm_circuit_breaker.server.metrics import MAX_TIERS
from llm_circuit_breaker.store.ledger import Ledger
from tests.support.background import eventually
from tests.support.ledgers import append_lines
from tests.support.provider import error
from tests.support.redis_servers import RedisServer
from tests.support.replies import Answer


def get(proxy, path):
    return proxy.http.get(proxy.admin_url + path)


def page(proxy, span="hour"):
    """Once the sums have caught up with the ledger, which on a busy machine may take a second request."""

    def caught_up():
        data = get(proxy, f"/api/dashboard?span={span}").json()
        rows = data["breakdowns"].get("all", {}).get("tier", [])
        return sum(row["calls"] for row in rows) == data["status"]["request_count"] and data

    return eventually(caught_up)


def samples(proxy):
    page(proxy)
    families = text_string_to_metric_families(get(proxy, "/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_stop_and_reset(start_proxy):
    proxy = start_proxy()
    assert proxy.http.post(f"{proxy.admin_url}/api/stop").json()["status"] == "stopped"
    assert proxy.ask().status_code == 402
    assert proxy.http.post(f"{proxy.admin_url}/api/reset?trip=nope").status_code == 404
    assert proxy.status()["locked"]
    assert proxy.reset() == {"status": "reset", "message": "Trips lifted: 1. Budgets are unchanged."}
    assert proxy.ask().status_code == 200


def test_the_page_is_locked_down_and_only_its_own_files_are_served(start_proxy):
    proxy = start_proxy()
    policy = get(proxy, "/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert get(proxy, "/static/main.js").headers["content-type"].startswith("text/javascript")
    assert {get(proxy, f"/static/{name}").status_code for name in ("..%2Fpage.py", "nope.js", "%00")} == {404}
    assert get(proxy, "/api/dashboard?span=year").status_code == 400


def test_the_chart_keeps_what_led_to_a_trip_after_the_reset(start_proxy, clock):
    proxy = start_proxy(clock=clock, limits={"max_spend_per_minute_usd": 0.05})
    assert [proxy.ask().status_code for _ in range(3)] == [200, 200, 402]
    clock.advance(120)
    proxy.reset()
    assert proxy.status()["spend_last_hour"] == 0
    assert page(proxy)["chart"]["usd"][-3:] == [0.06, 0, 0]
    for span in ("hour", "day", "month"):
        chart = page(proxy, span)["chart"]
        assert (sum(chart["usd"]), [trip["rule"] for trip in chart["trips"]]) == (0.06, ["minute"])


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/New_York"])
def test_bars_and_breakdowns_add_up_to_the_ledger(start_proxy, clock, ledger, zone):
    rng = random.Random(zone)
    clock.now = 1_805_500_000 + rng.uniform(0, 86_400)  # days after New York's clocks change
    ages = sorted((rng.uniform(0, rng.choice([4e3, 9e4, 3e6])) for _ in range(400)), reverse=True)
    lines = [(clock.now - age, f"tier{rng.randrange(9)}", rng.randrange(5)) for age in ages]
    append_lines(ledger, *lines)
    proxy = start_proxy(clock=clock, limits={"timezone": zone})
    for span, bars in (("hour", 60), ("day", 96), ("month", 30)):
        data = page(proxy, span)
        edges = data["chart"]["edges"]
        assert edges[-2] <= clock.now < edges[-1]
        expected = [sum(cost for at, _, cost in lines if edges[n] <= at < edges[n + 1]) for n in range(bars)]
        assert data["chart"]["usd"] == expected
    for period, figure in (("today", "spend_today"), ("all", "spend_total")):
        for rows in data["breakdowns"][period].values():
            assert len(rows) <= 6
            assert sum(row["usd"] for row in rows) == data["status"][figure]


def test_tier_health_and_warnings(start_proxy, provider, local, clock):
    proxy = start_proxy(local=local, clock=clock)
    assert [(tier["name"], tier["local"]) for tier in page(proxy)["tiers"]] == [("ollama:small", True)]
    provider.answer = Answer(usage=False)
    proxy.ask(model="unheard-of")
    provider.answer = lambda _: error(429)
    proxy.ask()
    data = page(proxy)
    assert [(tier["name"], tier["state"], tier["cause"]) for tier in data["tiers"]] == [
        ("openai:test-model", "resting", "rate-limited"),
        ("openai:unheard-of", "ok", None),
        ("ollama:small", "ok", None),
    ]
    price, estimate = data["warnings"]
    assert "unheard-of" in price
    assert "1 of today's calls is an estimate" in estimate
    assert data["chart"]["fallback_calls"][-1] == 1


def test_a_long_read_holds_up_neither_the_page_nor_calls(start_proxy, ledger, clock, monkeypatch):
    append_lines(ledger, *[(clock.now, "old", 1, {"note": "x" * 1000})] * 2000)
    proxy, go_on, read = start_proxy(clock=clock), threading.Event(), Ledger.read

    def slowly(self, start):
        for batch in read(self, start):
            yield batch
            go_on.wait(60)

    monkeypatch.setattr(Ledger, "read", slowly)
    eventually(lambda: 0 < get(proxy, "/api/dashboard").json()["reading"] < 1)
    assert proxy.ask().status_code == 200
    assert get(proxy, "/api/dashboard").json()["status"]["spend_total"] == 2000.03
    go_on.set()
    assert page(proxy)["reading"] is None


@pytest.mark.integration
def test_with_redis_the_chart_is_shared_and_an_outage_shows(start_proxy, cleanup, tmp_path, clock):
    redis = cleanup.enter_context(closing(RedisServer(tmp_path)))
    here, there = (start_proxy(clock=clock, ledger=tmp_path / name, store_url=redis.url) for name in "ab")
    clock.advance(1)
    for proxy in (here, there, there):
        proxy.ask()
    for span in ("hour", "day", "month"):
        assert sum(get(here, f"/api/dashboard?span={span}").json()["chart"]["usd"]) == 0.09
    breakdowns = eventually(lambda: get(here, "/api/dashboard").json()["breakdowns"])
    assert [row["usd"] for row in breakdowns["all"]["tier"]] == [0.03]
    redis.kill()
    assert "is not available" in get(here, "/api/dashboard").json()["warnings"][0]
    assert "other processes will follow only" in here.http.post(f"{here.admin_url}/api/stop").json()["message"]
    assert here.ask().status_code == 402


def test_metrics(start_proxy, clock):
    proxy = start_proxy(clock=clock, limits={"daily_limit_usd": 5, "max_spend_per_minute_usd": 0.05})
    proxy.ask()
    proxy.ask()
    found = samples(proxy)
    expected = {
        ("llm_cb_tripped",): 1,
        ("llm_cb_calls_total",): 2,
        ("llm_cb_spend_usd", "day"): 0.06,
        ("llm_cb_limit_usd", "day"): 5,
        ("llm_cb_limit_usd", "1m"): 0.05,
        ("llm_cb_tier_spend_usd_total", "openai:test-model"): 0.06,
        ("llm_cb_tier_output_tokens_total", "openai:test-model"): 3960,
    }
    assert found.items() >= expected.items()
    assert ("llm_cb_limit_usd", "1h") not in found


def test_metric_labels_are_bounded_and_stay_put(start_proxy, ledger, clock):
    proxy, seen = start_proxy(clock=clock), []
    for cost in (1, 2):
        append_lines(ledger, *((clock.now, f'a"\\{cost}-{n}', cost) for n in range(200)))
        seen.append({key[1]: usd for key, usd in samples(proxy).items() if key[0] == "llm_cb_tier_spend_usd_total"})
    assert seen[0].keys() == seen[1].keys()
    assert len(seen[1]) == MAX_TIERS + 1
    assert sum(seen[1].values()) == 600
