"""httpx2 transports that put the official SDKs under the engine, in process."""

from collections.abc import AsyncIterator, Iterator, Sequence

import httpx2
from multidict import CIMultiDict

from ..engine.engine import Engine
from ..engine.io import Broken, Reply
from ..engine.legs.request import end_to_end
from ..engine.network import is_loopback
from ..engine.providers import Provider, Providers, Target, provider_at
from ..engine.relay import Inbound, Relay
from ..wire.codecs import TooLarge
from .httpx_io import AsyncHttpxIo, BlockingIo, Connections, HttpxIo, run_now


class _Guard:
    def __init__(self, engine: Engine, connections: Connections, targets: Sequence[Target], run: str | None) -> None:
        self._engine, self._connections, self._targets, self._run = engine, connections, targets, run
        self._providers = Providers(engine.config)
        self._known = [*(target.provider for target in targets), *self._providers.by_name.values()]

    async def _answer(self, io: HttpxIo, request: httpx2.Request) -> Reply:
        url = str(request.url)
        headers = CIMultiDict(request.headers.multi_items())
        path = request.url.raw_path.decode("ascii")
        inbound = Inbound(request.method, path, headers, _Upload(request), self._run, self._provider(request.url), url)
        relay = Relay(io, self._providers, self._targets, inbound)
        reply = await relay.answer()
        if relay.unreachable and io.last_error is not None:
            raise io.last_error  # the SDK has its own errors and retries for this
        reply.headers = end_to_end(reply.headers, keep_ours=True)
        return reply

    def _provider(self, url: httpx2.URL) -> Provider | None:
        """Decides the price list alone: the request goes where the SDK sent it."""
        origin = f"{url.scheme}://{url.netloc.decode()}"
        here = [each for each in self._known if _same_host(each.origin) == _same_host(origin)]
        here = [each for each in here if url.path.startswith(f"{each.root}/")]
        longest = max((len(each.root) for each in here), default=0)
        here = [each for each in here if len(each.root) == longest]
        if len({(each.name, each.local) for each in here}) == 1:
            return here[0]
        return None if is_loopback(url.host) else provider_at(url.host, origin)


def _same_host(origin: str) -> str:
    return origin.replace("//127.0.0.1", "//localhost")


class GuardTransport(_Guard, httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        io = BlockingIo(self._engine, self._connections, request.extensions.get("timeout"))
        reply = run_now(self._answer(io, request))
        return httpx2.Response(reply.status, headers=list(reply.headers.items()), stream=_BlockingStream(io, reply))


class AsyncGuardTransport(_Guard, httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        io = AsyncHttpxIo(self._engine, self._connections, request.extensions.get("timeout"))
        reply = await self._answer(io, request)
        return httpx2.Response(reply.status, headers=list(reply.headers.items()), stream=_AsyncStream(io, reply))

    async def aclose(self) -> None:
        await self._connections.aclose()


class _Upload:
    def __init__(self, request: httpx2.Request) -> None:
        self._request = request

    async def read(self, limit: int) -> bytes:
        request = self._request
        body = request.read() if isinstance(request.stream, httpx2.SyncByteStream) else await request.aread()
        if len(body) > limit:
            raise TooLarge
        return body

    def stream(self) -> object:
        return self._request


class _Stream:
    def __init__(self, io: HttpxIo, reply: Reply) -> None:
        self._io, self._reply = io, reply

    async def _next(self) -> bytes:
        try:
            return await self._reply.read()
        except Broken as error:
            raise self._io.last_error or httpx2.RemoteProtocolError(str(error)) from None

    async def _close(self) -> None:
        if self._reply.rest is not None:
            await self._reply.rest.close()


class _BlockingStream(_Stream, httpx2.SyncByteStream):
    def __iter__(self) -> Iterator[bytes]:
        while chunk := run_now(self._next()):
            yield chunk

    def close(self) -> None:
        run_now(self._close())


class _AsyncStream(_Stream, httpx2.AsyncByteStream):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._next():
            yield chunk

    async def aclose(self) -> None:
        await self._close()
