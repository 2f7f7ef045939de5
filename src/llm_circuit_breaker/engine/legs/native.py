"""A paid fallback that speaks the caller's protocol: only the model and the key change, so prompt caching goes on."""

from urllib.parse import quote

from multidict import CIMultiDict

from ...core.admission import Quote
from ...wire.failures import Cause
from ...wire.translate import Origin
from ...wire.values import with_fields
from ..call import Ticket
from ..io import Broken, Io, Reply
from ..providers import Target
from ..walk import Again, Failure, Leg
from .fallback import FallbackLeg
from .hub import HubLeg
from .metered import MeteredBody
from .request import Request, own_request

_PATHS = {"messages": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}
# They say how to read the body. No other header of the caller's goes to a fallback.
_FORMAT_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta", "x-openai-internal-codex-responses-lite")
# The rest describe another account, or another model: Codex takes `openai-model` for a sign that it was flagged.
_REPLY_HEADERS = ("content-type", "content-encoding", "request-id", "x-request-id")


class NativeLeg(Leg[Reply]):
    """If the model refuses the request as it stands, the same tier is tried through Chat."""

    _leg: Leg[Reply] | None = None

    def __init__(self, io: Io, target: Target, request: Request, origin: Origin) -> None:
        self._io, self._target, self._request, self._origin = io, target, request, origin
        self._hub = HubLeg(io, target, request, origin)
        self.name, self.local, self.health_keys = target.name, target.local, self._hub.health_keys

    async def quote(self) -> Quote:
        self._leg = self._leg or FallbackLeg(self._io, self._target, self._redirected())
        return await self._leg.quote()

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        if self._leg is self._hub or self._leg is None:
            return await self._hub.open(ticket, last=last)
        try:
            reply = await self._leg.open(ticket, last=last)
        except Failure as failure:
            if failure.cause is not Cause.REJECTED or (failure.reply is not None and failure.reply.status == 401):
                raise
            self._leg = self._hub
            raise Again from None
        reply.headers = CIMultiDict({name: reply.headers[name] for name in _REPLY_HEADERS if name in reply.headers})
        if (
            isinstance(body := reply.rest, MeteredBody)
            and body.meter.is_events
            and "content-encoding" not in reply.headers
        ):
            protocol = self._request.protocol
            error = protocol.error(502, "api_error", f"llm-cb: the answer of {self.name} broke off.")
            reply.rest = _Watched(body, b"\n\n" + protocol.stream_error(error))
        return reply

    def _redirected(self) -> Request:
        target, request, protocol = self._target, self._request, self._request.protocol
        if protocol.name in _PATHS:
            path, body = _PATHS[protocol.name], with_fields(request.plain, {"model": target.model})
        else:
            method = "streamGenerateContent" if request.facts.stream else "generateContent"
            query = "?alt=sse" if "alt=sse" in self._origin.path else ""
            path = f"/v1beta/models/{quote(target.model.removeprefix('models/'))}:{method}{query}"
            body = with_fields(request.plain, {"model": None})
        redirected = own_request(target, protocol, path, body)
        for name in _FORMAT_HEADERS:
            # A subscription's login is announced among the betas, and is not this tier's.
            values = ",".join(request.headers.getall(name, ())).split(",")
            if kept := ",".join(value.strip() for value in values if not value.strip().startswith("oauth")):
                redirected.headers[name] = kept
        return redirected


class _Watched:
    """Ends a stream that stops short with an error event, since SDKs take a bare end for success."""

    def __init__(self, source: MeteredBody, error_event: bytes) -> None:
        self.done = False
        self._source, self._error_event = source, error_event

    async def read(self) -> bytes:
        if self.done:
            return b""
        try:
            chunk = await self._source.read()
        except Broken:
            chunk = b""
        meter, self.done = self._source.meter, self._source.done
        stopped_short = self.done and not (meter.ended or meter.reading.final or meter.error)
        return chunk + self._error_event if stopped_short else chunk

    async def close(self) -> None:
        await self._source.close()
