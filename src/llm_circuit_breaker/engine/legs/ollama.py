"""Ollama, reached through its own API so that a prompt is never cut, and shown to the rest as Chat."""

from multidict import CIMultiDict

from ...core.admission import Quote
from ...wire import ollama, sse
from ...wire.failures import Cause, ProviderError
from ...wire.meter import MAX_REPLY_BYTES
from ...wire.values import as_count, as_dict, encode, parse
from ..io import Body, Outbound, Reply, TransportError
from ..walk import Failure
from .direct import MAX_ERROR_BYTES, DirectLeg, error_in

_DEFAULT_MAX_CONTEXT = 65_536


class OllamaLeg(DirectLeg):
    _context = 0

    async def quote(self) -> Quote:
        show = Outbound(
            "POST",
            self.target.provider.url("/api/show"),
            self.request.headers,
            encode({"model": self.target.model}),
            30,
        )
        try:
            reply = await self.io.send(show)
            if reply.status != 200:
                raise self.failure(await error_in(reply, self.io.engine.now()), reply)
            facts = as_dict(as_dict(parse(await reply.whole(MAX_ERROR_BYTES))).get("model_info"))
        except TransportError as error:
            raise Failure(Cause.DOWN, str(error)) from None
        trained = next((as_count(size) for key, size in facts.items() if key.endswith(".context_length")), 0)
        most = self.target.max_context or _DEFAULT_MAX_CONTEXT
        self._context = min(trained or most, most)
        return await super().quote()

    async def send(self, outbound: Outbound) -> Reply:
        assert isinstance(outbound.body, bytes)
        request = ollama.request_from(as_dict(parse(outbound.body)), self._context)
        url = self.target.provider.url("/api/chat")
        reply = await self.io.send(Outbound("POST", url, outbound.headers, encode(request), outbound.patience))
        if reply.status != 200 or reply.rest is None:
            return reply
        content_type = "text/event-stream" if request["stream"] else "application/json"
        body = _AsChat(reply, streamed=request["stream"])
        return Reply(200, CIMultiDict({"content-type": content_type}), rest=body)

    def failure(self, error: ProviderError, reply: Reply) -> Failure:
        failure = super().failure(error, reply)
        failure.overflow = (max(self.request.facts.input_tokens, self._context + 1), self._context)
        return failure


class _AsChat:
    def __init__(self, reply: Reply, *, streamed: bool) -> None:
        assert reply.rest is not None
        self.done = False
        self._reply, self._streamed = reply, streamed
        self._source: Body = reply.rest
        self._reader = ollama.ReplyReader()
        self._partial = b""

    async def read(self) -> bytes:
        if not self._streamed and not self.done:
            self.done = True
            return encode(self._reader.completion(as_dict(parse(await self._reply.whole(MAX_REPLY_BYTES)))))
        while not self.done:
            chunk = await self._source.read()
            self.done = not chunk
            *lines, self._partial = (self._partial + (chunk or b"\n")).split(b"\n")
            events = b""
            for line in filter(None, map(as_dict, map(parse, lines))):
                events += b"".join(map(sse.event, self._reader.chunks(line)))
                if line.get("done"):
                    events += b"data: [DONE]\n\n"
            if events:
                return events
        return b""

    async def close(self) -> None:
        await self._source.close()
