"""Replays recorded provider exchanges through a running proxy, and checks the bytes, the ledger and the holds.

    uv run python -m scripts.check_recordings RECORDINGS.jsonl.gz

Each line has `provider`, `protocol`, `path`, `request`, `content_type`, `body`, and in `expect` the ledger's fields.
"""

import gzip
import json
import logging
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from llm_circuit_breaker.engine.legs.request import read_request
from llm_circuit_breaker.engine.providers import Providers, Target
from llm_circuit_breaker.wire.routes import route_of
from tests.support.provider import MockProvider, Raw
from tests.support.proxy import RunningProxy, settings

CHUNK_BYTES = 997  # so that events are cut at odd places


def faults_in(recording: dict[str, Any], proxy: RunningProxy, provider: MockProvider) -> list[str]:
    body, sent = recording["body"].encode(), json.dumps(recording["request"]).encode()
    chunks = [body[start : start + CHUNK_BYTES] for start in range(0, len(body), CHUNK_BYTES)]
    provider.answer = Raw(chunks, recording["content_type"])
    lines: list[Any] = []
    proxy.engine.on_line[:] = [lines.append]
    reply = proxy.http.post(f"/{recording['provider']}{recording['path']}", content=sent)
    faults = [] if (reply.status_code, reply.content) == (200, body) else ["the reply changed"]
    seen = provider.seen.pop()
    if seen.body != sent and seen.json != recording["request"] | {"stream_options": {"include_usage": True}}:
        faults.append("the request changed")
    if len(lines) != 1 or lines[0].estimated:
        return [*faults, f"booked as {lines}"]
    recording["cost"] = lines[0].cost_usd
    booked = {name: getattr(lines[0], name) for name in recording["expect"]}
    return faults + [
        f"{name} is {booked[name]}, not {value}"
        for name, value in recording["expect"].items()
        if abs(booked[name] - value) > 1e-9
    ]


def report_estimates(recordings: list[dict[str, Any]], proxy: RunningProxy) -> None:
    """History that the provider keeps counts as never seen, since recordings come one by one."""
    providers = Providers(proxy.engine.config).by_name
    ratios: list[float] = []
    excesses: list[int] = []
    counts: Counter[str] = Counter()
    for recording in recordings:
        path, real = recording["path"].partition("?")[0], recording["expect"]["input_tokens"]
        body = json.dumps(recording["request"], separators=(",", ":"), ensure_ascii=False).encode()
        facts = read_request(route_of("POST", path).protocol, path, body)[1]
        target = Target(providers[recording["provider"]], facts.model)
        quote = proxy.engine.pricer.quote(target, facts, None if facts.continues else 0, proxy.engine.now())
        has_media = facts.images or facts.audio or b"JVBER" in body
        kind = "other" if facts.allowance_tokens or facts.continues or has_media else "text-only"
        counts[kind] += 1
        counts[f"{kind} with a hold under the cost"] += quote.worst(quote.cap) / 1e9 < recording.get("cost", 0)
        tokens = facts.input_tokens + facts.allowance_tokens
        counts[f"{kind} with an input estimate under the count"] += not facts.continues and tokens < real
        if kind == "text-only":
            ratios.append(tokens / real)
            excesses.append(tokens - real)
    print("\n".join(f"{count:5} {name}" for name, count in sorted(counts.items())))
    excess = statistics.median(excesses)
    print(f"Text-only median excess: {excess:,.0f} tokens, or {statistics.median(ratios):.1f} times the count")


def main(path: str) -> int:
    logging.disable()
    with gzip.open(path, "rt", encoding="utf-8") as file:
        recordings = [json.loads(line) for line in file]
    with tempfile.TemporaryDirectory() as folder, closing(MockProvider()) as provider:
        provider.script_all = True
        with closing(RunningProxy(settings(provider.url), Path(folder, "spend.jsonl"))) as proxy:
            wrong = 0
            for number, recording in enumerate(recordings, 1):
                if faults := faults_in(recording, proxy, provider):
                    wrong += 1
                    print(f"line {number} ({recording['provider']} {recording['protocol']}): {'; '.join(faults)}")
            print(f"{len(recordings) - wrong} of {len(recordings)} arrived unchanged and were booked as expected")
            report_estimates(recordings, proxy)
            print("\n".join(proxy.status()["warnings"]))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
