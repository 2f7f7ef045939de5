"""`llm-cb serve`: its banner, its log, its config watch and its stop."""

import logging
import signal
import sys
import threading

import httpx2
import pytest
import yaml

from llm_circuit_breaker.cli.options import chosen_config
from llm_circuit_breaker.cli.serving.reload import ConfigWatch
from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.core.limits import ALL_OFF
from llm_circuit_breaker.engine.config import default_config_path
from llm_circuit_breaker.engine.engine import Engine
from llm_circuit_breaker.server.service import Service
from tests.support.background import BackgroundLoop, eventually
from tests.support.provider import Raw
from tests.support.proxy import MODEL, request_for
from tests.support.replies import Answer, chat_events

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

STRICT = """\
# Mine.
routing:
  providers:
    openai: {base_url: "http://127.0.0.1:9/v1"}
limits:
  daily_limit_usd: 15
  total_limit_usd: 200
"""


class HeldStream:
    """A streamed call that stays open until it is released."""

    def __init__(self, proxy, provider):
        self.release, events = threading.Event(), chat_events(Answer(), MODEL)
        provider.answer = Raw([*events[:2], self.release, *events[2:]])
        path, body = request_for("chat", stream=True)
        self._reply = proxy.http.send(proxy.http.build_request("POST", path, json=body), stream=True)
        provider.answer = Answer()

    def finish(self):
        self.release.set()
        return self._reply.read()


@pytest.fixture
def watched(ledger, cleanup):
    """Starts a service on a config file, and gives a function that rewrites the file and has it looked at."""

    def start(text):
        path = default_config_path()
        path.parent.mkdir(parents=True)
        if text is not None:
            path.write_text(text)
        watch, background = ConfigWatch(None, None, None), BackgroundLoop()
        service = Service(Engine(chosen_config(None), ledger), admin_port=None)
        background.run(service.__aenter__())
        cleanup.callback(background.close)
        cleanup.callback(lambda: background.run(service.__aexit__()))

        def edit(text, looks=2):
            path.unlink() if text is None else path.write_text(text)
            for _ in range(looks):
                watch.look(service)

        return service.engine, edit

    return start


def test_the_banner_and_the_log_say_what_is_in_force_and_what_each_call_cost(start_proxy, local, ledger):
    proxy = start_proxy(process=True, defaults=True, local=local, limits={"monthly_limit_usd": 300})

    proxy.ask(prefix="/run/nightly")

    eventually(lambda: "run nightly" in proxy.output())
    banner, _, log = proxy.output().partition("\n\n")
    for text in ("$50.00 a day, $300.00 a month", "$5.00 a minute", "ollama:small (local)", ledger, proxy.config_path):
        assert str(text) in banner
    assert f"export ANTHROPIC_BASE_URL={proxy.url}\n" in log and f"export OPENAI_BASE_URL={proxy.url}/v1\n" in log
    assert log.splitlines()[-1][9:] == f"openai:{MODEL}  $0.03  100 in, 1,980 out  run nightly"


def test_a_changed_config_is_taken_up_and_drops_no_stream(start_proxy, provider):
    proxy = start_proxy(process=True)
    stream = HeldStream(proxy, provider)
    config = yaml.safe_load(proxy.config_path.read_text())
    config["limits"]["daily_limit_usd"] = 0

    proxy.config_path.write_text(yaml.safe_dump(config))

    eventually(lambda: "daily_limit_usd null -> 0." in proxy.output())
    assert proxy.ask().status_code == 402
    assert stream.finish().endswith(b"[DONE]\n\n")
    assert [line["cost_usd"] for line in proxy.lines()] == [0.03]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("limits: {daily_limit: 900}", "daily_limit_usd"),
        ("limits: [", "not valid YAML"),
        ("# Mine.\n", "is empty"),
        (None, "can't be read"),
        (STRICT + "fallback: [{provider: openrouter, model: m}]", "OPENROUTER_API_KEY is not set"),
    ],
)
def test_a_bad_edit_keeps_the_old_config_and_says_so_until_it_is_mended(watched, text, why):
    engine, edit = watched(STRICT)
    before = engine.config

    edit(text)

    assert engine.config is before
    [warning] = engine.problems.messages()
    assert "the old one stays in force" in warning and why in warning
    edit(STRICT.replace("15", "90"))
    assert (engine.config.limits.daily_limit_usd, engine.problems.messages()) == (90, [])


