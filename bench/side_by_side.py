"""llm-cb beside nginx, TensorZero and LiteLLM, in one run against one mock."""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from . import gateways, traffic
from .library import call_cpu_ms, write_ledger
from .load import Sample, measure
from .tables import print_table

ROUNDS = 8


def compare(folder: Path, seconds: float) -> None:
    works = [traffic.agent(), traffic.paced(), traffic.small()]
    print(f"An agent turn is {len(works[0].usual_turn) / 1000:.0f} KB.\n")
    with ExitStack() as stack:
        mock = stack.enter_context(gateways.mock(folder))
        starters = (gateways.nginx, gateways.llm_cb, gateways.tensorzero, gateways.litellm)
        for start in starters:  # once before timing, to install and to warm the disk cache
            with start(folder, mock.port):
                pass
        everyone = floor, ours, rust, lite = [stack.enter_context(start(folder, mock.port)) for start in starters]
        time.sleep(2)
        idle = {each.name: each.megabytes() for each in everyone}
        # Rounds are interleaved, so that a slow spell of the machine falls on all alike.
        samples: dict[tuple[str, str], list[float]] = defaultdict(list)
        alone: dict[str, Sample] = defaultdict(Sample)
        for _ in range(ROUNDS):
            for work, each in product(works, everyone):
                samples[each.name, work.name].append(measure(each, work, seconds / 2).cpu_ms)
            for each in (mock, *everyone):
                sample = measure(each, works[0], seconds / 4, connections=1)
                alone[each.name].round_trips += sample.round_trips
                alone[each.name].first_chunks += sample.first_chunks
        cpu = {key: statistics.mean(each) for key, each in samples.items()}
        loaded = {each.name: each.megabytes() for each in everyone}

    direct = alone["mock"]
    print_table(
        ["Gateway", "Agent turn, CPU ms", "Paced stream", "Small call", "Idle MB", "After load", "Start, s"],
        [
            [
                each.name,
                *(cpu[each.name, work.name] for work in works),
                idle[each.name],
                loaded[each.name],
                each.seconds_to_start,
            ]
            for each in everyone
        ],
    )
    print_table(
        ["One agent turn at a time", "Round trip, ms", "Added, p50", "Added, p99", "Added to the first chunk"],
        [
            [name, each.p50, each.p50 - direct.p50, each.p99 - direct.p99, each.first_chunk - direct.first_chunk]
            for name, each in alone.items()
            if each is not direct
        ],
    )

    def times_less(peer: gateways.Gateway, work: str) -> float:
        return cpu[peer.name, work] / cpu[ours.name, work]

    old_ms, new_ms = _library_call(folder)
    run_seconds = _run_true(folder)
    print(f"A library call at 100,000 lines: {new_ms:.3f} ms, and {old_ms:.0f} ms in llm-circuit-breaker 0.3.0.")
    print(f"`llm-cb run -- true`: {run_seconds:.2f} s.\n")
    ratios = [
        ("Agent turn: TensorZero's CPU over ours", times_less(rust, "agent"), 5),
        ("Agent turn: LiteLLM's CPU over ours", times_less(lite, "agent"), 50),
        ("Paced stream: TensorZero's CPU over ours", times_less(rust, "paced"), 1),
        ("Small call: TensorZero's CPU over ours", times_less(rust, "small"), 1 / 2.5),
        ("Small call: LiteLLM's CPU over ours", times_less(lite, "small"), 30),
        ("Round trip: nginx's over ours", alone[floor.name].p50 / alone[ours.name].p50, 1 / 3),
        ("Idle memory: TensorZero's over ours", idle[rust.name] / idle[ours.name], 1),
        ("Start: LiteLLM's over `serve`", lite.seconds_to_start / ours.seconds_to_start, 10),
        ("Start: LiteLLM's over `run -- true`", lite.seconds_to_start / run_seconds, 10),
        ("Library call: llm-circuit-breaker's CPU over ours", old_ms / new_ms, 500),
    ]
    rows = [[name, ratio, target, "met" if ratio >= target else "missed"] for name, ratio, target in ratios]
    print_table(["Ratio", "Measured", "Target, at least", ""], rows)


def _library_call(folder: Path) -> tuple[float, float]:
    old = gateways.peer_python("llm-circuit-breaker", "llm-circuit-breaker==0.3.0")
    for name in ("old", "new"):
        write_ledger(folder / f"{name}.jsonl", 100_000)
    return call_cpu_ms(old, folder / "old.jsonl", 10), call_cpu_ms(Path(sys.executable), folder / "new.jsonl", 20_000)


def _run_true(folder: Path) -> float:
    def once() -> float:
        began = time.perf_counter()
        command = [gateways.LLM_CB, "run", "--budget", "1", "--", "true"]
        subprocess.run(
            command, env={"HOME": str(folder), "PATH": "/usr/bin:/bin"}, cwd=folder, check=True, capture_output=True
        )
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(5))
