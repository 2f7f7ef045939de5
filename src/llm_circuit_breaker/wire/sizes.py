"""A prompt's size in tokens, where there is no tokenizer to ask. `Facts.input_tokens` is for money, and errs high."""

from ..core.usage import BYTES_PER_TOKEN
from .protocol import FRAMING_TOKENS, Facts

_USUAL_BYTES_PER_TOKEN = 3.5
_MOST_BYTES_PER_TOKEN = 6


def most_tokens(facts: Facts) -> int:
    return max(facts.input_tokens - FRAMING_TOKENS, 1)


def likely_tokens(facts: Facts) -> int:
    return int(_size(facts) / _USUAL_BYTES_PER_TOKEN) + 1


def fewest_tokens(facts: Facts) -> int:
    return int(_size(facts) / _MOST_BYTES_PER_TOKEN)


def _size(facts: Facts) -> float:
    """In bytes of ordinary text."""
    return max(most_tokens(facts) - facts.script_tokens, 1) * BYTES_PER_TOKEN
