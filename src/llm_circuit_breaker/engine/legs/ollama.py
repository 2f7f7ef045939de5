"""Ollama, reached through its own API so that a prompt is never cut, and shown to the rest as Chat."""

import math
from weakref import WeakKeyDictionary

from multidict import CIMultiDict

from ...wire import ollama, sse
from ...wire.failures import Cause
from ...wire.local_servers import Traits
from ...wire.meter import MAX_REPLY_BYTES
from ...wire.protocol import Facts
from ...wire.sizes import likely_tokens
from ...wire.values import as_dict, encode, parse
from ..engine import Engine
from ..io import Body, Broken, Io, Outbound, Reply
from ..providers import Provider, Target
from .direct import error_in

_FIRST_CONTEXT = 32_768
_SMALLEST_CONTEXT = 4_096
_UNKNOWN_CONTEXT = 131_072  # Ollama lowers it to what the model was trained for
_ROOM_TO_ANSWER = 4_096
_MEMORY_SECONDS = 3600
_MAX_WINDOWS = 256


class Window:
    """One model's `num_ctx`. Each change reloads the model, so it stays as it is until a prompt needs twice as much."""

    def __init__(self, size: int) -> None:
        self.size = self.limit = size
        self.memory_holds, self.short_of_memory_at = size, -math.inf

    def size_for(self, tokens: int) -> int:
        size = self.size
        while size < tokens:
            size *= 2
        return min(size, self.limit)


_windows: WeakKeyDictionary[Engine, dict[tuple[Provider, str], Window]] = WeakKeyDictionary()


def window_of(io: Io, target: Target, traits: Traits) -> Window:
    windows = _windows.setdefault(io.engine, {})
    if len(windows) > _MAX_WINDOWS:
        windows.clear()
    window = windows.setdefault((target.provider, target.model), Window(traits.usual_context or _FIRST_CONTEXT))
    window.limit = min(filter(None, (traits.context, target.max_context)), default=_UNKNOWN_CONTEXT)
    if io.engine.now() - window.short_of_memory_at < _MEMORY_SECONDS:
        window.limit = min(window.limit, window.memory_holds)
    return window


async def send(io: Io, target: Target, traits: Traits, facts: Facts, outbound: Outbound) -> Reply:
    """Takes a Chat request and gives a Chat reply."""
    assert isinstance(outbound.body, bytes)
    chat, url = as_dict(parse(outbound.body)), target.provider.url("/api/chat")
    window = window_of(io, target, traits)
    size = window.size_for(likely_tokens(facts) + min(facts.cap or _ROOM_TO_ANSWER, _ROOM_TO_ANSWER))
    while True:
        request = ollama.request_from(chat, size, thinks=traits.thinks)
        reply = await io.send(Outbound("POST", url, outbound.headers, encode(request), outbound.patience))
        if reply.status == 200:
            break
        error = await error_in(reply, io.engine.now())
        if error.cause is Cause.TOO_LONG and size < window.limit:
            size = min(size * 2, window.limit)
        elif ollama.is_out_of_memory(error.message) and size > _SMALLEST_CONTEXT:
            size = window.limit = window.memory_holds = max(size // 2, _SMALLEST_CONTEXT)
            window.short_of_memory_at = io.engine.now()
        else:
            return reply
    window.size = max(window.size_for(0), size)
    reader = ollama.ReplyReader()
    if request["stream"]:
        assert reply.rest is not None
        return Reply(200, CIMultiDict({"content-type": "text/event-stream"}), rest=_Events(reader, reply.rest))
    return Reply(200, CIMultiDict({"content-type": "application/json"}), rest=_Completion(reader, reply))


class _Completion:
    def __init__(self, reader: ollama.ReplyReader, reply: Reply) -> None:
        self.done = False
        self._reader, self._reply = reader, reply

    async def read(self) -> bytes:
        body = await self._reply.whole(MAX_REPLY_BYTES)
        self.done = True
        return encode(self._reader.completion(body))

    async def close(self) -> None:
        if self._reply.rest is not None:
            await self._reply.rest.close()


class _Events:
    def __init__(self, reader: ollama.ReplyReader, source: Body) -> None:
        self.done = False
        self._reader, self._source = reader, source
        self._partial = bytearray()

    async def read(self) -> bytes:
        while not self.done:
            chunk = await self._source.read()
            self.done = not chunk
            whole, newline, rest = (chunk or b"\n").rpartition(b"\n")
            if newline:
                lines, self._partial = (self._partial + whole).split(b"\n"), bytearray(rest)
                if events := b"".join(self._reader.events(bytes(line)) for line in lines if line.strip()):
                    return events
            else:
                self._partial += rest
                if len(self._partial) > sse.MAX_EVENT_BYTES:
                    raise Broken("a line of its reply is too large")
        return b""

    async def close(self) -> None:
        await self._source.close()
