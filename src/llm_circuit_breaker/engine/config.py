"""The config file: its keys, its defaults, and where it and the ledger live."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, overload

import msgspec
import platformdirs
from msgspec import Meta, Struct, field

from ..core.errors import ConfigError
from ..core.limits import Count, Limits

DEFAULT_LEDGER = "llm_spend.jsonl"

Rate = Annotated[float, Meta(ge=0, le=1e6)]
DefaultRate = Annotated[float, Meta(gt=0, le=1e6)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]

_T = TypeVar("_T")


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class FallbackTier(_Section, frozen=True):
    provider: Name
    model: Name
    name: Name | None = None
    api_key_env: Name | None = None
    base_url: str | None = None
    local: bool | None = None
    max_context: Count | None = None


class ProviderSettings(_Section, frozen=True):
    base_url: str | None = None
    local: bool | None = None


class Routing(_Section, frozen=True):
    default_openai_provider: Name = "openai"
    providers: dict[str, ProviderSettings] = {}
    first_byte_timeout_s: Seconds = 90
    reply_timeout_s: Seconds = 540


class ModelPrice(_Section, frozen=True):
    input_cost_per_m: Rate
    output_cost_per_m: Rate
    cache_read_cost_per_m: Rate | None = None
    cache_write_cost_per_m: Rate | None = None


class PricingMatrix(_Section, frozen=True):
    default_input_cost_per_m: DefaultRate = 10.0
    default_output_cost_per_m: DefaultRate = 50.0
    models: dict[str, ModelPrice] = {}


class Webhook(_Section, frozen=True):
    enabled: bool = False
    url: str = ""
    format: Literal["json_summary", "slack", "discord"] = "json_summary"

    def __post_init__(self) -> None:
        if self.enabled and not self.url.startswith(("http://", "https://")):
            raise ValueError("`url` must start with http:// or https:// when the webhook is enabled")


class Notifications(_Section, frozen=True):
    system_bell: bool = True
    webhook: Webhook = field(default_factory=Webhook)
    apprise: tuple[str, ...] = ()


class Config(_Section, frozen=True):
    limits: Limits = field(default_factory=Limits)
    fallback: tuple[FallbackTier, ...] = ()
    routing: Routing = field(default_factory=Routing)
    pricing_matrix: PricingMatrix = field(default_factory=PricingMatrix)
    notifications: Notifications = field(default_factory=Notifications)
    ledger_path: str | None = None
    store_url: str | None = None
    admin_token_env: Name | None = None
    trusted_network: bool = False
    allowed_hosts: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Config({self.limits!r}, ...)"  # URLs can hold passwords


@overload
def validated(data: object, kind: type[_T], source: str) -> _T: ...
@overload
def validated(data: object, kind: Any, source: str) -> Any: ...
def validated(data: object, kind: Any, source: str) -> Any:
    """`data` as `kind`, or a ConfigError that names the key. Values are never quoted: one may be a key."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        raise ConfigError(f"{source}: {_explained(problem, _located(place, data, kind))}") from None


def default_config_path() -> Path:
    return platformdirs.user_config_path("llm-cb", appauthor=False) / "config.yaml"


def data_folder() -> Path:
    return platformdirs.user_data_path("llm-cb", appauthor=False)


def user_path(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        raise ConfigError(f"The path {os.fspath(path)!r} starts at the home of a user who doesn't exist") from None


def ledger_path_for(config: Config, chosen: str | os.PathLike[str] | None = None) -> Path:
    path = chosen or config.ledger_path
    if "\0" in os.fspath(path or ""):
        raise ConfigError("`ledger_path` holds a character that no path has")
    return user_path(path).resolve() if path else data_folder().resolve() / DEFAULT_LEDGER


def _located(place: str, data: Any, kind: Any) -> str:
    """The dotted key. msgspec writes `[...]` for an entry of a mapping, so that entry is looked for."""
    key = place.strip("`").removeprefix("key` in `").removeprefix("$").removeprefix(".")
    parent, found, rest = key.partition("[...]")
    if not found:
        return key
    *sections, last = parent.split(".")
    for section in sections:
        data = data[section]
    for name, entry in data[last].items():
        alone: Any = {last: {name: entry}}
        for section in reversed(sections):
            alone = {section: alone}
        try:
            msgspec.convert(alone, kind, strict=False)
        except msgspec.ValidationError:
            return f"{parent}.{name}{rest}"
    return key


def _explained(problem: str, key: str) -> str:
    if unknown := re.search(r"unknown field `(.*)`", problem, re.DOTALL):
        sections: list[type[Struct]] = [Limits, *_Section.__subclasses__()]
        known = {name for section in sections for name in section.__struct_fields__}
        name = unknown[1][:80]
        close = difflib.get_close_matches(name, known, n=1)
        hint = "" if not close else " It belongs elsewhere." if close == [name] else f" Did you mean `{close[0]}`?"
        return f"unknown key `{'.'.join(filter(None, [key, name]))}`.{hint}"
    for theirs, ours in _PLAIN_WORDS:
        problem = re.sub(theirs, ours, problem)
    return f"`{key}`: {problem}" if key else problem


_PLAIN_WORDS = (
    (r"`float( \| null)?`", "a number"),
    (r"`int( \| null)?`", "a whole number"),
    (r"`str( \| null)?`", "text"),
    (r"`bool( \| null)?`", "true or false"),
    ("`array`", "a list"),
    ("`object`", "a section of keys"),
    ("Object missing required field", "missing key"),
    ("Invalid enum value", "not a possible value:"),
    ("^Expected", "expected"),
)
