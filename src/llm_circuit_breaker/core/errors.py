"""What a caller can catch."""

from collections.abc import Sequence


class LLMCircuitBreakerError(Exception):
    """Base of every error that llm-cb raises."""


class ConfigError(LLMCircuitBreakerError, ValueError):
    """A setting, an argument or a file can't be used. The message names it."""


class BudgetExceeded(LLMCircuitBreakerError):
    """A budget can't cover the call, and no local tier answered."""


class BreakerTripped(LLMCircuitBreakerError):
    """A runaway was stopped. Calls are refused until a reset."""


class BudgetBusy(LLMCircuitBreakerError):
    """Other calls in flight held the budget for too long. The call can be retried."""


class AllTiersFailed(LLMCircuitBreakerError):
    """No tier gave a whole answer. `attempts` has each tier's reason."""

    def __init__(self, message: str, attempts: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.attempts = list(attempts)
