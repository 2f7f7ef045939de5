"""What a call may cost before it is sent, and what it did cost. Prices go by provider, not by protocol."""

import re
from math import ceil

from msgspec import Struct

from ..core.admission import Quote
from ..core.money import Nanos, to_nanos
from ..core.usage import Rates, Usage
from ..store.problems import Problems
from ..wire.attachments import IMAGE_TOKENS
from ..wire.protocol import Facts, Reading
from ..wire.responses import DRAWN_IMAGE_TOKENS, IMAGE_TOOL_MODEL
from .config import ModelPrice, PricingMatrix, Rate, validated
from .price_list import DEARER_VARIANTS, PER_MILLION, Price, listed_price, usual_cache_ratios
from .providers import Provider, Target

PRICING: dict[str, dict[str, float]] = {}
"""Price overrides for this process: model to `{"input": …, "output": …}` in dollars per million tokens."""

MOST_OUTPUT_TOKENS = 128_000  # what a request without a cap is taken to allow
_USUAL_CONTEXT = 1_000_000
_US_ONLY_FACTOR = 1.1
_REPORT_THEIR_COST = ("openrouter", "xai")
_PRICE_PERIOD = 1800  # prices change on the half hour, if at all
_DATED = re.compile(r"-(?:\d{8}|\d{4}-\d\d-\d\d|latest)$")


