import logging
import os
import re
import subprocess
import sys
import threading
from contextlib import closing

import pytest
import yaml
from aiohttp import web

from llm_circuit_breaker import ConfigError, Notice, Tier
from llm_circuit_breaker.engine import outbox
from llm_circuit_breaker.engine.config import Notifications, Webhook
from llm_circuit_breaker.engine.notifier import Notifier
from tests.support.background import eventually, free_port
from tests.support.provider import error
from tests.support.proxy import run_cli
from tests.support.replies import Answer

TRIP = Notice("trip", "The breaker tripped: by hand.", 1_800_000_000, {"reason": "by hand"})
NASTY = "<!channel> <@U1> @everyone ``` [pay](https://evil.example) <https://evil.example|x> www.evil.example &lt;"


@pytest.fixture
def hook(new_provider):
    receiver = new_provider(lambda _: web.Response(status=204))
    receiver.script_all = True
    return receiver


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr(outbox, "PATIENCE", 60)


def posting_to(hook):
    return {"system_bell": False, "webhook": {"enabled": True, "url": f"{hook.url}/s3cret"}}


def deliver(*notices, url=None, format="json_summary", callback=None, **settings):
    webhook = Webhook(url is not None, url or "", format)
    with closing(Notifier(Notifications(**{"system_bell": False, **settings}, webhook=webhook), callback)) as notifier:
        for notice in notices:
            notifier.send(notice)


def events(hook):
    return [seen.json["event"] for seen in hook.seen]


def test_the_json_payload(hook):
    deliver(TRIP, url=hook.url.replace("//", "//user:pass@") + "/hook?key=1")
    [seen] = hook.seen
    assert (seen.path, seen.headers["authorization"]) == ("/hook?key=1", "Basic dXNlcjpwYXNz")
    expected = {"event": "trip", "reason": "by hand", "timestamp": "2027-01-15T08:00:00Z", "message": TRIP.message}
    assert seen.json.items() >= expected.items()
    assert TRIP.message in seen.json["text"]
    assert TRIP.message in seen.json["content"]


@pytest.mark.parametrize(("format", "field"), [("slack", "text"), ("discord", "content"), ("apprise", "message")])
def test_names_neither_ping_nor_link(hook, format, field):
    notice = Notice("trip", NASTY * 40, 0)
    if format == "apprise":
        deliver(notice, apprise=(hook.url.replace("http", "json"),))
    else:
        deliver(notice, url=hook.url, format=format)
    [seen] = hook.seen
    text = seen.json[field].removeprefix("llm-cb\n```\n").removesuffix("\n```")
    assert not re.search(r"[<>`]|@\w|://|\]\(|\.example|\.evil", text)
    assert "@everyone" in text.replace("\u200b", "")
    if format == "discord":
        assert len(seen.json[field]) <= 2000
        assert seen.json["allowed_mentions"] == {"parse": []}
    if format == "slack":
        assert "&amp;lt;" in text
        assert seen.json["mrkdwn"] is False


@pytest.mark.parametrize(("statuses", "tries"), [([500, 429, 200], 3), ([404], 1), ([302], 1), ([503] * 9, 4)])
def test_only_passing_failures_are_retried_and_no_address_is_logged(hook, caplog, statuses, tries):
    caplog.set_level(logging.DEBUG)
    answers = iter(statuses)
    hook.answer = lambda _: web.Response(status=next(answers))
    deliver(TRIP, url=f"{hook.url}/s3cret")
    assert len(hook.seen) == tries
    assert len({seen.json["id"] for seen in hook.seen}) == 1
    assert ("was not delivered" in caplog.text) == (statuses[-1] != 200)
    assert "s3cret" not in caplog.text


def test_retry_after_is_heeded(hook, monkeypatch):
    waits, answers = [], iter([error(429, headers={"retry-after": "7"}), web.Response()])
    monkeypatch.setattr(outbox.time, "sleep", waits.append)
    hook.answer = lambda _: next(answers)
    deliver(TRIP, url=hook.url)
    assert 7 in waits


def test_unreachable_destinations_are_reported_without_their_addresses(caplog):
    caplog.set_level(logging.INFO)
    address = f"127.0.0.1:{free_port()}/s3cret"
    deliver(TRIP, url=f"http://{address}", apprise=(f"json://{address}",))
    assert "not delivered to the webhook (ConnectError)" in caplog.text
    assert "not delivered to apprise[0]" in caplog.text
    assert "s3cret" not in caplog.text


def test_a_stuck_destination_holds_up_neither_others_nor_the_end(hook, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "PATIENCE", 0.05)
    release = threading.Event()
    deliver(TRIP, TRIP, url=hook.url, callback=lambda _: release.wait())
    eventually(lambda: len(hook.seen) == 2)
    assert "Gave up waiting for a notice to reach on_event" in caplog.text
    release.set()


def test_a_callback_that_raises_is_logged_and_called_again(caplog):
    deliver(TRIP, TRIP, callback=lambda _: sys.exit("oops"))
    assert caplog.text.count("The on_event callback failed") == 2


def test_async_callbacks_get_notices_in_order():
    notices, got = [Notice("trip", str(n), n) for n in range(50)], []

    async def callback(notice):
        got.append(notice)

    deliver(*notices, callback=callback)
    assert got == notices


