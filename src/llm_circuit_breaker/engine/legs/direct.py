"""A tier that speaks the request's own protocol: bytes are relayed, and metered on the side."""

import asyncio

from ...core.admission import Quote
from ...wire.callers import key_in
from ...wire.chat import CHAT
from ...wire.codecs import TooLarge, Undecodable, decoded
from ...wire.failures import Cause, ProviderError, error_in_reply
from ...wire.meter import MAX_REPLY_BYTES, Meter
from ...wire.values import Json, with_fields
from ..call import Ticket
from ..health import HealthKey
from ..io import Io, NotSent, Outbound, Reply, TransportError
from ..providers import Target
from ..walk import Again, Failure, Leg, note_failure
from . import caps
from .metered import MeteredBody
from .request import Request

MAX_ERROR_BYTES = 4 << 20
_SLOWEST_TOKENS_PER_SECOND = 25
_MOST_ADJUSTMENTS = 4
_LONGEST_OPENING = 1 << 20


class DirectLeg(Leg[Reply]):
    def __init__(self, io: Io, target: Target, request: Request, *, relayed: bool = False) -> None:
        self.io, self.target, self.request, self.relayed = io, target, request, relayed
        self.name, self.local = target.name, target.local
        self._key = key_in(request.headers)
        self.health_keys = health_keys(target, self._key)
        self._style_key = (target.provider.origin, f"{request.protocol.name} {target.model}")
        self._style = caps.learned.get(self._style_key)
        self._asks_usage = request.facts.hides_usage and self._style_key not in caps.refuse_usage_option
        self._adjustments = 0

    async def quote(self) -> Quote:
        engine, facts = self.io.engine, self.request.facts
        kept = 0 if facts.continues is None else await self.io.run(engine.kept_tokens, facts.continues)
        quote = engine.pricer.quote(self.target, facts, kept, engine.now())
        if self._style is not None and self._style.refused:
            quote.can_lower = False
        return quote

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        patience = None if last else self._patience(ticket)
        try:
            if patience is None:
                return await self._exchange(ticket, None)
            async with self.io.deadline(patience):
                return await self._exchange(ticket, patience)
        except TransportError as error:
            ticket.sent &= not isinstance(error, NotSent)
            raise self._unreachable(str(error)) from None
        except RecursionError:
            raise Failure(Cause.UNFIT, "it is nested too deeply") from None
        except TimeoutError:
            raise self._unreachable(f"no answer in {patience:g} s") from None
        except asyncio.CancelledError:
            # A client with less patience than ours would otherwise hang here on every retry.
            if patience is not None and self.io.engine.now() - ticket.hold.at > patience / 3:
                note_failure(self.io.engine, self, self._unreachable("no answer"), ticket.hold.at)
            raise

    async def send(self, outbound: Outbound) -> Reply:
        return await self.io.send(outbound)

    def failure(self, error: ProviderError, reply: Reply) -> Failure:
        message = error.message.replace(self._key, "[key]") if len(self._key) > 3 else error.message
        failure = Failure(error.cause, f"HTTP {error.status}", message)
        failure.reply, failure.retry_after = reply, error.retry_after
        failure.final = self.relayed and not error.cause.is_outage
        return failure

    async def _exchange(self, ticket: Ticket, patience: float | None) -> Reply:
        while True:
            outbound = self._outbound(ticket, patience)
            ticket.sent = True
            reply = await self.send(outbound)
            if reply.status < 300:
                break
            ticket.sent = False
            error = await error_in(reply, self.io.engine.now())
            if not self._adjust(ticket, error):
                raise self.failure(error, reply)
        if self._adjustments and self._style is not None and self._style.lasting:
            caps.learned[self._style_key] = self._style
        return await self._begin(ticket, reply, may_fail=patience is not None or not self.relayed)

    def _outbound(self, ticket: Ticket, patience: float | None) -> Outbound:
        request, style = self.request, self._style
        changes: Json = {}
        if (cap := self._our_cap(ticket)) is not None:
            if style is not None and style.ceiling is not None and style.ceiling < cap:
                ticket.cap = cap = style.ceiling
            if style is not None and style.renamed:
                changes |= dict.fromkeys(request.protocol.cap_fields) | {style.field: cap}
            elif ticket.cap is not None:
                changes |= request.protocol.capped(request.plain, cap, self._first_style().field)
        if changes:
            request = request.rewritten(with_fields(request.plain, changes))
        if self._asks_usage:
            request = request.rewritten(CHAT.asking_for_usage(request.plain, request.facts))
        return Outbound("POST", request.url, request.headers, request.body, patience)

    def _our_cap(self, ticket: Ticket) -> int | None:
        """The cap, if it is ours to get right: we lowered it, or we chose the model."""
        return ticket.cap or (None if self.relayed else self.request.facts.cap)

    def _first_style(self) -> caps.CapStyle:
        protocol = self.request.protocol
        if protocol is not CHAT:
            return caps.CapStyle(protocol.cap_fields[0])
        if self.request.facts.cap:
            return caps.CapStyle(next(iter(CHAT.capped(self.request.plain, 1, ""))))
        return caps.CapStyle(self.target.cap_field if "/chat/" in self.request.url else "max_tokens")

    def _adjust(self, ticket: Ticket, error: ProviderError) -> bool:
        """Whether the refusal was of something that we added, and is now put right."""
        if error.status not in (400, 422) or self._adjustments >= _MOST_ADJUSTMENTS:
            return False
        self._adjustments += 1
        if self._asks_usage and ("stream_options" in error.message or "include_usage" in error.message):
            self._asks_usage = False
            caps.refuse_usage_option.add(self._style_key)
            return True
        cap = self._our_cap(ticket)
        if cap is None:
            return False
        style = caps.after_refusal(
            self._style or self._first_style(), self.request.protocol.cap_fields, cap, error.message
        )
        if style is None or (style.refused and self.request.facts.cap is not None):
            return False
        self._style = style
        if style.refused:
            caps.learned[self._style_key] = style
            raise Again
        return True

    async def _begin(self, ticket: Ticket, reply: Reply, *, may_fail: bool) -> Reply:
        """Read as far as it takes to tell an answer from a refusal, if another tier could take over."""
        request, headers = self.request, reply.headers
        assert reply.rest is not None
        content_type = headers.get("content-type", "")
        if request.facts.stream and "json" not in content_type:
            content_type = "text/event-stream"  # some servers don't label their streams
        hide_usage = self._asks_usage and self.target.provider.name != "openrouter"  # it sends the chunk unasked
        meter = Meter(request.protocol, content_type, headers.get("content-encoding"), hide_usage=hide_usage)
        if meter.rewrites:
            headers.popall("content-encoding", None)
        if meter.is_events:
            headers.popall("content-length", None)
        body = reply.rest = MeteredBody(
            self.io,
            ticket,
            self.target,
            request.facts,
            reply.rest,
            meter,
            lambda cause: note_failure(self.io.engine, self, Failure(cause), ticket.hold.at),
        )
        try:
            if meter.is_events:
                waits = may_fail and not request.facts.background
                while waits and not (meter.opened or meter.error or body.done) and len(reply.first) < _LONGEST_OPENING:
                    reply.first += await body.read()
                if reply.arrived and not reply.first:
                    reply.first = await body.read()  # it can then leave in one write with the headers
            elif "json" in content_type and not request.facts.stream:
                # DeepSeek keeps a queued call alive with blank lines, which the caller should get.
                reply.first = await body.read()
                if may_fail or not reply.first.isspace():
                    await reply.whole(MAX_REPLY_BYTES)
            if may_fail and meter.error is not None and not meter.opened:
                await reply.whole(MAX_ERROR_BYTES)
                raise self.failure(meter.error, reply)
            if not self.relayed and body.done and not meter.opened:
                raise Failure(Cause.DOWN, "an empty reply")
        except BaseException:
            await body.close()
            raise
        return reply

    def _patience(self, ticket: Ticket) -> float:
        routing = self.io.engine.config.routing
        if self.local:
            return routing.reply_timeout_s
        if self.request.facts.stream:
            return routing.first_byte_timeout_s
        writing = ticket.hold.output_cap / _SLOWEST_TOKENS_PER_SECOND
        return min(routing.first_byte_timeout_s + writing, routing.reply_timeout_s)

    def _unreachable(self, why: str) -> Failure:
        failure = Failure(Cause.DOWN, why)
        failure.whole_provider = True
        return failure


def health_keys(target: Target, key: str | None) -> tuple[HealthKey, ...]:
    """A provider that can't be reached is down for all; a limit or a quota binds one model and key."""
    return (target.provider,), (target.provider, target.model, hash(key or ""))


async def error_in(reply: Reply, now: float) -> ProviderError:
    body = await reply.whole(MAX_ERROR_BYTES)
    try:
        body = decoded(body, reply.headers.get("content-encoding"), MAX_ERROR_BYTES)
    except (Undecodable, TooLarge):
        body = b""
    return error_in_reply(reply.status, reply.headers, body, now)
