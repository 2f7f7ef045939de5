"""Prices and reports without a breaker."""

import os
import time
from typing import Annotated, Any

from msgspec import Meta

from ..core.money import to_usd
from ..engine.config import DEFAULT_LEDGER, PricingMatrix, user_path, validated
from ..engine.pricing import Pricer, plain_cost
from ..engine.report import read_summary, report_of
from ..store.problems import Problems

_Tokens = Annotated[float, Meta(ge=0, le=1e15)]
_pricer = Pricer(PricingMatrix(), Problems())


def estimate_cost(model: str, input_tokens: int, output_tokens: int) -> float:
    """Dollars at the model's standard rates. An unknown model gets the default price and a warning."""
    counts: list[Any] = [
        validated(count, _Tokens, name)
        for name, count in (("input_tokens", input_tokens), ("output_tokens", output_tokens))
    ]
    return to_usd(plain_cost(_pricer, validated(model, str, "model"), counts[0], counts[1], time.time()))


def cost_report(ledger_path: str | os.PathLike[str] = DEFAULT_LEDGER) -> dict[str, Any]:
    """What `llm-cb cost --json` prints. "Today" is in the machine's time zone."""
    report = report_of(read_summary(user_path(ledger_path), None), time.time())
    return {**report, "ledger": os.fspath(ledger_path)}
