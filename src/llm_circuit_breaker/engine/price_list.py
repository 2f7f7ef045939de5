"""Published prices, from genai-prices. It takes a third of a second to load, so it is imported on first use."""

import json
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ..core.errors import ConfigError
from ..core.usage import FILE_SEARCH, WEB_SEARCH, Rates
from ..store.files import write_atomically
from ..store.problems import log
from .config import data_folder
from .providers import Provider

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice

PER_MILLION = 1e3  # dollars per million units, as nanodollars per unit
_PER_THOUSAND = 1e6
_PER_HOUR = 1e9 / 3600


_LIST_NAMES = {"gemini": "google", "xai": "x-ai"}
DEARER_VARIANTS = ("priority", "fast", "ultrafast")
_ROUTING_SUFFIX = re.compile(r":(?:online|nitro|floor|exacto)$")


class Price(Struct, frozen=True):
    """Rates by prompt size: a long prompt can reprice the whole call."""

    bands: list[tuple[int, Rates]]  # each applies above that many tokens; highest first
    source: str
    context_window: int | None = None

    def at(self, prompt_tokens: int) -> Rates:
        for start, rates in self.bands:
            if prompt_tokens > start:
                return rates
        return self.bands[-1][1]


def listed_price(provider: Provider | None, model: str, variant: str | None, at: float) -> Price | None:
    if provider is not None and provider.name == "openrouter" and model.endswith(":free"):
        return Price([(0, Rates(0, 0, 0, 0, 0, 0, 0, 0, 0, 0))], "OpenRouter's free variant")
    info = _find(provider, model)
    if info is None:
        return None
    when = datetime.fromtimestamp(at, UTC)
    if provider is not None and provider.name == "deepseek" and when.weekday() >= 5:
        when = when.replace(hour=12)  # its peak hours are on weekdays only, which the list doesn't say
    prices = info.get_prices(when, {"service_tier": variant, "speed": variant} if variant else None)
    factor = 2 if variant in DEARER_VARIANTS and prices == info.get_prices(when) else 1
    starts = {tier.start for value in vars(prices).values() for tier in getattr(value, "tiers", ())}
    bands = [(start, _rates(info, prices, start + 1, factor)) for start in sorted({0, *starts}, reverse=True)]
    return Price(bands, f"{source()}, as {info.id}", info.context_window)


@cache
def usual_cache_ratios(provider_name: str) -> tuple[float, float]:
    """What a cache read and a cache write typically cost there, as shares of the input rate."""
    wanted = _LIST_NAMES.get(provider_name, provider_name)
    models = [model for provider in snapshot().providers if provider.id == wanted for model in provider.models]
    now = datetime.now(UTC)
    rates = [rates for model in models if (rates := _rates(model, model.get_prices(now), 1, 1)).input]
    reads = [each.cache_read / each.input for each in rates if each.cache_read < each.input]
    return round(median(reads or [1]), 4), 1.25


@cache
def snapshot() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    try:
        return _parsed(_downloaded().read_bytes())
    except FileNotFoundError:
        pass
    except (OSError, ConfigError) as error:
        log.warning("The prices in %s can't be used (%s); using the built-in ones.", _downloaded(), error)
    return get_snapshot()


def source() -> str:
    from genai_prices import __version__

    if not snapshot().from_auto_update:
        return f"genai-prices {__version__}"
    return f"genai-prices, downloaded {datetime.fromtimestamp(_downloaded().stat().st_mtime):%Y-%m-%d}"


def keep_download(content: bytes) -> Path:
    """Check newer price data and keep it for later runs."""
    _parsed(content)
    path = _downloaded()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    snapshot.cache_clear()
    return path


def _downloaded() -> Path:
    from genai_prices import __version__

    return data_folder() / f"prices-{__version__}.json"  # an upgrade brings newer data of its own


def _parsed(content: bytes) -> "DataSnapshot":
    # genai-prices has no public way to load its data from a file, hence the pin on its version.
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import _providers_from_raw
    from genai_prices.units import UnitRegistry

    try:
        data = json.loads(content)
        if isinstance(data, list):
            providers = _providers_from_raw(data)
        else:
            providers = _providers_from_raw(data["providers"], UnitRegistry(data["units"]))
    except (ValueError, KeyError, TypeError, AssertionError, AttributeError) as error:
        raise ConfigError("this is not genai-prices' price data") from error
    if not any(provider.models for provider in providers):
        raise ConfigError("this price data lists no model")
    return DataSnapshot(providers, from_auto_update=True)


def _find(provider: Provider | None, model: str) -> "ModelInfo | None":
    """By the provider's name, else its host; a reseller that the list doesn't cover gets the maker's price."""
    lists = snapshot().providers
    model = _ROUTING_SUFFIX.sub("", model.lower().removeprefix("models/"))
    own = []
    if provider is not None:
        if provider.name == "deepseek" and model.startswith("claude"):
            model = "deepseek-v4-pro" if model.startswith("claude-opus") else "deepseek-flash"
        own = [each for each in lists if each.id == _LIST_NAMES.get(provider.name, provider.name)]
        own = own or [each for each in lists if re.match(each.api_pattern, provider.url("/"))]
    places = [(each, model) for each in own or lists if own or (each.id == "openrouter" and "/" in model)]
    if not own or own[0].id == "openrouter":
        name = model.rpartition("/")[2]
        places += [(each, name) for each in lists if each.model_match and each.model_match.is_match(name)]
    return next(filter(None, (each.find_model(name, all_providers=lists) for each, name in places)), None)


def _rates(info: "ModelInfo", prices: "ModelPrice", prompt_tokens: int, factor: float) -> Rates:
    def rate(key: str, otherwise: float, unit: float = PER_MILLION * factor) -> float:
        value: Any = vars(prices).get(key)
        if value is None:
            return otherwise
        passed = [tier.price for tier in getattr(value, "tiers", ()) if prompt_tokens > tier.start]
        return float(passed[-1] if passed else getattr(value, "base", value)) * unit

    text, output = rate("input_mtok", 0), rate("output_mtok", 0)
    read, write = rate("cache_read_mtok", text), rate("cache_write_mtok", text)
    speaks = "audio" in info.id  # the list has only the text rates of some audio models
    return Rates(
        input=text,
        output=output,
        cache_read=read,
        cache_write=write,
        long_cache_write=rate("cache_write_1h_mtok", 2 * text if write > text else write),
        audio_input=rate("input_audio_mtok", 16 * text if speaks else text),
        audio_cache_read=rate("cache_audio_read_mtok", read),
        image_input=rate("input_image_mtok", text),
        audio_output=rate("output_audio_mtok", 8 * output if speaks else output),
        image_output=rate("output_image_mtok", output),
        web_search=rate("web_searches_kcount", WEB_SEARCH, _PER_THOUSAND),
        file_search=rate("storage_searches_kcount", FILE_SEARCH, _PER_THOUSAND),
        audio_second=rate("input_audio_hours", rate("audio_hours", 0, _PER_HOUR), _PER_HOUR),
        character=rate("input_mchars", 0),
        request=rate("requests_kcount", 0, _PER_THOUSAND),
    )
