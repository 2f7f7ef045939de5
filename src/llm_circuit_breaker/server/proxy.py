"""The proxy's port: takes our own prefixes off a request, and hands it to the relay."""

from collections.abc import Callable
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from ..engine.config import Config
from ..engine.engine import Engine
from ..engine.providers import Providers
from ..engine.relay import Inbound, Relay
from ..store.problems import log
from ..wire.codecs import TooLarge
from .access import Access
from .batching import Batcher
from .downstream import Downstream, whole_response
from .upstream import AiohttpIo


class Proxy:
    def __init__(self, engine: Engine, session: aiohttp.ClientSession, access: Access, run: str | None) -> None:
        """With `run`, every call is booked to that run, whatever it says of itself."""
        self._engine, self._session, self._run = engine, session, run
        self._batcher = Batcher(engine)
        self.on_refusal: list[Callable[[str], None]] = []
        self.configure(engine.config, access)

    def configure(self, config: Config, access: Access) -> None:
        providers = Providers(config)
        self._fallbacks = providers.fallbacks()
        self.providers, self._access = providers, access

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token, path = _take("/token/", request.raw_path)
        run, path = _take("/run/", path)
        name, slash, rest = path[1:].partition("/")
        provider = self.providers.by_name.get(name)
        if provider is not None:
            path = slash + rest or "/"
        inbound = Inbound(request.method, path, request.headers, _Upload(request), self._run or run, provider)
        relay = Relay(AiohttpIo(self._engine, self._session, self._batcher), self.providers, self._fallbacks, inbound)
        if refusal := self._access.refusal(request.headers, token):
            return whole_response(relay.error(refusal[0], "permission_error", refusal[1]))
        if "websocket" in request.headers.get("upgrade", "").lower():
            # A tunnel could not be metered. On 426 Codex turns to HTTP at once.
            return whole_response(relay.error(426, "invalid_request_error", "llm-cb relays HTTP, not WebSockets."))
        if not path.startswith("/") or path == "/":
            return _about(self.providers, found=path == "/")
        self._batcher.requests += 1
        try:
            response = await Downstream(request, relay).serve()
        finally:
            self._batcher.requests -= 1
        if relay.refused is not None:
            log.info("refused: %s", relay.refused)
            for listener in self.on_refusal:
                listener(relay.refused)
        return response


def _take(prefix: str, path: str) -> tuple[str | None, str]:
    """The value that follows `prefix`, and the path after it."""
    if not path.startswith(prefix):
        return None, path
    value, _, rest = path[len(prefix) :].partition("/")
    return unquote(value), f"/{rest}"


def _about(providers: Providers, *, found: bool) -> web.Response:
    """`llm-cb run` goes around another llm-cb, which is safe only for providers at their own addresses."""
    rerouted = {name for name, provider in providers.by_name.items() if not provider.is_stock}
    if providers.default.name != "openai":
        rerouted.add("openai")
    headers = {"x-llm-cb": "proxy", "x-llm-cb-rerouted": ",".join(sorted(rerouted))}
    text = "This is the llm-cb proxy. Give its address to an agent as the base URL of its provider.\n"
    return web.Response(status=200 if found else 400, text=text, headers=headers)


class _Upload:
    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request

    async def read(self, limit: int) -> bytes:
        content, pieces, size = self._invited(), [], 0
        while not content.at_eof():
            pieces.append(await content.readany())
            if (size := size + len(pieces[-1])) > limit:
                raise TooLarge
        return b"".join(pieces)

    def stream(self) -> object:
        return self._invited().iter_any() if self._request.body_exists else None

    def _invited(self) -> aiohttp.StreamReader:
        """curl waits to be asked for a large body."""
        request = self._request
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport is not None:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return request.content
