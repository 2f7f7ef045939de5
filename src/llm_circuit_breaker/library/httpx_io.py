"""The library's two ways to do I/O, both over httpx2: blocking and async."""

import asyncio
import contextvars
import inspect
import os
import ssl
import threading
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any, TypeVar, TypeVarTuple

import httpx2
from multidict import CIMultiDict

from ..engine.engine import Engine
from ..engine.io import CONNECT_SECONDS, IDLE_SECONDS, AsyncIo, Broken, Io, NotSent, Outbound, Reply, TransportError
from ..engine.network import proxy_for
from . import watchdog

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")

_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
_TIMEOUTS = {"connect": CONNECT_SECONDS, "read": IDLE_SECONDS, "write": IDLE_SECONDS, "pool": None}
_USER_THREADS = 256


def run_now(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run a coroutine that never suspends, because all that it awaits is a `BlockingIo`."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise RuntimeError("a blocking call tried to suspend")


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class Connections:
    """Pools by forward proxy, and for async calls by event loop. Transports keep no cookies and follow no redirects."""

    _blocking: dict[str | None, httpx2.HTTPTransport]
    _async: dict[tuple[asyncio.AbstractEventLoop, str | None], httpx2.AsyncHTTPTransport]

    def __init__(self) -> None:
        self._begin()

    def blocking(self, url: str) -> httpx2.HTTPTransport:
        proxy = self._proxy_for(url)
        if proxy not in self._blocking:
            self._blocking[proxy] = httpx2.HTTPTransport(_certificates(), limits=_POOL, proxy=proxy)
        return self._blocking[proxy]

    def asynchronous(self, url: str) -> httpx2.AsyncHTTPTransport:
        key = (asyncio.get_running_loop(), self._proxy_for(url))
        if (pool := self._async.get(key)) is None:
            pool = httpx2.AsyncHTTPTransport(_certificates(), limits=_POOL, proxy=key[1])
            self._async = {old: kept for old, kept in list(self._async.items()) if not old[0].is_closed()} | {key: pool}
        return pool

    def close(self) -> None:
        while self._blocking:
            self._blocking.popitem()[1].close()

    async def aclose(self) -> None:
        for key in [key for key in self._async if key[0] is asyncio.get_running_loop()]:
            await self._async.pop(key).aclose()

    def _proxy_for(self, url: str) -> str | None:
        if self._process != os.getpid():
            self._begin()  # a forked child must not share its parent's sockets
        return proxy_for(url)

    def _begin(self) -> None:
        self._process = os.getpid()
        self._blocking, self._async = {}, {}
        self.user_threads = ThreadPoolExecutor(_USER_THREADS, "llm-cb tier")


class HttpxIo(Io):
    def __init__(self, engine: Engine, connections: Connections, timeouts: dict[str, Any] | None = None) -> None:
        super().__init__(engine)
        self._connections, self._timeouts = connections, timeouts or _TIMEOUTS
        self.last_error: httpx2.TransportError | None = None

    @abstractmethod
    async def call_user(self, function: Callable[..., Any], *args: object) -> Any:
        """Call a user's function, blocking or async."""

    def _request(self, outbound: Outbound) -> httpx2.Request:
        timeouts = dict(self._timeouts)
        if outbound.patience is not None:
            timeouts["read"] = min(outbound.patience, timeouts.get("read") or IDLE_SECONDS)
        headers = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in outbound.headers.items()]
        body = outbound.body
        content = body if isinstance(body, bytes) else None
        request = httpx2.Request(
            outbound.method, outbound.url, headers=headers, content=content, extensions={"timeout": timeouts}
        )
        if isinstance(body, httpx2.Request):  # an upload: its stream goes on, framed as the SDK framed it
            request.stream = body.stream
            if "transfer-encoding" in body.headers:
                request.headers.pop("content-length", None)
                request.headers["transfer-encoding"] = "chunked"
        return request

    def _head(self, request: httpx2.Request, response: httpx2.Response) -> Reply:
        request.extensions["timeout"].update(self._timeouts)  # patience is for the start of a reply alone
        return Reply(response.status_code, CIMultiDict(response.headers.multi_items()))

    def failure(self, error: httpx2.TransportError) -> TransportError:
        self.last_error = error
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return NotSent(f"can't connect ({str(error) or 'timed out'})")
        if isinstance(error, httpx2.LocalProtocolError | httpx2.UnsupportedProtocol):
            return NotSent("the request is not valid HTTP")  # its message quotes headers
        return Broken("timed out" if isinstance(error, httpx2.TimeoutException) else "the connection broke")


class BlockingIo(HttpxIo):
    def __init__(self, engine: Engine, connections: Connections, timeouts: dict[str, Any] | None = None) -> None:
        super().__init__(engine, connections, timeouts)
        self._woken = threading.Event()
        self.due: float | None = None

    async def send(self, request: Outbound) -> Reply:
        outgoing = self._request(request)
        try:
            response = self._connections.blocking(request.url).handle_request(outgoing)
        except httpx2.TransportError as error:
            raise self.failure(error) from None
        reply = self._head(outgoing, response)
        reply.rest = _BlockingBody(self, response)
        return reply

    @asynccontextmanager
    async def deadline(self, seconds: float | None) -> AsyncIterator[None]:
        self.due = None if seconds is None else time.monotonic() + seconds
        try:
            yield
        finally:
            self.due = None

    async def run(self, method: Callable[[*_Args], _T], *args: *_Args) -> _T:
        return method(*args)

    async def call_user(self, function: Callable[..., Any], *args: object) -> Any:
        result = function(*args)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    async def pause(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()

    def wake(self) -> None:
        self._woken.set()


class AsyncHttpxIo(HttpxIo, AsyncIo):
    async def send(self, request: Outbound) -> Reply:
        outgoing = self._request(request)
        try:
            response = await self._connections.asynchronous(request.url).handle_async_request(outgoing)
        except httpx2.TransportError as error:
            raise self.failure(error) from None
        reply = self._head(outgoing, response)
        reply.rest = _AsyncBody(self, response)
        return reply

    async def call_user(self, function: Callable[..., Any], *args: object) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        in_context = partial(contextvars.copy_context().run, function, *args)
        result = await asyncio.wrap_future(self._connections.user_threads.submit(in_context))
        return await result if inspect.isawaitable(result) else result


class _BlockingBody:
    done = False

    def __init__(self, io: BlockingIo, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.SyncByteStream)
        self._response = response
        self._io, self._stream, self._chunks = io, response.stream, filter(None, response.stream)

    async def read(self) -> bytes:
        if (due := self._io.due) is not None:
            watchdog.watch(self._response, due)
        try:
            return next(self._chunks, b"")
        except httpx2.TransportError as error:
            raise self._io.failure(error) from None
        finally:
            if due is not None:
                watchdog.forget(self._response)
                if time.monotonic() >= due:
                    raise TimeoutError from None

    async def close(self) -> None:
        self._stream.close()


class _AsyncBody:
    done = False

    def __init__(self, io: HttpxIo, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._io, self._stream, self._chunks = io, response.stream, aiter(response.stream)

    async def read(self) -> bytes:
        try:
            async for chunk in self._chunks:
                if chunk:
                    return chunk
        except httpx2.TransportError as error:
            raise self._io.failure(error) from None
        return b""

    async def close(self) -> None:
        await self._stream.aclose()