class _LibraryPrice(Struct, frozen=True):
    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Pricer:
    def __init__(self, matrix: PricingMatrix, problems: Problems) -> None:
        self._matrix, self._problems = matrix, problems
        self._prices: dict[tuple[object, ...], Price] = {}
        self._overrides: dict[str, dict[str, float]] = {}
        # An account's settings can choose a dearer tier or region, which only replies show.
        self._surcharged: dict[str, tuple[str | None, bool]] = {}
        self._answered_as: dict[str, str] = {}  # and a gateway or a router can choose a dearer model

    def price(self, provider: Provider | None, models: tuple[str, ...], variant: str | None, at: float) -> Price:
        """The price of the first of `models` that has an override, else of the first that is listed."""
        if self._overrides != PRICING or len(self._prices) > 4096:
            self._overrides = {model: dict(rates) for model, rates in PRICING.items()}
            self._prices, self._answered_as = {}, {}
        key = (provider, models, variant, at // _PRICE_PERIOD)
        price = self._prices.get(key)
        if price is None:
            price = self._prices[key] = self._look_up(provider, models, variant, at)
        return price

    def quote(self, target: Target, facts: Facts, kept_tokens: int | None, at: float) -> Quote:
        """`kept_tokens` is the history that the provider keeps; None if we never saw it."""
        cap = MOST_OUTPUT_TOKENS if facts.cap is None else facts.cap
        if target.local:
            return Quote(target.name, target.model, local=True, cap=cap)
        variant, us_only = self._surcharged.get(target.name, (None, False))
        variant = facts.variant if facts.variant in DEARER_VARIANTS else variant
        price = self.price(target.provider, (target.model,), variant, at)
        if (other := self._answered_as.get(target.name)) is not None:
            answered = self.price(target.provider, (other, target.model), variant, at)
            price = answered if answered.at(0).output > price.at(0).output else price
        unseen = facts.allowance_tokens
        if kept_tokens is None:
            unseen += price.context_window or _USUAL_CONTEXT
        tokens = facts.input_tokens + (kept_tokens or 0)
        if facts.images and "4o-mini" in target.model:
            unseen += 9 * IMAGE_TOKENS * facts.images  # it counts a picture many times over
        rates = price.at(tokens + unseen)
        input_rate = max(rates.input, rates.long_cache_write if facts.long_cache else rates.cache_write)
        output_rate = max(rates.output, rates.image_output)
        if facts.images:
            input_rate = max(input_rate, rates.image_input)
        if facts.audio:
            input_rate, output_rate = max(input_rate, rates.audio_input), max(output_rate, rates.audio_output)
        fixed = rates.request + facts.audio_seconds * rates.audio_second + facts.characters * rates.character
        tools = facts.searches * rates.web_search
        if facts.images_drawn:
            drawing = self.price(target.provider, (IMAGE_TOOL_MODEL,), None, at).at(0)
            tools += facts.images_drawn * DRAWN_IMAGE_TOKENS * drawing.image_output
        factor = _US_ONLY_FACTOR if facts.us_only or us_only else 1
        return Quote(
            target.name,
            target.model,
            worst_input=ceil(((tokens + unseen) * input_rate + fixed + tools) * factor),
            input_cost=ceil((tokens * input_rate + fixed) * factor),
            output_rate=output_rate * facts.choices * factor,
            cap=cap,
            thinking=facts.thinking,
            can_lower=facts.can_cap,
        )

    def cost(self, target: Target, reading: Reading, at: float) -> Nanos:
        if target.local:
            return 0
        if reading.cost_usd is not None and reading.final and target.provider.name in _REPORT_THEIR_COST:
            return to_nanos(reading.cost_usd)
        if reading.model not in ("", target.model):
            self._answered_as[target.name] = reading.model
        variant = reading.variant
        if variant in DEARER_VARIANTS or reading.us_only:
            self._surcharged[target.name] = (variant if variant != "flex" else None, reading.us_only)
        elif self._surcharged:
            self._surcharged.pop(target.name, None)
        total = 0
        for usage in (*reading.parts, *reading.extras):
            own_model = usage.model not in (None, reading.model)
            models = (usage.model or "",) if own_model else (reading.model or target.model, target.model)
            total += self.price(target.provider, models, variant, at).at(usage.input_tokens).cost(usage)
        return round(total * _US_ONLY_FACTOR) if reading.us_only else total

    def _look_up(self, provider: Provider | None, models: tuple[str, ...], variant: str | None, at: float) -> Price:
        for model in models:
            if override := self._override(provider, model):
                return _flat_price(override, "your override", provider, model, variant, at)
        for model in models:
            if price := listed_price(provider, model, variant, at):
                return price
        default = ModelPrice(self._matrix.default_input_cost_per_m, self._matrix.default_output_cost_per_m)
        if model := models[-1] or models[0]:  # else the request was not JSON
            self._problems.report(
                f"price {model}",
                f"No price is known for the model {model!r}, so it counts at "
                f"${default.input_cost_per_m:g} in and ${default.output_cost_per_m:g} out per million tokens. "
                "Set its price in pricing_matrix.models.",
            )
        return _flat_price(default, "the default for unknown models", provider, model, variant, at)

    def _override(self, provider: Provider | None, model: str) -> ModelPrice | None:
        names = [f"{provider.name}:{model}"] if provider else []
        for name in (*names, model, _DATED.sub("", model)):
            if name in self._overrides:
                given = validated(self._overrides[name], _LibraryPrice, f"PRICING[{name!r}]")
                return ModelPrice(given.input, given.output, given.cache_read, given.cache_write)
            if name in self._matrix.models:
                return self._matrix.models[name]
        return None


def _flat_price(
    given: ModelPrice, source: str, provider: Provider | None, model: str, variant: str | None, at: float
) -> Price:
    """Rates that the user didn't give keep their listed proportions to the two that they did."""
    standard = listed_price(provider, model, None, at)
    varied = listed_price(provider, model, variant, at)
    if standard is not None and varied is not None and standard.at(0).input:
        base, shape = standard.at(0), varied.at(0)
    else:
        read, write = usual_cache_ratios(provider.name if provider else "")
        shares = (1, 1, read, write, 2, 1, read, 1, 1, 1)
        factor = 2 if variant in DEARER_VARIANTS else 1
        base, shape = (Rates(*(share * times for share in shares)) for times in (1, factor))
    per_input = given.input_cost_per_m * PER_MILLION / base.input
    per_output = given.output_cost_per_m * PER_MILLION / (base.output or 1)
    surcharge = shape.input / base.input * PER_MILLION
    read_rate, write_rate = given.cache_read_cost_per_m, given.cache_write_cost_per_m
    cache_write = shape.cache_write * per_input if write_rate is None else write_rate * surcharge
    rates = Rates(
        input=shape.input * per_input,
        output=(shape.output or 1) * per_output,
        cache_read=shape.cache_read * per_input if read_rate is None else read_rate * surcharge,
        cache_write=cache_write,
        long_cache_write=max(shape.long_cache_write * per_input, cache_write),
        audio_input=shape.audio_input * per_input,
        audio_cache_read=shape.audio_cache_read * per_input,
        image_input=shape.image_input * per_input,
        audio_output=shape.audio_output * per_output,
        image_output=shape.image_output * per_output,
        web_search=shape.web_search,
        file_search=shape.file_search,
    )
    return Price([(0, rates)], source, standard.context_window if standard else None)


def plain_cost(pricer: Pricer, model: str, input_tokens: int, output_tokens: int, at: float) -> Nanos:
    """For a model whose provider is not known."""
    usage = Usage(input_tokens, output_tokens=output_tokens)
    return pricer.price(None, (model,), None, at).at(input_tokens).cost(usage)
