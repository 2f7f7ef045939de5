"""`llm-cb prices`."""

import time
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.names import clean_name
from .options import add_options, chosen_config

if TYPE_CHECKING:
    from ..engine.config import Config
    from ..engine.price_list import Price


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="A model, or PROVIDER:MODEL.")
    add_options(parser, "--config")
    parser.add_argument("--update", action="store_true", help="Download genai-prices' newest data and keep it.")
    parser.add_argument("--url", help="With --update: a mirror to download from.")


def prices(model: str | None, config: Path | None, update: bool, url: str | None) -> None:
    """Show a model's rates and where they come from."""
    from ..engine import price_list

    settings = chosen_config(config)
    if update:
        print(f"Saved {price_list.keep_download(_download(url))}. A running proxy takes it up when restarted.")
    elif url is not None:
        raise ConfigError("--url goes with --update")
    if model is not None:
        _show_model(settings, clean_name(model))
        return
    matrix = settings.pricing_matrix
    count = sum(len(provider.models) for provider in price_list.snapshot().providers)
    print(f"{count:,} models from {price_list.source()}. Dollars per million tokens:")
    rates = {clean_name(name): (own.input_cost_per_m, own.output_cost_per_m) for name, own in matrix.models.items()}
    rates["any unknown model"] = (matrix.default_input_cost_per_m, matrix.default_output_cost_per_m)
    for name, (rate_in, rate_out) in rates.items():
        print(f"  {name}: ${rate_in:g} in, ${rate_out:g} out")
    print("`llm-cb prices MODEL` shows any model.")


def _show_model(config: "Config", name: str) -> None:
    from ..engine.pricing import Pricer
    from ..engine.providers import Providers, Target
    from ..store.problems import Problems

    prefix, _, rest = name.partition(":")
    provider = Providers(config).by_name.get(prefix) if rest else None
    model = name if provider is None else rest
    if provider is not None and Target(provider, model).local:
        print(f"{name} is local, and free.")
        return
    price = Pricer(config.pricing_matrix, Problems()).price(provider, (model,), None, time.time())
    print(f"{name}, in dollars per million tokens\n{_table(price)}\nSource: {price.source}")


def _table(price: "Price") -> str:
    from ..engine.price_list import PER_MILLION

    rows = [f"{'prompt':<14}{'input':>10}{'output':>10}{'cache read':>12}{'cache write':>13}"]
    for start, rates in reversed(price.bands):
        cells = zip((rates.input, rates.output, rates.cache_read, rates.cache_write), (10, 10, 12, 13), strict=True)
        band = f"over {start:,}" if start else "standard"
        rows.append(f"{band:<14}" + "".join(f"{f'${rate / PER_MILLION:g}':>{width}}" for rate, width in cells))
    standard = price.at(0)
    if standard.audio_second:
        rows.append(f"and ${standard.audio_second * 60 / 1e9:g} a minute of audio")
    if standard.character:
        rows.append(f"and ${standard.character / PER_MILLION:g} per million characters")
    return "\n".join(rows)


def _download(url: str | None) -> bytes:
    import httpx2
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    try:
        return httpx2.get(url or DEFAULT_UPDATE_URL, timeout=30, follow_redirects=True).raise_for_status().content
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx2.HTTPStatusError) else error
        raise ConfigError(f"The prices could not be downloaded ({cause}). The ones in use are unchanged.") from None
