"""The library's calls, each against the same call without a guard."""

import asyncio
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
import openai

from llm_circuit_breaker import LLMCircuitBreaker, openai_tier

from . import traffic
from .gateways import ALL_GUARDS

GUARDS: dict[str, Any] = {**ALL_GUARDS, "max_consecutive_identical_prompts": 4, "max_stale_steps": 5}

# The same program runs on llm-cb and on llm-circuit-breaker 0.3.0.
_CALLS = """if True:
    import sys, time
    from llm_circuit_breaker import LLMCircuitBreaker, Tier
    breaker = LLMCircuitBreaker([Tier("own", lambda *_: ("Hi", 0.001))], 1e6, 1e6, sys.argv[1])
    breaker.complete("s", "warm-up")
    began, calls = time.process_time(), int(sys.argv[2])
    for number in range(calls):
        breaker.complete("s", str(number))
    print((time.process_time() - began) * 1000 / calls)"""


def call_cpu_ms(python: Path, ledger: Path, calls: int) -> float:
    command = [python, "-c", _CALLS, ledger, str(calls)]
    return float(subprocess.run(command, capture_output=True, check=True, cwd=ledger.parent).stdout)


def write_ledger(path: Path, lines: int) -> None:
    """A year of calls, up to now, over 4 models and 500 runs."""
    now, gap = time.time(), 365 * 86_400 / max(lines, 1)
    with path.open("w") as file:
        for n in range(lines):
            file.write(
                f'{{"ts":{now - (lines - n) * gap:.3f},"tier":"openai:m{n % 4}","cost_usd":0.0021,"model":"m{n % 4}",'
                f'"input_tokens":1200,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":80,'
                f'"run":"run-{n * 500 // lines}"}}\n'
            )


def library_rows(folder: Path, upstream: int, seconds: float) -> list[list[object]]:
    url = f"http://127.0.0.1:{upstream}/v1"
    breaker = LLMCircuitBreaker([openai_tier("k", base_url=url)], ledger_path=folder / "library.jsonl", **GUARDS)
    plain, loop = httpx2.Client(), asyncio.new_event_loop()
    plain_async = httpx2.AsyncClient()
    sdk, guarded = (openai.OpenAI(api_key="k", base_url=url, http_client=c) for c in (None, breaker.http_client()))
    turns = traffic.agent().requests("gpt-4o-mini")

    def body(number: int, **fields: object) -> dict[str, Any]:
        return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": str(number)}], **fields}

    def agent_turn(client: openai.OpenAI) -> object:
        return list(client.chat.completions.create(**json.loads(next(turns))))

    async def whole_stream(number: int) -> object:
        return [piece async for piece in breaker.acomplete_stream("", str(number))]

    chat, run = f"{url}/chat/completions", loop.run_until_complete
    pairs: dict[str, tuple[Callable[[int], object], Callable[[int], object]]] = {
        "`complete`": (lambda n: breaker.complete("", str(n)), lambda n: plain.post(chat, json=body(n)).json()),
        "`acomplete`": (
            lambda n: run(breaker.acomplete("", str(n))),
            lambda n: run(plain_async.post(chat, json=body(n))).json(),
        ),
        "`complete_stream`, 200 events": (
            lambda n: list(breaker.complete_stream("", str(n))),
            lambda n: plain.post(chat, json=body(n, stream=True)),
        ),
        "`acomplete_stream`, 200 events": (
            lambda n: run(whole_stream(n)),
            lambda n: run(plain_async.post(chat, json=body(n, stream=True))),
        ),
        "`openai` SDK, small call": (
            lambda n: guarded.chat.completions.create(**body(n)),
            lambda n: sdk.chat.completions.create(**body(n)),
        ),
        "`openai` SDK, agent turn": (lambda _: agent_turn(guarded), lambda _: agent_turn(sdk)),
    }
    serials = iter(range(10**9))

    def cpu_ms(call: Callable[[int], object]) -> float:
        call(next(serials))
        began, deadline, calls = time.process_time(), time.perf_counter() + seconds / 2, 0
        while time.perf_counter() < deadline:
            call(next(serials))
            calls += 1
        return (time.process_time() - began) * 1000 / calls

    with breaker:
        return [[name, *map(cpu_ms, pair)] for name, pair in pairs.items()]
