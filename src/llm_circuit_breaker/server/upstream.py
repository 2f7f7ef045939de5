"""The proxy's I/O toward providers, over aiohttp."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, TypeVarTuple

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ..engine.call import Bill, Ticket
from ..engine.engine import Engine
from ..engine.io import CONNECT_SECONDS, AsyncIo, Broken, NotSent, Outbound, Reply
from ..engine.network import proxy_for
from .batching import Batcher

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")

_FEW_EVENTS = 1024  # bytes; the rest of a burst is taken in one piece
_NEVER_LEFT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)


def open_session() -> aiohttp.ClientSession:
    """Adds, decodes and remembers nothing. A call lasts as long as its client waits."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=1 << 16,
        read_bufsize=1 << 16,  # twice this may pile up behind each client that has stopped reading
    )


class AiohttpIo(AsyncIo):
    def __init__(self, engine: Engine, session: aiohttp.ClientSession, batcher: Batcher | None = None) -> None:
        self.engine, self._session, self._batcher = engine, session, batcher

    async def run(self, method: Callable[[*_Args], _T], *args: *_Args) -> _T:
        if self._batcher is not None and self._batcher.wanted:
            result: _T = await self._batcher.submit(method, args)
            return result
        return await super().run(method, *args)

    async def settle(self, ticket: Ticket, bill: Bill) -> None:
        """A lone reply leaves before the store is told, which still happens before another request is read."""
        if self.engine.state.store.remote or self._batcher is None or self._batcher.wanted:
            await self.run(self.engine.settle, ticket, bill)
        else:
            self.engine.write_line(ticket, bill)
            asyncio.get_running_loop().call_soon(self.engine.book_lines)

    def while_waiting(self, work: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, work)  # aiohttp may write the request on the loop's next turn

    async def send(self, request: Outbound) -> Reply:
        url, proxy = _destination(request.url)
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body,
                allow_redirects=False,
                proxy=proxy,
            )
        except _NEVER_LEFT as error:
            raise NotSent(f"can't connect ({_why_not(error)})") from None
        except ValueError:
            raise NotSent("the request is not valid HTTP") from None
        except (aiohttp.ClientError, OSError):
            raise Broken("the connection broke") from None
        arrived = response.content.total_bytes > 0
        return Reply(response.status, CIMultiDict(response.headers), rest=_Body(response), arrived=arrived)


class _Body:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response, self._content = response, response.content
        # aiohttp has no public way to its unread bytes. Should this one go, its slower reading takes over.
        self._pieces: deque[bytes] = getattr(self._content, "_buffer", deque())
        self._trickles = False  # events come one by one, and then `readany` is the quickest
        self.done = False

    async def read(self) -> bytes:
        content, chunk = self._content, b""
        try:
            if not self._pieces:
                chunk = await (content.readany() if self._trickles else content.read(_FEW_EVENTS))
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            if not self._pieces:
                raise Broken("the connection broke") from None
        if self._pieces:
            chunk += self._all_that_came()
        self.done, self._trickles = content.at_eof(), len(chunk) < _FEW_EVENTS
        return chunk

    def _all_that_came(self) -> bytes:
        """aiohttp would take each HTTP chunk out by itself, and withhold them all once the connection has broken."""
        joined = b"".join(self._pieces)
        self._pieces.clear()
        if self._content.exception() is not None:
            return joined
        self._pieces.append(joined)
        return self._content.read_nowait()

    async def close(self) -> None:
        """A reply read to its end has already given its connection back; any other hangs up."""
        self._response.close()


@lru_cache(maxsize=256)
def _destination(url: str) -> tuple[URL, str | None]:
    return URL(url, encoded=True), proxy_for(url)


def _why_not(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "its TLS certificate or handshake was not accepted"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name was not found"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the forward proxy answered {error.status}"
    if isinstance(error, OSError):
        if error.errno:
            return os.strerror(error.errno).lower()
        return "timed out" if isinstance(error, TimeoutError) else "refused"
    return "its address is not valid"
