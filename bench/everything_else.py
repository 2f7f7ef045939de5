"""Everything else that users call, on small and large inputs."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx2

from tests.support.background import eventually, free_port
from tests.support.proxy import PROTOCOLS
from tests.support.servers import running

from . import gateways, traffic
from .library import call_cpu_ms, library_rows, write_ledger
from .load import measure
from .tables import print_table


def through_the_proxy(folder: Path, seconds: float) -> None:
    rows: list[list[object]] = []

    def add(name: str, gateway: gateways.Gateway, work: traffic.Work) -> None:
        rows.append([name, f"{len(work.usual_turn) / 1000:,.1f}", measure(gateway, work, seconds).cpu_ms])

    with gateways.mock(folder) as mock:
        with gateways.llm_cb(folder, mock.port) as proxy:
            for protocol in PROTOCOLS:
                add(f"Agent turn, {protocol}", proxy, traffic.agent(protocol))
            add("Agent turn, every message new", proxy, traffic.agent(all_new=True))
            add("Agent turn, 10 times the history", proxy, traffic.agent(steps=600))
            for work in (*map(traffic.with_images, (1, 10)), *map(traffic.long_stream, (10_000, 100_000))):
                add(work.name, proxy, work)
        local = [{"provider": "mine", "model": "m", "base_url": f"http://127.0.0.1:{mock.port}", "local": True}]
        with gateways.llm_cb(folder, mock.port, fallback=local) as proxy:
            add("Agent turn, with a fallback standing by", proxy, traffic.agent())
        with gateways.llm_cb(folder, mock.port, limits={"daily_limit_usd": 0}, fallback=local) as proxy:
            for protocol in PROTOCOLS:
                add(f"Agent turn, {protocol}, translated for a fallback", proxy, traffic.agent(protocol))
            add("Translated, 10 times the history", proxy, traffic.agent("messages", steps=600))
        port = free_port()
        redis = [gateways.system_program("redis-server"), "--port", port, "--bind", "127.0.0.1", "--dir", folder]
        with running(redis, folder / "redis.log"):
            eventually(lambda: "Ready to accept" in (folder / "redis.log").read_text())
            with gateways.llm_cb(folder, mock.port, store_url=f"redis://127.0.0.1:{port}") as proxy:
                add("Small call, on Redis", proxy, traffic.small())
                add("Agent turn, on Redis", proxy, traffic.agent())
    print_table(["Through the proxy", "Request, KB", "CPU ms a call"], rows)


def in_the_library(folder: Path, seconds: float) -> None:
    with gateways.mock(folder) as mock:
        rows = library_rows(folder, mock.port, seconds)
    print_table(["In the library", "CPU ms a call", "With httpx2 or the SDK alone"], rows)
    imports = [_seconds([sys.executable, "-c", "from llm_circuit_breaker import *"], folder) for _ in range(3)]
    print(f"Starting Python and importing the library: {min(imports):.2f} s.\n")


def on_long_ledgers(folder: Path, sizes: tuple[int, ...] = (0, 1_000_000, 10_000_000)) -> None:
    columns = []
    for lines in sizes:
        ledger, admin_port = folder / f"{lines}.jsonl", free_port()
        write_ledger(ledger, lines)
        commands = ("cost", "cost", "status", "status")
        column = [_seconds([gateways.LLM_CB, name, "--ledger", ledger], folder) for name in commands]
        with gateways.llm_cb(folder, free_port(), ledger, admin_port), httpx2.Client() as browser:
            polls = [browser.get(f"http://127.0.0.1:{admin_port}/api/dashboard").raise_for_status() for _ in range(21)]
        column.append(sorted(poll.elapsed.total_seconds() for poll in polls)[10] * 1000)
        columns.append([*column, call_cpu_ms(Path(sys.executable), ledger, 20_000)])
        ledger.unlink()
    names = ("`cost`, first time, s", "`cost`, s", "`status`, first time, s", "`status`, s", "A dashboard refresh, ms")
    rows = list(zip([*names, "A call to a user's own tier, CPU ms"], *columns, strict=True))
    print_table(["Ledger lines", *(f"{lines:,}" for lines in sizes)], rows)


def _seconds(command: list[Any], folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, env={"HOME": str(folder)}, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began
