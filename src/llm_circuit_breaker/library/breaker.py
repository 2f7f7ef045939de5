"""`LLMCircuitBreaker`, the library's front."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import httpx2
import msgspec

from ..core.errors import ConfigError
from ..core.limits import ALL_OFF, Limits
from ..core.names import clean_name
from ..core.trips import Caller
from ..engine.config import DEFAULT_LEDGER, Config, Notifications, ledger_path_for, validated
from ..engine.engine import Engine
from ..engine.notices import Notice
from ..engine.notifier import Notifier
from ..engine.providers import Providers, Target
from ..engine.status import status_of
from .completion import Completion, CompletionResult, Messages, prompt_from
from .httpx_io import AsyncHttpxIo, BlockingIo, Connections, run_now
from .streams import AsyncCompletionStream, CompletionStream
from .tiers import ProviderTier, Tier
from .transports import AsyncGuardTransport, GuardTransport

_SDK_TIMEOUT = httpx2.Timeout(600, connect=5)  # what the official SDKs use


def _limit(name: str) -> Any:
    """A limit as an attribute, which can be changed while the breaker runs."""

    def get(breaker: "LLMCircuitBreaker") -> Any:
        return getattr(breaker._engine.config.limits, name)

    def change(breaker: "LLMCircuitBreaker", value: object) -> None:
        config = breaker._engine.config
        limits = validated({**msgspec.structs.asdict(config.limits), name: value}, Limits, "LLMCircuitBreaker")
        breaker._engine.configure(msgspec.structs.replace(config, limits=limits))

    return property(get, change)


class LLMCircuitBreaker:
    """Tries `tiers` in order under one budget. Safe to share between threads, tasks and processes.

    Any other key of the config's `limits` section is a keyword here, and is off unless given.
    `on_event` is called on a background thread with a `Notice` for each trip, change of tier and
    budget warning.
    """

    daily_limit_usd: float | None = _limit("daily_limit_usd")
    total_limit_usd: float | None = _limit("total_limit_usd")

    def __init__(
        self,
        tiers: Sequence[Tier],
        daily_limit_usd: float | None = None,
        total_limit_usd: float | None = None,
        ledger_path: str | os.PathLike[str] = DEFAULT_LEDGER,
        *,
        store_url: str | None = None,
        run: str | None = None,
        on_event: Callable[[Notice], object] | None = None,
        **limits: Any,
    ) -> None:
        limits = {**ALL_OFF, **limits, "daily_limit_usd": daily_limit_usd, "total_limit_usd": total_limit_usd}
        if not isinstance(ledger_path, str | os.PathLike) or not ledger_path:
            raise ConfigError("LLMCircuitBreaker: `ledger_path` must be a path")
        config = Config(
            validated(limits, Limits, "LLMCircuitBreaker"),
            notifications=Notifications(system_bell=False),
            ledger_path=os.fspath(ledger_path),
            store_url=validated(store_url, str | None, "`store_url`"),
        )
        self._open(config, tiers, run, on_event)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str] | None = None,
        tiers: Sequence[Tier] = (),
        *,
        run: str | None = None,
        on_event: Callable[[Notice], object] | None = None,
    ) -> Self:
        """With the proxy's limits, ledger and notifications. The config's `fallback` follows `tiers`."""
        from ..engine.config_file import config_path_for, load_config

        config = load_config(config_path_for(path))
        breaker = cls.__new__(cls)
        breaker._open(config, [*tiers, *map(ProviderTier, Providers(config).fallbacks())], run, on_event)
        return breaker

    def _open(
        self,
        config: Config,
        tiers: Sequence[Tier],
        run: str | None,
        on_event: Callable[[Notice], object] | None,
    ) -> None:
        if not isinstance(tiers, Sequence) or not all(isinstance(t, Tier) and callable(t.call) for t in tiers):
            raise ConfigError("LLMCircuitBreaker: `tiers` must be a list of tiers, such as [ollama_tier()]")
        self.tiers, self._run = list(tiers), run
        self._engine = Engine(config, ledger_path_for(config))
        self._connections = Connections()
        self._notifier = Notifier(config.notifications, on_event)
        self._engine.on_notice.append(self._notifier.send)

    @property
    def ledger_path(self) -> Path:
        return self._engine.state.ledger.path

    def complete(
        self,
        system: str | None = None,
        user: str | None = None,
        max_tokens: int = 1000,
        *,
        messages: Messages | None = None,
        conversation: str | None = None,
    ) -> CompletionResult:
        """Raises BudgetExceeded, BreakerTripped, BudgetBusy or AllTiersFailed."""
        return run_now(self._start(BlockingIo, False, system, user, max_tokens, messages, conversation).whole())

    async def acomplete(
        self,
        system: str | None = None,
        user: str | None = None,
        max_tokens: int = 1000,
        *,
        messages: Messages | None = None,
        conversation: str | None = None,
    ) -> CompletionResult:
        return await self._start(AsyncHttpxIo, False, system, user, max_tokens, messages, conversation).whole()

    def complete_stream(
        self,
        system: str | None = None,
        user: str | None = None,
        max_tokens: int = 1000,
        *,
        messages: Messages | None = None,
        conversation: str | None = None,
    ) -> CompletionStream:
        """Another tier takes over only before the first piece; a later failure raises AllTiersFailed."""
        return CompletionStream(self._start(BlockingIo, True, system, user, max_tokens, messages, conversation))

    def acomplete_stream(
        self,
        system: str | None = None,
        user: str | None = None,
        max_tokens: int = 1000,
        *,
        messages: Messages | None = None,
        conversation: str | None = None,
    ) -> AsyncCompletionStream:
        return AsyncCompletionStream(self._start(AsyncHttpxIo, True, system, user, max_tokens, messages, conversation))

    def http_client(self) -> httpx2.Client:
        """For `Anthropic(http_client=…)` and the like. The breaker's built-in tiers are its fallbacks."""
        transport = GuardTransport(self._engine, self._connections, self._targets(), self._run)
        return httpx2.Client(transport=transport, timeout=_SDK_TIMEOUT, trust_env=False)

    def async_http_client(self) -> httpx2.AsyncClient:
        transport = AsyncGuardTransport(self._engine, Connections(), self._targets(), self._run)
        return httpx2.AsyncClient(transport=transport, timeout=_SDK_TIMEOUT, trust_env=False)

    def status(self) -> dict[str, Any]:
        """The same fields as the proxy's `/api/status`."""
        return status_of(self._engine, self._run)

    def reset(self, trip_id: str | None = None) -> None:
        """Lift every trip, or one. No budget is forgiven."""
        self._engine.reset(trip_id)

    def stop(self) -> None:
        """Trip the breaker for everything that shares this ledger."""
        self._engine.stop()

    def close(self) -> None:
        """Optional: it happens at exit too."""
        self._engine.close()
        self._connections.close()
        self._notifier.close()

    async def aclose(self) -> None:
        await self._connections.aclose()
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"LLMCircuitBreaker({self.tiers!r}, ledger_path={str(self.ledger_path)!r})"

    def _start(
        self,
        io: type[BlockingIo] | type[AsyncHttpxIo],
        stream: bool,
        system: str | None,
        user: str | None,
        max_tokens: int,
        messages: Messages | None,
        conversation: str | None,
    ) -> Completion:
        caller = Caller(*(None if name is None else clean_name(str(name)) for name in (conversation, self._run)))
        prompt = prompt_from(system, user, max_tokens, messages)
        return Completion(io(self._engine, self._connections), self.tiers, prompt, caller, stream=stream)

    def _targets(self) -> list[Target]:
        """A user's own function takes plain text, so it can't stand in for an SDK's request."""
        targets = [tier.target for tier in self.tiers if isinstance(tier, ProviderTier)]
        return [target for target in targets if target.key or target.provider.local or not target.provider.is_stock]