def test_a_file_cut_at_any_byte_loosens_nothing(watched):
    engine, edit = watched(STRICT)
    before = engine.config

    for size in range(len(STRICT)):
        edit(STRICT[:size])
        assert engine.config.routing == before.routing
        for key in ALL_OFF:
            if (limit := getattr(before.limits, key)) is not None:
                assert getattr(engine.config.limits, key) <= limit
        edit(STRICT)


def test_a_file_that_is_still_changing_is_left_alone(watched):
    engine, edit = watched(STRICT)

    edit(STRICT.replace("15", "1"), looks=1)

    assert engine.config.limits.daily_limit_usd == 15


def test_a_limit_can_be_turned_off_in_so_many_words(watched, caplog):
    engine, edit = watched(STRICT)
    caplog.set_level(logging.INFO)

    edit(STRICT.replace("200", "null"))

    assert engine.config.limits.total_limit_usd is None
    assert "total_limit_usd 200 -> null" in caplog.text


def test_a_config_that_is_created_later_is_taken_up(watched):
    engine, edit = watched(None)

    edit(STRICT)

    assert engine.config.limits.daily_limit_usd == 15


def test_another_ledger_needs_a_restart(watched):
    engine, edit = watched(STRICT)

    edit(STRICT.replace("15", "3") + "ledger_path: other.jsonl")

    assert (engine.config.limits.daily_limit_usd, engine.config.ledger_path) == (3, None)
    assert "only after a restart" in engine.problems.messages()[0]


@posix
def test_sigterm_lets_a_stream_finish(start_proxy, provider):
    proxy = start_proxy(process=True)
    stream = HeldStream(proxy, provider)

    proxy.process.terminate()

    eventually(lambda: "Stopping" in proxy.output())
    assert stream.finish().endswith(b"[DONE]\n\n")
    assert proxy.process.wait(60) == 0
    assert proxy.output().endswith("100 in, 1,980 out\n")
    assert [(line["cost_usd"], "estimated" in line) for line in proxy.lines()] == [(0.03, False)]


@posix
def test_a_second_signal_books_what_is_in_flight_and_exits(start_proxy, provider):
    proxy = start_proxy(process=True)
    stream = HeldStream(proxy, provider)
    proxy.process.send_signal(signal.SIGINT)
    eventually(lambda: "Stopping" in proxy.output())

    proxy.process.send_signal(signal.SIGINT)

    assert proxy.process.wait(60) == 130
    assert [(line["cost_usd"] > 0, line["estimated"]) for line in proxy.lines()] == [(True, True)]
    assert "(estimated)" in proxy.output()
    with pytest.raises(httpx2.TransportError):
        stream.finish()


def test_a_stream_that_outlasts_the_stop_is_booked(start_proxy, provider):
    proxy = start_proxy()
    stream = HeldStream(proxy, provider)

    proxy.background.run(proxy.service.__aexit__())

    assert [line["estimated"] for line in proxy.lines()] == [True]
    with pytest.raises(httpx2.TransportError):
        stream.finish()


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("box", "http://box:11434"),
        ("::1", "http://[::1]:11434"),
        ("[::1]:9000", "http://[::1]:9000"),
        ("https://box/ollama", "https://box/ollama"),
    ],
)
def test_local_follows_ollama_host(monkeypatch, value, url):
    monkeypatch.setenv("OLLAMA_HOST", value)

    assert chosen_config(None, "small").fallback[-1].base_url == url


def test_a_bad_ollama_host_is_named(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "box:port")

    with pytest.raises(ConfigError, match="OLLAMA_HOST"):
        chosen_config(None, "small")
