"""A fallback tier reached through Chat, with the request and the reply translated."""

from multidict import CIMultiDict

from ...core.admission import Quote
from ...wire import sse
from ...wire.chat import CHAT
from ...wire.failures import Cause
from ...wire.meter import MAX_REPLY_BYTES
from ...wire.translate import Translation, Untranslatable, translation_for
from ...wire.values import Json, as_dict, parse
from ..call import Ticket
from ..io import Body, Io, Reply
from ..providers import Target
from ..walk import Failure, Leg
from .direct import DirectLeg, health_keys
from .ollama import OllamaLeg
from .request import Request, own_request


def chat_leg(io: Io, target: Target, body: Json) -> DirectLeg:
    """The leg for a Chat request of our own making."""
    request = own_request(target, CHAT, "/v1/chat/completions", {**body, "model": target.model})
    return (OllamaLeg if target.provider.name == "ollama" else DirectLeg)(io, target, request)


class HubLeg(Leg[Reply]):
    _translation: Translation
    _chat: DirectLeg | None = None

    def __init__(self, io: Io, target: Target, request: Request, path: str) -> None:
        self._io, self._target, self._request, self._path = io, target, request, path
        self.name, self.local = target.name, target.local
        self.health_keys = health_keys(target, target.key)

    async def quote(self) -> Quote:
        if self._chat is None:
            request = self._request
            try:
                self._translation = translation_for(request.protocol, as_dict(parse(request.plain)), self._path)
            except Untranslatable as error:
                raise Failure(Cause.UNFIT, str(error)) from None
            self._chat = chat_leg(self._io, self._target, self._translation.request)
        return await self._chat.quote()

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        assert self._chat is not None
        reply = await self._chat.open(ticket, last=last)
        if not self._request.facts.stream:
            content = self._translation.whole(as_dict(parse(await reply.whole(MAX_REPLY_BYTES))))
            return Reply(200, CIMultiDict({"content-type": "application/json"}), content)
        assert reply.rest is not None
        body = _Translated(self._translation, reply.first, reply.rest)
        return Reply(200, CIMultiDict({"content-type": "text/event-stream"}), rest=body)


class _Translated:
    def __init__(self, translation: Translation, first: bytes, source: Body) -> None:
        self.done = False
        self._translation, self._first, self._source = translation, first, source
        self._framer = sse.Framer()

    async def read(self) -> bytes:
        while not self.done:
            chunk, self._first = self._first or await self._source.read(), b""
            self.done = not chunk
            chunks = filter(None, map(as_dict, map(parse, sse.payloads(self._framer.feed(chunk)))))
            events = b"".join(map(self._translation.chunk, chunks))
            if self.done:
                events += self._translation.end()
            if events:
                return events
        return b""

    async def close(self) -> None:
        await self._source.close()
