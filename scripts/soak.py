"""Holds many streams open at once, some with stalled readers, then makes many calls, and watches the proxy.

Usage: python -m scripts.soak [STREAMS] [CALLS]
"""

import asyncio
import json
import resource
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import aiohttp
import psutil

from tests.support.background import eventually
from tests.support.provider import MockProvider, Raw
from tests.support.proxy import MODEL, ProxyProcess, request_for, settings
from tests.support.replies import EVENTS, Answer

STALLED_SHARE = 20  # one reader in this many stops reading
FLOOD = [b": " + b"x" * (1 << 16) + b"\n\n"] * 256  # 16 MB, well past what the sockets' buffers hold
CLIENTS = 32
SAMPLES = 10


def megabytes(process):
    return round(process.memory_info().rss / 1e6, 1)


async def hold_streams(url, provider, process, count):
    """Returns the proxy's memory while all are open and the stalled ones have backed up."""
    release, measured = threading.Event(), asyncio.Event()

    def answer(seen):
        first, *rest = EVENTS["chat"](Answer(), MODEL, seen.json)
        return Raw([first, *(FLOOD if "stalled" in seen.json["messages"][0]["content"] else []), 0, release, *rest])

    async def stream(session, number, opened):
        stalled = number % STALLED_SHARE == 0
        path, body = request_for("chat", f"{number} {'stalled' * stalled}", stream=True)
        async with session.post(url + path, json=body) as response:
            assert response.status == 200
            await opened.wait()
            if stalled:
                await measured.wait()
            if number % (2 * STALLED_SHARE):  # half of the stalled readers hang up instead
                tail = b""
                async for chunk in response.content.iter_any():
                    tail = (tail + chunk)[-100:]
                assert tail.endswith(b"[DONE]\n\n")

    provider.answer = answer
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        opened = asyncio.Barrier(count + 1)
        async with asyncio.TaskGroup() as streams:
            for number in range(count):
                streams.create_task(stream(session, number, opened))
            await opened.wait()
            await asyncio.sleep(count / 100)
            assert provider.in_flight == count
            memory = megabytes(process)
            measured.set()
            release.set()
    return memory


async def make_calls(url, provider, numbers):
    async def client(session):
        for number in numbers:
            path, body = request_for(("chat", "messages")[number % 2], str(number), stream=number % 3 == 0)
            async with session.post(url + path, json=body, headers={"x-llm-cb-run": f"run-{number}"}) as response:
                await response.read()
                assert response.status == 200

    provider.answer = Answer()
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    provider.seen.clear()


def soak(streams, calls, folder, idle_sockets=0):
    """`idle_sockets` may stay open, for a run that doesn't wait for the connection pool to empty."""
    limits = {"daily_limit_usd": 1e6, "max_spend_per_minute_usd": 1e6, "max_spend_per_hour_usd": 1e6}
    with closing(MockProvider()) as provider:
        config = settings(provider.url, defaults=True, limits=limits)
        with closing(ProxyProcess(config, folder / "spend.jsonl")) as proxy:
            process = psutil.Process(proxy.process.pid)
            assert proxy.status()["request_count"] == 0
            report = {"MB at start": megabytes(process), "files at start": process.num_fds()}
            report["MB with every stream open"] = asyncio.run(hold_streams(proxy.url, provider, process, streams))
            report["MB after each tenth of the calls"] = memory = []
            for part in range(SAMPLES):
                asyncio.run(make_calls(proxy.url, provider, iter(range(part, calls, SAMPLES))))
                memory.append(megabytes(process))
            status = proxy.status()
            eventually(lambda: process.num_fds() <= report["files at start"] + idle_sockets, 90)
            report["files at the end"] = process.num_fds()
            assert "Traceback" not in proxy.output()
    assert (status["request_count"], status["calls_in_flight"], status["warnings"]) == (streams + calls, 0, [])
    assert report["MB with every stream open"] < report["MB at start"] + 30 + streams * 0.2
    assert memory[-1] < memory[SAMPLES // 2] + 10
    return report


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    stream_count, call_count = map(int, [*sys.argv[1:], *[1000, 200_000][len(sys.argv[1:]) :]])
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(soak(stream_count, call_count, Path(scratch)), indent=2))
