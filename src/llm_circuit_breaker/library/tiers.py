"""Tiers: a user's own function, or a model at a built-in provider."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.limits import Count
from ..engine.config import Name, validated
from ..engine.providers import BUILT_IN, Target, checked_key, provider_at
from ..wire.values import Json


@dataclass(repr=False)
class Tier:
    """One way to answer a prompt.

    `call(system, user, max_tokens)` returns `(text, cost_usd)`, and may be async.
    `stream_call(system, user, max_tokens)` yields text. `estimate(prompt, output)` prices two texts in
    dollars: it bounds a call in advance, so that calls can run side by side, and it prices a stream.
    """

    name: str
    call: Callable[[str, str, int], Any]
    is_local: bool = False
    stream_call: Callable[[str, str, int], Any] | None = None
    estimate: Callable[[str, str], float] | None = None

    def __repr__(self) -> str:
        return f"Tier({self.name!r}, is_local={self.is_local})"


class ProviderTier(Tier):
    """A breaker reaches it over HTTP itself. `call` is for code that wraps one tier in another."""

    def __init__(self, target: Target, generation_config: Json | None = None) -> None:
        super().__init__(target.name, self._call_unguarded, target.local)
        self.target, self.generation_config = target, generation_config or {}

    @property
    def is_unchanged(self) -> bool:
        """False once a user has put their own function in place of `call`."""
        return self.call == self._call_unguarded

    def _call_unguarded(self, system: str, user: str, max_tokens: int) -> tuple[str, float]:
        from .breaker import LLMCircuitBreaker

        alone = ProviderTier(self.target, self.generation_config)
        with (
            tempfile.TemporaryDirectory() as folder,
            LLMCircuitBreaker([alone], ledger_path=Path(folder, "l")) as it,
        ):
            result = it.complete(system, user, max_tokens)
        return result.text, result.cost_usd


def _target(
    provider: str,
    api_key: str | None,
    model: str,
    name: str | None,
    base_url: str | None,
    is_local: bool | None,
    max_context: int | None = None,
) -> Target:
    settings: list[tuple[str, object, Any]] = [
        ("api_key", api_key, str | None),
        ("model", model, Name),
        ("name", name, Name | None),
        ("base_url", base_url, str | None),
        ("max_context", max_context, Count | None),
    ]
    for argument, value, kind in settings:
        validated(value, kind, f"`{argument}` of {provider}_tier")
    place = provider_at(provider, base_url, is_local)
    target = Target(place, model, name, None, max_context)
    # A local server has no use for the key of the provider whose protocol it copies.
    key = api_key or (None if target.local else os.environ.get(BUILT_IN[provider].key_variable))
    return Target(place, model, name, checked_key(key, f"`api_key` of {provider}_tier"), max_context)


def anthropic_tier(
    api_key: str | None = None,
    model: str = "claude-sonnet-4-5",
    name: str | None = None,
    base_url: str | None = None,
    *,
    is_local: bool = False,
) -> Tier:
    """The key defaults to `ANTHROPIC_API_KEY`."""
    return ProviderTier(_target("anthropic", api_key, model, name, base_url, is_local))


def openai_tier(
    api_key: str | None = None,
    model: str = "gpt-4o-mini",
    name: str | None = None,
    base_url: str | None = None,
    *,
    is_local: bool = False,
) -> Tier:
    """The key defaults to `OPENAI_API_KEY`. With `base_url` it reaches any server that speaks Chat."""
    return ProviderTier(_target("openai", api_key, model, name, base_url, is_local))


def openrouter_tier(
    api_key: str | None = None,
    model: str = "google/gemini-2.5-flash",
    name: str | None = None,
    base_url: str | None = None,
    *,
    is_local: bool = False,
) -> Tier:
    """The key defaults to `OPENROUTER_API_KEY`."""
    return ProviderTier(_target("openrouter", api_key, model, name, base_url, is_local))


def deepseek_tier(
    api_key: str | None = None,
    model: str = "deepseek-flash",
    name: str | None = None,
    base_url: str | None = None,
    *,
    is_local: bool = False,
) -> Tier:
    """The key defaults to `DEEPSEEK_API_KEY`."""
    return ProviderTier(_target("deepseek", api_key, model, name, base_url, is_local))


def gemini_tier(
    api_key: str | None = None,
    model: str = "gemini-2.5-flash",
    name: str | None = None,
    base_url: str | None = None,
    *,
    is_local: bool = False,
    thinking_budget: int | None = None,
) -> Tier:
    """The key defaults to `GEMINI_API_KEY`.

    Thinking counts against `max_tokens`, so it is off by default on the 2.5 Flash models, which allow that.
    """
    target = _target("gemini", api_key, model, name, base_url, is_local)
    if thinking_budget is None and "2.5-flash" in model:
        thinking_budget = 0
    thinking = None if thinking_budget is None else {"thinkingConfig": {"thinkingBudget": thinking_budget}}
    return ProviderTier(target, thinking)


def ollama_tier(
    model: str = "gemma:2b",
    base_url: str = "http://localhost:11434",
    name: str | None = None,
    *,
    max_context: int | None = None,
) -> Tier:
    """Local and free, except for Ollama's cloud models. `max_context` bounds the memory that it takes."""
    return ProviderTier(_target("ollama", None, model, name, base_url, None, max_context))
