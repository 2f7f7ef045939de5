"""The real proxy, on a thread of the test's process or as `llm-cb serve`."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import yaml

from llm_circuit_breaker.core.limits import ALL_OFF
from llm_circuit_breaker.engine.config import Config, validated
from llm_circuit_breaker.engine.engine import Engine
from llm_circuit_breaker.engine.providers import BUILT_IN
from llm_circuit_breaker.server.service import Service

from .background import BackgroundLoop, eventually, free_port

MODEL = "test-model"  # $3 in and $15 out; cache reads $0.30 and writes $3.75
PRICE = {"input_cost_per_m": 3, "output_cost_per_m": 15, "cache_read_cost_per_m": 0.3, "cache_write_cost_per_m": 3.75}
PROTOCOLS = ("messages", "chat", "responses", "gemini")
COMMAND = [sys.executable, "-m", "llm_circuit_breaker"]


def settings(provider_url, local_url=None, *, limits=None, defaults=False, **sections):
    """A config whose every provider is a mock. Limits that aren't named are off, unless `defaults` is set.

    With `local_url`, an Ollama there is the fallback.
    """
    providers = {name: {"base_url": provider_url} for name in BUILT_IN}
    providers["ollama"] = {"base_url": local_url or f"http://127.0.0.1:{free_port()}"}
    routing = sections.pop("routing", {})
    return {
        "limits": {**({} if defaults else ALL_OFF), **(limits or {})},
        "routing": {**routing, "providers": providers | routing.get("providers", {})},
        "pricing_matrix": {"models": {MODEL: PRICE}},
        "fallback": [{"provider": "ollama", "model": "small"}] if local_url else [],
        "notifications": {"system_bell": False},
        **sections,
    }


def request_for(protocol, text="Hi", *, stream=False, cap=2000, model=MODEL, **fields):
    """The path and the body of a one-turn request."""
    if protocol == "gemini":
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        body = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
        config = {"generationConfig": {"maxOutputTokens": cap}} if cap else {}
        return f"/v1beta/models/{model}:{method}", body | config | fields
    path, history, cap_field = {
        "messages": ("/v1/messages", "messages", "max_tokens"),
        "chat": ("/v1/chat/completions", "messages", "max_tokens"),
        "responses": ("/v1/responses", "input", "max_output_tokens"),
    }[protocol]
    body = {"model": model, history: [{"role": "user", "content": text}]}
    return path, body | ({cap_field: cap} if cap else {}) | ({"stream": True} if stream else {}) | fields


def ledger_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines() if line] if Path(path).exists() else []


def ledger_total(path):
    return sum(line["cost_usd"] for line in ledger_lines(path))


def run_cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


class _Reachable:
    def _connect(self):
        self.http = httpx2.Client(base_url=self.url, timeout=60, limits=httpx2.Limits(max_connections=None))

    def ask(self, protocol="chat", text="Hi", *, headers=None, prefix="", **options):
        path, body = request_for(protocol, text, **options)
        return self.http.post(prefix + path, json=body, headers=headers)

    def status(self):
        return self.http.get(f"{self.admin_url}/api/status").json()

    def reset(self):
        return self.http.post(f"{self.admin_url}/api/reset").json()

    def lines(self):
        return ledger_lines(self.ledger)


class RunningProxy(_Reachable):
    """With a fake `clock` nothing ticks by itself: call `engine.tick()`."""

    def __init__(self, config, ledger, clock=None):
        self.ledger = ledger
        self.engine = Engine(validated(config, Config, "test"), ledger, clock=clock or time.time, ticks=clock is None)
        self.notices = []
        self.engine.on_notice.append(self.notices.append)
        self.service = Service(self.engine)
        self.service.drain_seconds = 0.2
        self.background = BackgroundLoop()
        self.background.run(self.service.__aenter__())
        self.url, self.admin_url = self.service.url, self.service.admin_url
        self._connect()

    def close(self):
        if not self.background.loop.is_closed():
            self.http.close()
            self.background.run(self.service.__aexit__())
            self.background.close()


class ProxyProcess(_Reachable):
    def __init__(self, config, ledger, env=None):
        self.ledger = Path(ledger)
        stem = self.ledger.parent / f"proxy-{time.monotonic_ns()}"
        self.config_path, self.log_path = stem.with_suffix(".yaml"), stem.with_suffix(".log")
        self.config_path.write_text(yaml.safe_dump(config))
        arguments = ["--config", self.config_path, "--ledger", ledger, "--port", "0", "--admin-port", "0"]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([*COMMAND, "serve", *arguments], stdout=log, stderr=log, env=env)
        self.url, self.admin_url = eventually(self._addresses, 60)
        self._connect()

    def _addresses(self):
        assert self.process.poll() is None, self.output()
        found = re.search(r"Proxy +(\S+)\n.*?Dashboard +(http://[^/\s]+)\S*\n", self.output(), re.DOTALL)
        return found and found.groups()

    def output(self):
        return self.log_path.read_text()

    def close(self):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)
