"""The in-process door: `LLMCircuitBreaker`, its tiers, and httpx2 clients for the official SDKs."""

from ..core.errors import (
    AllTiersFailed,
    BreakerTripped,
    BudgetBusy,
    BudgetExceeded,
    ConfigError,
    LLMCircuitBreakerError,
)
from ..core.usage import Usage
from ..engine.notices import Notice
from ..engine.pricing import PRICING
from .breaker import LLMCircuitBreaker
from .completion import CompletionResult
from .helpers import cost_report, estimate_cost
from .streams import AsyncCompletionStream, CompletionStream
from .tiers import Tier, anthropic_tier, deepseek_tier, gemini_tier, ollama_tier, openai_tier, openrouter_tier

__all__ = [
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
