"""Kills a busy proxy with SIGKILL, round after round, and checks its ledger against what clients received.

A second proxy shares the ledger and is never killed. Usage: python -m scripts.kill_rounds [ROUNDS] [STORE_URL]
"""

import asyncio
import itertools
import json
import random
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import aiohttp

from tests.support.background import eventually
from tests.support.provider import MockProvider
from tests.support.proxy import ProxyProcess, ledger_lines, ledger_total, request_for, settings
from tests.support.replies import Answer

CLIENTS = 16  # for each proxy


class Traffic:
    """Each call is a run of its own, which is how the provider's records and the ledger name it."""

    def __init__(self):
        self.whole = set()
        self.killed_at = {}
        self._numbers = itertools.count()

    async def until_killed(self, victim, survivor, seconds):
        async with aiohttp.ClientSession() as session:
            doomed, answered = [], asyncio.Event()
            clients = [self._client(session, victim.url, victim, doomed, answered) for _ in range(CLIENTS)]
            clients += [self._client(session, survivor.url, victim, [], asyncio.Event()) for _ in range(CLIENTS)]
            running = asyncio.gather(*clients)
            await answered.wait()
            await asyncio.sleep(seconds)
            victim.process.kill()
            victim.process.wait()
            now = time.time()
            await running
            self.killed_at |= dict.fromkeys(doomed, now)

    async def _client(self, session, url, victim, sent, answered):
        while victim.process.returncode is None:
            number = next(self._numbers)
            sent.append(name := f"call-{number}")
            path, body = request_for("chat", name, stream=number % 2 == 1)
            received = b""
            try:
                async with session.post(f"{url}/run/{name}{path}", json=body) as response:
                    assert response.status == 200
                    async for chunk in response.content.iter_any():
                        received += chunk
            except aiohttp.ClientError:
                assert url == victim.url
            if received.endswith((b"}", b"[DONE]\n\n")):
                self.whole.add(name)
                answered.set()


def kill_rounds(rounds, folder, store_url=None, skip_wait=None):
    """`skip_wait` may stand in for the passing of a lease."""
    chance, traffic, ledger = random.Random(1), Traffic(), folder / "spend.jsonl"
    with closing(MockProvider(Answer(delay=0.01, chunk_delay=0.002))) as provider:
        config = settings(provider.url, limits={"total_limit_usd": 1e6}, store_url=store_url)
        with closing(ProxyProcess(config, ledger)) as survivor:
            for _ in range(rounds):
                with closing(ProxyProcess(config, ledger)) as victim:
                    asyncio.run(traffic.until_killed(victim, survivor, chance.uniform(0.05, 0.4)))
            if skip_wait is not None:
                skip_wait(ledger)
            eventually(lambda: survivor.status()["calls_in_flight"] == 0, 60)
            status = survivor.status()
        accepted = {seen.json["messages"][0]["content"] for seen in provider.calls if seen.json}

    lines = defaultdict(list)
    for line in ledger_lines(ledger):
        lines[line["run"]].append(line)
    estimates = [line for found in lines.values() for line in found if line.get("estimated")]
    slowest = max(line["ts"] - traffic.killed_at[line["run"]] for line in estimates)
    assert all([line["cost_usd"] for line in lines[name]] == [0.03] for name in traffic.whole)
    assert all(len(lines[name]) == 1 for name in accepted | set(lines))
    assert all(line["cost_usd"] > 0 for line in estimates)
    assert skip_wait is not None or slowest < 60
    assert abs(status["spend_total"] - ledger_total(ledger)) < 1e-6
    assert (status["held_usd"], status["warnings"]) == (0, [])
    return {
        "rounds": rounds,
        "calls that the provider accepted": len(accepted),
        "replies received whole": len(traffic.whole),
        "estimates": len(estimates),
        "slowest estimate, seconds after the kill": round(slowest, 1),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count, url = int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2] if sys.argv[2:] else None
        print(json.dumps(kill_rounds(count, Path(scratch), url), indent=2))
