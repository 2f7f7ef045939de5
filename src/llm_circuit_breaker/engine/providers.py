"""Providers: where each one lives, and which one a request is meant for."""

import os
import re
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from ..core.errors import ConfigError
from ..wire.ollama import is_cloud_model
from ..wire.protocol import WireProtocol
from ..wire.routes import Route
from .config import Config, FallbackTier


class BuiltIn(Struct, frozen=True):
    base_url: str
    key_variable: str
    key_shapes: tuple[str, ...] = ()
    model_names: tuple[str, ...] = ()
    speaks: str = "chat"  # its own protocol; every provider also speaks Chat


BUILT_IN = {
    "anthropic": BuiltIn("https://api.anthropic.com", "ANTHROPIC_API_KEY", ("sk-ant-",), speaks="messages"),
    "openai": BuiltIn(
        "https://api.openai.com",
        "OPENAI_API_KEY",
        ("sk-proj-", "sk-svcacct-", "sk-admin-"),
        speaks="responses",
    ),
    "deepseek": BuiltIn("https://api.deepseek.com", "DEEPSEEK_API_KEY", model_names=("deepseek-",)),
    "openrouter": BuiltIn("https://openrouter.ai/api", "OPENROUTER_API_KEY", ("sk-or-",)),
    "gemini": BuiltIn("https://generativelanguage.googleapis.com", "GEMINI_API_KEY", ("AIza",), speaks="gemini"),
    "groq": BuiltIn("https://api.groq.com/openai", "GROQ_API_KEY", ("gsk_",)),
    "mistral": BuiltIn(
        "https://api.mistral.ai",
        "MISTRAL_API_KEY",
        model_names=(
            "mistral-",
            "codestral-",
            "devstral-",
            "magistral-",
            "ministral-",
            "pixtral-",
            "voxtral-",
        ),
    ),
    "xai": BuiltIn("https://api.x.ai", "XAI_API_KEY", ("xai-",), ("grok-",)),
    "ollama": BuiltIn("http://localhost:11434", "OLLAMA_API_KEY"),
}

_KEY_SHAPES = tuple(shape for built_in in BUILT_IN.values() for shape in built_in.key_shapes)
_RESERVED_NAMES = ("run", "v1", "v1beta", "v1alpha", "upload", "chat", "messages", "responses", "models")
_ENDPOINT = re.compile(r"/(?:chat/completions|messages|responses|models(?:/[^/]*:\w+)?)$")
_OLLAMA_ENDPOINT = re.compile(r"/api(?:/chat|/generate)?$")
_VERSION = re.compile(r"/v\d+[a-z0-9]*(?=/|$)")
_NEWER_OPENAI_MODEL = re.compile(r"o\d|gpt-[5-9]")
_OWN_ROOTS = ("/api/", "/beta/")


class Provider(Struct, frozen=True, cache_hash=True):
    name: str
    origin: str
    root: str  # the path before the version
    api: str  # the path that `/chat/completions` follows
    local: bool = False
    is_stock: bool = False  # a built-in provider at its own address
    query: str = ""

    def url(self, path: str) -> str:
        """Where a request goes, given its path and query with or without `/v1`."""
        url = self.origin + _joined(self, path)
        return f"{url}{'&' if '?' in url else '?'}{self.query}" if self.query else url

    def speaks(self, protocol: WireProtocol) -> bool:
        return protocol.name == "chat" or (self.name in BUILT_IN and BUILT_IN[self.name].speaks == protocol.name)

    def __repr__(self) -> str:
        return f"Provider({self.name!r})"  # its address may hold a password


