import os
import socket
from contextlib import ExitStack, closing

import pytest

from llm_circuit_breaker import PRICING, LLMCircuitBreaker
from llm_circuit_breaker.engine.legs import caps
from llm_circuit_breaker.engine.network import is_loopback, proxy_for
from tests.support.background import FakeClock
from tests.support.provider import MockProvider
from tests.support.proxy import MODEL, ProxyProcess, RunningProxy, settings
from tests.support.replies import Answer
from tests.support.servers import real_ollama


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's files or keys, or looks up a host beyond this machine."""
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY", "_AUTH_TOKEN")) or name in (
            "LLM_CB_CONFIG",
            "LLM_CB_DEFAULTS",
        ):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host
        assert name in (None, "0.0.0.0") or is_loopback(name), f"a test looked up {name}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    PRICING[MODEL] = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
    yield
    PRICING.clear()
    caps.learned.clear()
    caps.refuse_usage_option.clear()
    proxy_for.cache_clear()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "spend.jsonl"


@pytest.fixture
def new_provider(cleanup):
    return lambda *args, **kwargs: cleanup.enter_context(closing(MockProvider(*args, **kwargs)))


@pytest.fixture
def provider(new_provider):
    return new_provider()


@pytest.fixture
def local(new_provider):
    """A scripted stand-in for a local server."""
    return new_provider(Answer("Local answer.", output_tokens=5))


@pytest.fixture
def start_proxy(cleanup, provider, ledger):
    """Takes the arguments of `settings`, with `local` a mock or an address."""

    def start(*, local=None, clock=None, ledger=ledger, process=False, env=None, **options):
        config = settings(provider.url, getattr(local, "url", local), **options)
        proxy = ProxyProcess(config, ledger, env) if process else RunningProxy(config, ledger, clock)
        return cleanup.enter_context(closing(proxy))

    return start


@pytest.fixture
def new_breaker(cleanup, ledger):
    return lambda tiers, **options: cleanup.enter_context(
        LLMCircuitBreaker(tiers, **{"ledger_path": ledger, **options})
    )


@pytest.fixture(scope="session")
def ollama_url(tmp_path_factory):
    with real_ollama(tmp_path_factory.mktemp("ollama")) as url:
        yield url
