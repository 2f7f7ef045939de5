"""Free routes that still need a hand: counting tokens in an outage, and polling a background call."""

from ..core.names import digest
from ..wire.codecs import decoded
from ..wire.meter import Meter
from ..wire.protocol import WireProtocol
from ..wire.responses import RESPONSES
from ..wire.sizes import likely_tokens
from .io import Body, Io, Outbound, Reply, TransportError, json_reply
from .legs.direct import error_in
from .legs.metered import exact_bill
from .legs.request import MAX_REQUEST_BYTES, read_request
from .providers import Provider, Target

_COUNT_PATIENCE = 15


async def count_tokens(
    io: Io, provider: Provider, protocol: WireProtocol, outbound: Outbound, has_fallback: bool
) -> Reply:
    """The provider's count, or ours when it is down."""
    assert isinstance(outbound.body, bytes)
    if not (has_fallback and io.engine.health.resting(((provider,),), io.engine.now())):
        outbound.patience = (
            min(_COUNT_PATIENCE, io.engine.config.routing.first_byte_timeout_s) if has_fallback else None
        )
        try:
            async with io.deadline(outbound.patience):
                reply = await io.send(outbound)
                if reply.status < 400:
                    return reply
                error = await error_in(reply, io.engine.now())
            lacks_the_route = provider.local and reply.status == 404
            if not (lacks_the_route or reply.status >= 500 or (has_fallback and error.cause.is_outage)):
                return reply
        except (TransportError, TimeoutError):
            pass
    body = decoded(outbound.body, outbound.headers.get("content-encoding"), MAX_REQUEST_BYTES)
    tokens = likely_tokens(read_request(protocol, "", body)[1])  # an agent plans by it, so it should be near, not safe
    reply = json_reply(200, {"totalTokens" if protocol.name == "gemini" else "input_tokens": tokens})
    reply.headers["x-llm-cb-reason"] = f"estimated, as {provider.name} gave no count"
    return reply


def watch_stored_reply(io: Io, provider: Provider, reply: Reply) -> Reply:
    if reply.status == 200 and reply.rest is not None:
        meter = Meter(RESPONSES, reply.headers.get("content-type", ""), reply.headers.get("content-encoding"))
        reply.rest = _StoredReply(io, provider, reply.rest, meter)
    return reply


class _StoredReply:
    """Settles the background call that it reports on, if nobody has yet."""

    def __init__(self, io: Io, provider: Provider, source: Body, meter: Meter) -> None:
        self.done = False
        self._io, self._provider, self._source, self._meter = io, provider, source, meter

    async def read(self) -> bytes:
        chunk = await self._source.read()
        self._meter.feed(chunk)
        self.done = not chunk or self._source.done
        if self.done:
            self._meter.finish()
        reading = self._meter.reading
        if (self.done or self._meter.ended) and reading.reply_id and not reading.running:
            await self._io.run(self._collect, digest(reading.reply_id))
        return chunk

    async def close(self) -> None:
        await self._source.close()

    def _collect(self, reply_id: int) -> None:
        engine, reading = self._io.engine, self._meter.reading
        if (ticket := engine.collect(reply_id)) is None:
            return
        if reading.final:
            bill = exact_bill(engine, ticket, Target(self._provider, ticket.hold.model), reading)
            bill.kept_as, bill.action = (reply_id,), reading.action
            engine.settle(ticket, bill)
        else:
            engine.abandon(ticket)  # cancelled or failed, with no word on what it used