def provider_at(name: str, base_url: str | None = None, local: bool | None = None, key: str = "base_url") -> Provider:
    """`base_url` may be the host, the `/v1` root or a whole endpoint."""
    stock = BUILT_IN[name].base_url if name in BUILT_IN else ""
    try:
        parts = urlsplit((base_url or stock).strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError(f"`{key}` must be a URL such as http://localhost:8080/v1")
    origin = f"{parts.scheme}://{parts.netloc}"
    is_stock = origin == "/".join(stock.split("/")[:3])
    path = parts.path.rstrip("/") or (urlsplit(stock).path if is_stock else "")
    if name == "ollama":
        path = _OLLAMA_ENDPOINT.sub("", path)
    api, was_endpoint = _ENDPOINT.subn("", path)
    version = _VERSION.search(api)
    root = api[: version.start()] if version else api
    if name == "gemini":
        api = f"{root}/v1beta/openai"
    elif not version and not was_endpoint:
        api += "/v1"
    if local is None:
        local = name == "ollama" and not (parts.hostname or "").endswith("ollama.com")
    return Provider(name, origin, root, api, local, is_stock, parts.query)


@lru_cache(maxsize=256)
def _joined(provider: Provider, path: str) -> str:
    bare = path.partition("?")[0]
    if provider.root and bare.startswith(f"{provider.root}/") and _VERSION.search(bare):
        return path
    if provider.name == "gemini" and ":" in bare and not _VERSION.search(bare):
        return f"{provider.root}/v1beta{path}"
    if bare.startswith("/v1/") and not (provider.name == "gemini" and ":" in bare):
        return provider.api + path[3:]
    if bare == "/" or _VERSION.search(bare) or bare.startswith(_OWN_ROOTS):
        return provider.root + path
    return provider.api + path


@lru_cache(maxsize=256)
def _maker_of(model: str) -> str:
    named = (name for name, built_in in BUILT_IN.items() if model.startswith(built_in.model_names))
    return "openrouter" if "/" in model else next(named, "")


class Target(Struct, frozen=True):
    """A model at a provider. A fallback brings its own key; the caller's never travels with it."""

    provider: Provider
    model: str
    label: str | None = None
    key: str | None = None
    max_context: int | None = None

    @property
    def name(self) -> str:
        return self.label or f"{self.provider.name}:{self.model}"

    @property
    def local(self) -> bool:
        return self.provider.local and not (self.provider.name == "ollama" and is_cloud_model(self.model))

    @property
    def cap_field(self) -> str:
        """What its Chat route calls the cap. OpenAI refuses the old name, and other servers ignore the new one."""
        openai = self.provider.name == "openai" and (self.provider.is_stock or _NEWER_OPENAI_MODEL.match(self.model))
        return "max_completion_tokens" if openai else "max_tokens"

    def __repr__(self) -> str:
        return f"Target({self.name!r})"


def checked_key(key: str | None, source: str) -> str | None:
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{source} holds characters that no API key has")
    return key or None


class Providers:
    """The built-in providers and the config's own."""

    def __init__(self, config: Config) -> None:
        self.by_name = {name: provider_at(name) for name in BUILT_IN}
        for name, settings in config.routing.providers.items():
            key = f"routing.providers.{name}"
            if name in _RESERVED_NAMES or not re.fullmatch(r"[\w.-]{1,64}", name):
                raise ConfigError(f"`{key}`: this name can't be used in a URL path; choose another")
            self.by_name[name] = provider_at(name, settings.base_url, settings.local, f"{key}.base_url")
        self.default = self._named(config.routing.default_openai_provider, "routing.default_openai_provider")
        self._fallback = [(tier, self._for_tier(tier, f"fallback[{n}]")) for n, tier in enumerate(config.fallback)]

    def fallbacks(self) -> list[Target]:
        """The fallback tiers with their keys, which must be in the environment by now."""
        targets = []
        for tier, provider in self._fallback:
            usual = BUILT_IN[provider.name].key_variable if provider.name in BUILT_IN else None
            variable = tier.api_key_env or usual or ""
            key = checked_key(os.environ.get(variable), "the variable named by `api_key_env`")
            if key is None and (tier.api_key_env or (provider.is_stock and not provider.local)):
                # A key pasted in place of a variable's name must not be shown.
                shown = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable) else "the variable that it names"
                raise ConfigError(f"`api_key_env` of the fallback {provider.name}:{tier.model}: {shown} is not set")
            targets.append(Target(provider, tier.model, tier.name, key, tier.max_context))
        return targets

    def guess(self, route: Route, key: str, model: str, *, from_anthropic_sdk: bool = False) -> Provider:
        """The provider of a request whose path names none. A key that shows its home goes there alone."""
        if key.startswith(_KEY_SHAPES):
            return self.by_name[next(name for name, each in BUILT_IN.items() if key.startswith(each.key_shapes))]
        if route.home is not None or from_anthropic_sdk:
            return self.by_name[route.home or "anthropic"]
        likely = self.by_name.get(_maker_of(model), self.default)
        # A private gateway serves models of any name, and its key must not leave for a public provider.
        return self.default if likely.is_stock and not self.default.is_stock else likely

    def _named(self, name: str, key: str) -> Provider:
        if name not in self.by_name:
            known = ", ".join(self.by_name)
            raise ConfigError(f"`{key}`: unknown provider {name!r}. Use one of {known}, or give it a `base_url`")
        return self.by_name[name]

    def _for_tier(self, tier: FallbackTier, key: str) -> Provider:
        if tier.base_url is not None:
            return provider_at(tier.provider, tier.base_url, tier.local, f"{key}.base_url")
        provider = self._named(tier.provider, f"{key}.provider")
        return provider if tier.local is None else replace(provider, local=tier.local)
