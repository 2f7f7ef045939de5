"""All that the engine needs from the outside world while it serves a call.

The walk over tiers and the relay are written once, as coroutines over `Io`. The async doors await
them. The blocking door supplies an `Io` whose methods never suspend, and runs them to the end in one step.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol, TypeVar, TypeVarTuple

from msgspec import Struct
from multidict import CIMultiDict

from ..wire.values import Json, encode
from .call import Bill, Ticket
from .engine import Engine

CONNECT_SECONDS = 10
IDLE_SECONDS = 3600  # a provider may work on one request for an hour

Headers = CIMultiDict[str]

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")


class TransportError(Exception):
    """The message never holds a URL, which may hold a key."""


class NotSent(TransportError):
    """The provider can't have seen the request."""


class Broken(TransportError):
    """The exchange failed after the request left, so it may be charged for."""


class Body(Protocol):
    """The rest of a reply."""

    @property
    def done(self) -> bool:
        """True if it is already known that nothing more will come."""

    async def read(self) -> bytes:
        """The next bytes, as they were sent; empty at the end. Raises Broken."""

    async def close(self) -> None: ...


class Reply(Struct):
    status: int
    headers: Headers
    first: bytes = b""
    rest: Body | None = None  # whoever receives a reply closes this
    arrived: bool = False  # some of `rest` is known to have come with the headers

    async def read(self) -> bytes:
        """`first`, and then each piece of the rest; empty at the end. Raises Broken."""
        chunk, self.first = self.first, b""
        return chunk if chunk or self.rest is None else await self.rest.read()

    async def whole(self, limit: int) -> bytes:
        """Read to the end, and keep it all in `first`."""
        if self.rest is not None:
            rest, self.rest = self.rest, None
            pieces, size = [self.first], 0
            try:
                while not rest.done and (piece := await rest.read()):
                    pieces.append(piece)
                    if (size := size + len(piece)) > limit:
                        raise Broken(f"the reply is over {limit >> 20} MB")
            finally:
                await rest.close()
            self.first = b"".join(pieces)
        return self.first


class Outbound(Struct):
    method: str
    url: str
    headers: Headers
    body: object  # bytes, or the door's own stream of an upload
    patience: float | None = None  # how long to wait for the reply to begin


class Io(ABC):
    """One for each call."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @abstractmethod
    async def send(self, request: Outbound) -> Reply:
        """Returns once the headers are in. Follows no redirect, keeps no cookie and decodes nothing."""

    @abstractmethod
    def deadline(self, seconds: float | None) -> AbstractAsyncContextManager[object]:
        """Raises TimeoutError. A blocking wait for headers is bounded by `Outbound.patience` instead."""

    @abstractmethod
    async def run(self, method: Callable[[*_Args], _T], *args: *_Args) -> _T:
        """Call an engine method, to its end even if the caller is cancelled."""

    async def settle(self, ticket: Ticket, bill: Bill) -> None:
        """Returns once the call is in the ledger."""
        await self.run(self.engine.settle, ticket, bill)

    def while_waiting(self, work: Callable[[], None]) -> None:  # noqa: B027
        """Offers work for when the request that is about to be sent has left. It may never be run."""

    @abstractmethod
    async def pause(self, seconds: float) -> None:
        """Sleep, at most until `wake`."""

    @abstractmethod
    def wake(self) -> None:
        """Safe from any thread."""


class AsyncIo(Io):
    _woken = False
    _sleeper: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None

    def deadline(self, seconds: float | None) -> AbstractAsyncContextManager[object]:
        return asyncio.timeout(seconds)

    async def run(self, method: Callable[[*_Args], _T], *args: *_Args) -> _T:
        if not self.engine.state.store.remote:
            return method(*args)  # tens of microseconds: less than a hop to a thread
        return await asyncio.shield(asyncio.wrap_future(self.engine.worker.submit(method, *args)))

    async def pause(self, seconds: float) -> None:
        event = asyncio.Event()
        self._sleeper = (asyncio.get_running_loop(), event)
        if not self._woken:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await event.wait()
        self._woken, self._sleeper = False, None

    def wake(self) -> None:
        self._woken = True
        if (sleeper := self._sleeper) is not None:
            with suppress(RuntimeError):  # its loop has closed
                sleeper[0].call_soon_threadsafe(sleeper[1].set)


def json_reply(status: int, body: Json) -> Reply:
    return Reply(status, CIMultiDict({"content-type": "application/json"}), encode(body))
