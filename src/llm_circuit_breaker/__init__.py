"""llm-cb: a spend circuit breaker for LLM agents. The map of the code is in docs/architecture.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .library import *  # noqa: F403

__all__ = [  # noqa: F405
    "PRICING",
    "AllTiersFailed",
    "AsyncCompletionStream",
    "BreakerTripped",
    "BudgetBusy",
    "BudgetExceeded",
    "CompletionResult",
    "CompletionStream",
    "ConfigError",
    "LLMCircuitBreaker",
    "LLMCircuitBreakerError",
    "Notice",
    "Tier",
    "Usage",
    "anthropic_tier",
    "cost_report",
    "deepseek_tier",
    "estimate_cost",
    "gemini_tier",
    "ollama_tier",
    "openai_tier",
    "openrouter_tier",
]


def __getattr__(name: str) -> object:
    """The library loads on first use, so that the commands and the proxy don't pay for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".library", __name__), name)


def __dir__() -> list[str]:
    return __all__
