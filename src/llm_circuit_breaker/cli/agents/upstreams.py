"""Gives each base URL that the user had an address on the proxy, which leads to exactly that place."""

import re
from functools import cache
from urllib.parse import SplitResult, urlsplit

from ...core.errors import ConfigError
from ...core.names import digest
from ...engine.providers import BUILT_IN, Provider, Providers, provider_at
from ..probes import other_proxy_at

_OUR_PREFIXES = re.compile(r"(/token/[^/]+)?(?:/run/[^/]+)?")
_ALIAS_MARK = "~"  # no provider's name has one


class _Origin(Provider, frozen=True):
    """The client keeps the whole path of its base URL, so nothing about it has to be guessed."""

    def url(self, path: str) -> str:
        return self.origin + (f"{self.root}/" if path == "/" else path)  # some price lists go by the root


class Upstreams:
    def __init__(self, proxy_url: str, providers: Providers, outer_url: str | None = None) -> None:
        """`outer_url` is the proxy of a run that this one is inside, and must send everything through."""
        self.proxy_url, self._providers, self._outer_url = proxy_url, providers, outer_url
        self._configured = dict(providers.by_name)
        fallbacks = (target.provider for target in providers.fallbacks())
        self._known = [*self._configured.values(), *fallbacks, *map(provider_at, BUILT_IN)]
        self._other_proxy_at = cache(other_proxy_at)

    def usual(self, provider: str) -> str:
        """For a client that had no base URL."""
        if provider == "openai" and self._providers.default.name != "openai":
            return self.proxy_url
        return f"{self.proxy_url}/{provider}"

    def instead_of(self, url: str, provider: str, source: str) -> str:
        """`provider` is the one that the setting `source` is meant for."""
        url = url.strip()
        if is_under(url, self.proxy_url):
            return url
        if self._outer_url is not None and is_under(url, self._outer_url):
            return self._through_outer(url.removeprefix(self._outer_url), self._outer_url, provider)
        provider_at(provider, url, key=source)  # refuses what is no URL
        parts = urlsplit(url)
        login, at, host = parts.netloc.rpartition("@")
        origin = f"{parts.scheme}://{host}"
        prefixes = _OUR_PREFIXES.match(parts.path)
        assert prefixes is not None
        known = self._known_at(parts, provider)
        if known is None and parts.scheme == "http":
            rerouted = self._other_proxy_at(origin + (prefixes[1] or ""))
            if rerouted is not None:
                return self._around_other_proxy(parts.path[prefixes.end() :], rerouted, provider, source)
        name = known.name if known else host
        alias = f"{re.sub(r'[^A-Za-z0-9.-]', '-', name)}{_ALIAS_MARK}{digest(origin, parts.path) >> 32:x}"
        exact = _Origin(name, origin, parts.path.rstrip("/"), "")
        self._providers.by_name[alias] = known if known and known.local else exact
        return self.proxy_url.replace("//", f"//{login}{at}", 1) + f"/{alias}" + url.partition(parts.netloc)[2]

    def _known_at(self, parts: SplitResult, provider: str) -> Provider | None:
        """Its name picks the price list, and only the config can say that a server is free."""
        there = (
            each
            for each in self._known
            if _place(urlsplit(each.origin)) == _place(parts) and (each.is_stock or is_under(parts.path, each.root))
        )
        return min(there, key=lambda each: (-len(each.root), each.name != provider, each.local), default=None)

    def _around_other_proxy(self, path: str, rerouted: list[str], provider: str, source: str) -> str:
        """Through it, each call would be booked twice."""
        first = path.strip("/").partition("/")[0]
        name = first if first in rerouted or first in self._configured else provider
        ours = self._providers.default if name == "openai" and name != first else self._configured.get(name)
        if name in rerouted and (ours is None or (ours.is_stock and ours.name == name)):
            raise ConfigError(
                f"{source} is another llm-cb, whose config gives {name} an address that this one's doesn't. "
                "Pass that config with --config, so that your key goes where it went."
            )
        return self.proxy_url + path

    def _through_outer(self, path: str, outer_url: str, provider: str) -> str:
        first, slash, rest = path[1:].partition("/")
        name = first.partition(_ALIAS_MARK)[0]
        if first == name and name not in self._configured:
            alias = f"{provider}{_ALIAS_MARK}outer"
            self._providers.by_name[alias] = _Origin(self._providers.default.name, outer_url, "", "")
            return f"{self.proxy_url}/{alias}{path}"
        local = name in self._configured and self._configured[name].local
        self._providers.by_name[first] = _Origin(name, f"{outer_url}/{first}", "", "", local)
        return f"{self.proxy_url}/{first}{slash}{rest}"


def is_under(url: str, base: str) -> bool:
    return f"{url}/".startswith(f"{base}/")


def _place(parts: SplitResult) -> tuple[str, int]:
    host = parts.hostname or ""
    return "localhost" if host in ("127.0.0.1", "::1") else host, parts.port or (443 if parts.scheme == "https" else 80)