@pytest.mark.parametrize("bell", [True, False])
def test_the_bell(capsys, bell):
    deliver(TRIP, system_bell=bell)
    assert capsys.readouterr() == ("", "\a" * bell)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"url": "https:///s3cret"}, "webhook.url"),
        ({"url": "http://localhost:99999/s3cret"}, "webhook.url"),
        ({"apprise": ("nonsense://s3cret",)}, r"apprise\[0\]"),
        ({"callback": "print"}, "on_event"),
    ],
)
def test_bad_settings_are_refused_at_start(caplog, settings, named):
    with pytest.raises(ConfigError, match=named) as raised:
        deliver(**settings)
    assert "s3cret" not in str(raised.value) + caplog.text


def test_a_missing_extra_is_named_at_start(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ConfigError, match=r"llm-cb\[apprise\]"):
        deliver(apprise=("json://localhost",))


def test_two_processes_tell_each_event_once_and_without_prompts(start_proxy, local, hook):
    limits = {"daily_limit_usd": 0.3}
    proxies = [start_proxy(local=local, limits=limits, notifications=posting_to(hook), process=True) for _ in range(2)]
    for number in range(16):
        assert proxies[number % 2].ask(text=f"private words {number}").status_code == 200
    for proxy in proxies:
        proxy.http.post(f"{proxy.admin_url}/api/stop")
        proxy.close()
    assert sorted(events(hook)) == ["budget_spent", "budget_warning", "tier_changed", "trip"]
    assert not any(b"private" in seen.body for seen in hook.seen)
    output = "".join(proxy.output() for proxy in proxies)
    assert "s3cret" not in output
    assert len(re.findall(r"openai:test-model +\$0\.03 +100 in, 1,980 out", output)) == 9


def test_a_change_of_tier_and_back(start_proxy, provider, local, hook, clock):
    proxy = start_proxy(local=local, clock=clock, notifications=posting_to(hook))
    for answer in (lambda _: error(503, "It quotes the private prompt."), Answer()):
        provider.answer = answer
        proxy.ask()
        proxy.ask()
        clock.advance(400)
    proxy.close()
    assert events(hook) == ["tier_changed", "tier_restored"]
    assert b"private" not in hook.seen[0].body


@pytest.mark.parametrize(
    ("limits", "rule"),
    [
        ({"max_spend_per_minute_usd": 0.05}, "minute"),
        ({"max_spend_per_hour_usd": 0.05}, "hour"),
        ({"max_consecutive_identical_prompts": 2}, "identical_prompts"),
        ({"max_stale_steps": 2}, "no_progress"),
    ],
)
def test_every_kind_of_trip_is_told(start_proxy, hook, clock, limits, rule):
    proxy = start_proxy(limits=limits, clock=clock, notifications=posting_to(hook))
    exchange = [{"role": "assistant", "content": "private thanks"}, {"role": "user", "content": "private thanks"}]
    for turn in range(8):
        proxy.ask(messages=[{"role": "user", "content": "private"}, *exchange * turn * (rule == "no_progress")])
    proxy.close()
    assert [seen.json["details"]["rule"] for seen in hook.seen] == [rule]
    assert b"private" not in hook.seen[0].body


def test_the_librarys_callback_may_use_the_breaker(new_breaker):
    told = []
    tier = Tier("paid", lambda *_: ("ok", 0.9))
    breaker = new_breaker([tier], daily_limit_usd=1, on_event=lambda n: told.append((n.kind, breaker.status())))
    breaker.complete("", "Hi")
    kind, status = eventually(lambda: told)[0]
    assert (kind, status["spend_today"]) == ("budget_warning", 0.9)


@pytest.fixture
def config(tmp_path, hook):
    notifications = {**posting_to(hook), "apprise": [hook.url.replace("http", "json") + "/apprise"]}
    settings = {"limits": {"daily_limit_usd": 1}, "ledger_path": "spend.jsonl", "notifications": notifications}
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    return path


def test_a_command_delivers_before_it_exits(config, hook):
    assert run_cli("stop", "--config", config).returncode == 0
    assert sorted(seen.path for seen in hook.seen) == ["/apprise", "/s3cret"]


SCRIPT = """
import multiprocessing, sys, threading
from llm_circuit_breaker import LLMCircuitBreaker, Tier
sent = threading.Event()
def answer(system, user, max_tokens):
    if user == "hang":
        sent.set()
        threading.Event().wait()
    return "ok", float(user)
breaker = LLMCircuitBreaker.from_config(sys.argv[1], [Tier("paid", answer, estimate=lambda *_: 0.1)])
"""
FORK = "child = multiprocessing.get_context('fork').Process(target=breaker.complete, args=('', '0.2')); child.start()"
HANG = "threading.Thread(target=breaker.complete, args=('', 'hang'), daemon=True).start(); sent.wait()"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("breaker.complete('', '0.85')", ["budget_warning"]),
        (f"breaker.complete('', '0.85'); {FORK}", ["budget_spent", "budget_warning"]),
        (f"breaker.complete('', '0.79'); {HANG}", ["budget_warning"]),
    ],
    ids=["no close", "forked child", "call in flight"],
)
def test_a_script_delivers_however_it_ends(config, hook, ending, expected):
    if "fork" in ending and not hasattr(os, "fork"):
        pytest.skip("this system doesn't fork")
    done = subprocess.run([sys.executable, "-c", SCRIPT + ending, config], capture_output=True, text=True, timeout=60)
    assert "Traceback" not in done.stderr
    assert sorted(seen.json["event"] for seen in hook.seen if seen.path == "/s3cret") == expected
    assert sum(seen.path == "/apprise" for seen in hook.seen) == len(expected)
