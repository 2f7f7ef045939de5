"""The four `complete` methods over built-in tiers and a user's own."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import llm_circuit_breaker as lib
from llm_circuit_breaker import AllTiersFailed, BudgetExceeded, ConfigError, LLMCircuitBreaker, Tier
from tests.support.background import eventually, free_port
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, ledger_lines, settings
from tests.support.replies import EVENTS, Answer, sse

KEY = "sk-very-secret-key"
FACTORIES = {
    "anthropic": (lib.anthropic_tier, "/v1/messages", "x-api-key"),
    "openai": (lib.openai_tier, "/v1/chat/completions", "authorization"),
    "openrouter": (lib.openrouter_tier, "/v1/chat/completions", "authorization"),
    "deepseek": (lib.deepseek_tier, "/v1/chat/completions", "authorization"),
    "gemini": (lib.gemini_tier, f"/v1beta/models/{MODEL}:", "x-goog-api-key"),
}
FREE = Tier("free", lambda *_: ("Free answer.", 0), is_local=True)


@pytest.fixture(params=["complete", "acomplete", "complete_stream", "acomplete_stream"])
def ask(request):
    """Calls one of the four methods to its end, and returns the result."""

    async def asynchronously(breaker, *args, **kwargs):
        async with breaker:
            if request.param == "acomplete":
                return await breaker.acomplete(*args, **kwargs)
            async with breaker.acomplete_stream(*args, **kwargs) as stream:
                assert "".join([piece async for piece in stream]) == stream.result.text
            return stream.result

    def call(breaker, *args, **kwargs):
        if request.param.startswith("a"):
            return asyncio.run(asynchronously(breaker, *args, **kwargs))
        if request.param == "complete":
            return breaker.complete(*args, **kwargs)
        with breaker.complete_stream(*args, **kwargs) as stream:
            assert "".join(stream) == stream.result.text
        return stream.result

    return call


@pytest.fixture
def paid(provider):
    return lib.anthropic_tier(KEY, MODEL, base_url=provider.url)


@pytest.mark.parametrize("name", FACTORIES)
def test_each_provider(ask, new_breaker, provider, ledger, monkeypatch, name):
    factory, path, key_header = FACTORIES[name]
    monkeypatch.setenv(f"{name.upper()}_API_KEY", f"{KEY}\n")
    result = ask(new_breaker([factory(model=MODEL, base_url=provider.url)]), "Be brief.", "Hi", 2000)
    assert (result.text, result.tier_used, result.cost_usd) == ("Hello there.", f"{name}:{MODEL}", 0.03)
    assert (result.attempts, result.tier_changed, result.reason) == ([result.tier_used], False, None)
    assert (result.model, result.usage.output_tokens, bool(result.stop_reason)) == (MODEL, 1980, True)
    (seen,) = provider.seen
    assert seen.path.startswith(path) and seen.headers[key_header].endswith(KEY)
    assert b"Be brief." in seen.body and seen.cap == 2000
    assert [line["cost_usd"] for line in ledger_lines(ledger)] == [0.03]


@pytest.mark.parametrize(
    "failure",
    [
        lambda _: error(400),
        lambda _: error(401, f"Bad key {KEY}"),
        lambda _: error(529),
        Raw([b"<html>"], "text/html"),
        Raw([b"{}"], "application/json"),
        Raw([b"not packed"], "application/json", headers={"content-encoding": "gzip"}),
        Raw([sse({"type": "error", "error": {"type": "overloaded_error"}})]),
        Raw(EVENTS["messages"](Answer(), MODEL)[:2], cut=True),
    ],
)
def test_any_failure_before_text_tries_the_next_tier(ask, new_breaker, provider, paid, failure):
    provider.answer = failure
    breaker = new_breaker([paid, FREE])
    result = ask(breaker, "", "Hi")
    assert (result.text, result.tier_used, result.tier_changed) == ("Free answer.", "free", True)
    assert result.attempts[0].startswith(f"anthropic:{MODEL} (failed: ") and paid.name in result.reason
    assert breaker.status()["held_usd"] == 0


def test_when_every_tier_fails_each_reason_is_given_and_no_key(ask, new_breaker, provider, paid, ledger, caplog):
    def broken(*_):
        raise RuntimeError("out of tea")

    caplog.set_level(logging.DEBUG)
    provider.answer = lambda _: error(401, f"Bad key {KEY}")
    down = lib.gemini_tier(KEY, MODEL, base_url=f"http://user:{KEY}@127.0.0.1:{free_port()}")
    breaker = new_breaker([paid, down, lib.openai_tier(), Tier("own", broken)])
    with pytest.raises(AllTiersFailed) as caught:
        ask(breaker, "", "Hi")
    causes = ("HTTP 401", "can't connect", "OPENAI_API_KEY", "out of tea")
    assert all(cause in attempt for cause, attempt in zip(causes, caught.value.attempts, strict=True))
    shown = [
        *traceback.format_exception(caught.value),
        caplog.text,
        repr((breaker, paid, vars(down), breaker.status())),
    ]
    assert KEY not in "".join(shown)
    assert ledger_lines(ledger) == []


def test_a_spent_budget_with_the_local_tier_down_names_both(ask, new_breaker, paid):
    down = lib.ollama_tier("small", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(BudgetExceeded, match=r"\$0.00 total budget.*ollama:small: down"):
        ask(new_breaker([paid, down], total_limit_usd=0), "", "Hi")


def test_a_cheaper_tier_answers_what_the_dear_one_cannot_afford(new_breaker, provider, paid):
    lib.PRICING["cheap"] = {"input": 0.1, "output": 0.5}
    breaker = new_breaker([paid, lib.openai_tier(KEY, "cheap", base_url=provider.url)], daily_limit_usd=0.01)
    result = breaker.complete("", "Hi", 2000)
    assert (result.tier_used, result.cost_usd) == ("openai:cheap", 0.001)


@pytest.mark.parametrize("ending", [{"cut": True}, {}])
def test_a_stream_that_breaks_off_raises_and_is_never_spliced(new_breaker, provider, paid, ending):
    provider.answer = Raw(EVENTS["messages"](Answer(), MODEL)[:3], **ending)
    stream = new_breaker([paid, FREE]).complete_stream("", "Hi")
    assert next(stream) == "Hello "
    with pytest.raises(AllTiersFailed, match="broke off"):
        next(stream)
    assert (stream.result.text, stream.result.estimated) == ("Hello ", True) and stream.result.cost_usd > 0


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_a_stream_left_early_is_booked_and_hung_up(new_breaker, provider, paid, ledger, how):
    provider.answer = Raw([*EVENTS["messages"](Answer(), MODEL)[:3], threading.Event()])
    breaker = new_breaker([paid])
    stream = breaker.complete_stream("", "Hi")
    next(stream)
    if how == "closed":
        stream.close()
    del stream
    (line,) = ledger_lines(ledger)
    assert line["estimated"] and line["cost_usd"] > 0 and breaker.status()["held_usd"] == 0
    assert eventually(lambda: provider.calls[0].cut)


async def test_a_cancelled_call_is_booked_and_a_cancelled_wait_is_not(new_breaker, provider, paid, ledger):
    provider.answer = Answer(delay=60)
    async with new_breaker([paid], daily_limit_usd=0.03) as breaker:
        calls = [asyncio.create_task(breaker.acomplete("", "Hi")) for _ in range(3)]
        await asyncio.to_thread(eventually, lambda: provider.calls)
        for call in reversed(calls):
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        assert (breaker.status()["held_usd"], breaker.status()["calls_waiting"]) == (0, 0)
    assert [line["estimated"] for line in ledger_lines(ledger)] == [True]


def test_async_calls_use_no_thread_and_work_in_one_loop_after_another(new_breaker, provider, paid):
    async def many():
        await asyncio.gather(*(breaker.acomplete("", "Hi") for _ in range(30)))
        return [
            thread.name for thread in threading.enumerate() if "llm-cb tier" in thread.name and thread not in before
        ]

    breaker, provider.answer, before = new_breaker([paid]), Answer(delay=0.3), threading.enumerate()
    assert asyncio.run(many()) == asyncio.run(many()) == []
    assert provider.most_in_flight > 10


@pytest.mark.parametrize(("model", "field"), [("llama-3", "max_tokens"), ("gpt-5.4", "max_completion_tokens")])
def test_another_server_gets_the_cap_by_the_name_that_it_knows(new_breaker, provider, model, field):
    new_breaker([lib.openai_tier(KEY, model, base_url=provider.url)]).complete("", "Hi", 7)
    assert provider.seen[0].json[field] == 7


def test_no_part_of_a_key_survives_in_a_long_error(new_breaker, provider, paid):
    provider.answer = lambda _: error(401, f"{'x' * 485} {KEY}")
    with pytest.raises(AllTiersFailed) as caught:
        new_breaker([paid]).complete("", "Hi")
    assert KEY[:8] not in str(caught.value)


def test_an_ollama_that_will_not_describe_its_model_still_answers(ask, new_breaker, local):
    local.script_all, answer = True, local.answer
    local.answer = lambda seen: answer if seen.protocol else Raw([], cut=True)
    assert ask(new_breaker([lib.ollama_tier("small", local.url)]), "", "Hi").text == "Local answer."


def test_messages_in_place_of_a_prompt(new_breaker, provider, paid):
    turns = [("system", "Be brief."), ("user", "a"), ("assistant", "b"), ("user", "é \ud83d")]
    messages = [{"role": role, "content": text} for role, text in turns]
    new_breaker([paid]).complete(messages=messages)
    assert provider.seen[0].json["system"] == "Be brief."
    assert provider.seen[0].json["messages"] == [*messages[1:3], {"role": "user", "content": "é ?"}]


class TestAUsersOwnTier:
    def test_it_gets_the_arguments_and_books_its_cost(self, ask, new_breaker):
        result = ask(new_breaker([Tier("own", lambda *arguments: (repr(arguments), 0.25))]), "s", "u", max_tokens=7)
        assert (result.text, result.cost_usd, result.estimated) == ("('s', 'u', 7)", 0.25, False)

    def test_it_may_be_async(self, ask, new_breaker):
        async def call(*_):
            await asyncio.sleep(0)
            return "Hi", 0.5

        assert ask(new_breaker([Tier("own", call)]), "", "u").cost_usd == 0.5

    @pytest.mark.parametrize("cost", [float("nan"), -1, None, "free", float("inf")])
    def test_a_senseless_cost_is_estimated(self, new_breaker, cost):
        result = new_breaker([Tier("own", lambda *_: ("Hi", cost))]).complete("", "u")
        assert result.text == "Hi" and result.estimated and 0 < result.cost_usd < 0.001

    @pytest.mark.parametrize(
        ("estimate", "cost"), [(lambda prompt, output: len(output) / 1000, 0.005), (None, 0.00011)]
    )
    async def test_its_stream_is_priced(self, new_breaker, estimate, cost):
        async def pieces(*_):
            yield "ab"
            yield "cde"

        blocking = new_breaker([Tier("own", FREE.call, False, lambda *_: ["ab", "cde"], estimate)])
        stream = blocking.complete_stream("", "u")
        assert (list(stream), stream.result.cost_usd) == (["ab", "cde"], cost)
        for breaker in (blocking, new_breaker([Tier("own", FREE.call, False, pieces, estimate)])):
            stream = breaker.acomplete_stream("", "u")
            assert ([piece async for piece in stream], stream.result.cost_usd) == (["ab", "cde"], cost)

    @pytest.mark.parametrize(("estimate", "most"), [(None, 1.03), (lambda prompt, output: 0.03, 1.0)])
    async def test_parallel_calls(self, new_breaker, estimate, most):
        running, overlaps = [], []

        def call(*_):
            running.append(1)
            time.sleep(0.02)
            overlaps.append(len(running))
            running.pop()
            return "Paid.", 0.03

        breaker = new_breaker([Tier("own", call, estimate=estimate), FREE], daily_limit_usd=1)
        results = await asyncio.gather(*(breaker.acomplete("", "u") for _ in range(200)))
        assert 0.9 <= 0.03 * len(overlaps) <= most
        assert (max(overlaps) > 1) == (estimate is not None)
        assert sum(result.tier_changed for result in results) == 200 - len(overlaps)

    def test_without_an_estimate_it_blocks_no_other_call(self, new_breaker, paid):
        def nested(*_):
            return other.complete("", "u").text + breaker.complete("", "u").text, 0.1

        breaker = new_breaker([Tier("own", lambda *_: ("b", 0.1), stream_call=lambda *_: "cd")], daily_limit_usd=1)
        other = new_breaker([paid], daily_limit_usd=1)
        assert new_breaker([Tier("outer", nested)], daily_limit_usd=1).complete("", "u").text == "Hello there.b"
        with breaker.complete_stream("", "u") as stream:
            assert (next(stream), breaker.complete("", "u").text) == ("c", "b")

    def test_with_no_limit_nothing_is_serialised(self, new_breaker):
        together = threading.Barrier(4, timeout=20)
        breaker = new_breaker([Tier("own", lambda *_: (str(together.wait()), 0.01))])
        with ThreadPoolExecutor(4) as threads:
            assert sorted(threads.map(lambda _: breaker.complete("", "u").text, range(4))) == list("0123")

    async def test_a_cancelled_call_still_books_its_real_cost(self, new_breaker, ledger):
        def slow(*_):
            started.set()
            release.wait(60)
            return "Hi", 0.4

        started, release = threading.Event(), threading.Event()
        breaker = new_breaker([Tier("own", slow)], daily_limit_usd=1)
        call = asyncio.create_task(breaker.acomplete("", "u"))
        await asyncio.to_thread(started.wait)
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        assert breaker.status()["calls_in_flight"] == 1
        release.set()
        assert [line["cost_usd"] for line in await asyncio.to_thread(eventually, lambda: ledger_lines(ledger))] == [0.4]

    def test_it_may_wrap_a_built_in_one(self, new_breaker, paid, ledger):
        def loudly(*arguments):
            text, cost = paid.call(*arguments)
            return text.upper(), cost

        assert new_breaker([Tier("loud", loudly)]).complete("", "u", 2000).text == "HELLO THERE."
        assert [line["cost_usd"] for line in ledger_lines(ledger)] == [0.03]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"daily_limit_usd": -1}, "daily_limit_usd"),
        ({"daily_limit_usd": float("nan")}, "daily_limit_usd"),
        ({"total_limit_usd": "five"}, "total_limit_usd"),
        ({"total_limit_usd": True}, "total_limit_usd"),
        ({"montly_limit_usd": 5}, "Did you mean `monthly_limit_usd`"),
        ({"timezone": "Mars/Base"}, "timezone"),
        ({"on_trip": "panic"}, "on_trip"),
        ({"store_url": "postgres://x"}, "store_url"),
        ({"ledger_path": "."}, "folder"),
        ({"ledger_path": None}, "ledger_path"),
        ({"ledger_path": "a\0b"}, "ledger_path"),
        ({"ledger_path": "~no-such-user/spend.jsonl"}, "no-such-user"),
        ({"tiers": [lib.ollama_tier]}, "tiers"),
    ],
)
def test_a_bad_setting_is_named(options, named):
    with pytest.raises(ConfigError, match=named):
        LLMCircuitBreaker(**{"tiers": [FREE], **options})


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "user"),
        ({"user": 5}, "user"),
        ({"user": "u", "max_tokens": 0}, "max_tokens"),
        ({"messages": [{"role": "tool", "content": "x"}]}, r"messages\[0\].role"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, r"messages\[0\].content"),
    ],
)
def test_a_bad_argument_is_named(new_breaker, arguments, named):
    with pytest.raises(ConfigError, match=named):
        new_breaker([FREE]).complete(**arguments)


def test_a_key_with_a_line_break_is_refused_unseen():
    with pytest.raises(ConfigError, match="api_key") as caught:
        lib.openai_tier(f"{KEY}\nx: 1")
    assert KEY not in str(caught.value)


def test_status_report_and_a_limit_changed_while_running(tmp_path):
    with LLMCircuitBreaker([Tier("own", lambda *_: ("Paid.", 0.5)), FREE], 0.4) as breaker:
        assert [breaker.complete("s", "u").tier_used for _ in range(2)] == ["own", "free"]
        breaker.daily_limit_usd = 2
        assert breaker.complete("s", "u").tier_used == "own"
        expected = {"daily_spent_usd": 1, "daily_limit_usd": 2, "daily_remaining_usd": 1, "total_spent_usd": 1}
        assert breaker.status().items() >= (expected | {"total_limit_usd": None}).items()
    by_tier = {"own": {"calls": 2, "usd": 1.0}, "free": {"calls": 1, "usd": 0.0}}
    report = {"ledger": "llm_spend.jsonl", "calls": 3, "today_usd": 1.0, "total_usd": 1.0, "by_tier": by_tier}
    assert lib.cost_report().items() >= report.items()


def test_from_config(tmp_path, provider, local, paid):
    (tmp_path / "conf").mkdir()
    config = settings(provider.url, local.url, limits={"daily_limit_usd": 0.04}, ledger_path="mine.jsonl")
    (tmp_path / "conf/c.yaml").write_text(yaml.safe_dump(config))
    with LLMCircuitBreaker.from_config("conf/c.yaml", [paid], run="nightly") as breaker:
        assert [breaker.complete("", "u", 2000).text for _ in range(2)] == ["Hello there.", "Local answer."]
    assert [line["run"] for line in ledger_lines(tmp_path / "conf/mine.jsonl")] == ["nightly"] * 2


def test_importing_and_using_the_library_loads_no_server_redis_or_cli_code():
    script = """if True:
        import json, sys
        from llm_circuit_breaker import *
        LLMCircuitBreaker([Tier("own", lambda *_: ("Hi", 0.1))]).complete("", "u")
        print(json.dumps(list(sys.modules)))"""
    loaded = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    unwanted = ("aiohttp", "redis", "rich", "llm_circuit_breaker.server", "llm_circuit_breaker.cli")
    assert [name for name in loaded if name.startswith(unwanted)] == []
