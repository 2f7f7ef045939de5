"""Serves one HTTP request that was meant for a provider. Shared by the proxy and the guarded SDK clients."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol
from urllib.parse import parse_qs, quote

from msgspec import Struct
from multidict import MultiMapping

from ..core.errors import BreakerTripped, BudgetBusy, BudgetExceeded
from ..core.names import clean_name
from ..core.trips import Caller
from ..wire.callers import RUN_HEADER, conversation_in, key_in
from ..wire.codecs import TooLarge, Undecodable, decoded
from ..wire.protocol import ErrorKind
from ..wire.routes import Kind, is_listed, route_of
from ..wire.values import as_count, as_dict, as_text, parse
from .call import Ticket
from .io import Io, Outbound, Reply, TransportError, json_reply
from .legs.direct import DirectLeg
from .legs.plan import legs_for
from .legs.probe import traits_of
from .legs.request import MAX_REQUEST_BYTES, Request, end_to_end, read_request
from .notices import trip_message
from .providers import Provider, Providers, Target
from .side_routes import count_tokens, watch_stored_reply
from .walk import Failure, Leg, Walk

_SUBSCRIPTION_KEYS = ("sk-ant-oat", "eyJ")


class Upload(Protocol):
    """A request's body, still with the door."""

    async def read(self, limit: int) -> bytes:
        """Raises TooLarge."""

    def stream(self) -> object:
        """In the form that the same door's `Io.send` takes."""


class Inbound(Struct):
    method: str
    path: str  # with its query, without our own prefixes
    headers: MultiMapping[str]
    upload: Upload
    run: str | None = None
    provider: Provider | None = None  # else it is guessed
    url: str | None = None  # else the provider's


class Relay:
    def __init__(self, io: Io, providers: Providers, fallbacks: Sequence[Target], inbound: Inbound) -> None:
        self._io, self._providers, self._fallbacks, self._inbound = io, providers, fallbacks, inbound
        self._route = route_of(inbound.method, inbound.path.partition("?")[0])
        run = inbound.run or inbound.headers.get(RUN_HEADER)
        self._caller = Caller(conversation_in(inbound.headers), clean_name(run) if run else None)
        self.protocol = self._route.protocol
        self.walk: Walk | None = None
        self.wants_events = False
        self.unreachable = False  # the reply is our own 502
        self.refused: str | None = None  # our own message, if a limit refused the call

    async def answer(self, on_events: Callable[[], None] | None = None) -> Reply:
        """`on_events` is called as soon as the request turns out to ask for events, if a slow tier may write them."""
        try:
            if self._route.kind is Kind.METERED:
                return await self._metered(on_events)
            return await self._unmetered()
        except TooLarge:
            message = f"llm-cb: a metered request may be {MAX_REQUEST_BYTES >> 20} MB at most, once decompressed."
            return self.error(413, "request_too_large", message)
        except Undecodable as error:
            return self.error(400, "invalid_request_error", f"llm-cb can't meter this request: {error}.")
        except BudgetBusy as error:
            reply = self.error(429, "rate_limit_error", str(error))
            reply.headers.update({"retry-after": "1", "x-should-retry": "true"})
            return reply

    def error(self, status: int, kind: ErrorKind, message: str) -> Reply:
        return json_reply(status, self.protocol.error(status, kind, message))

    async def _metered(self, on_events: Callable[[], None] | None) -> Reply:
        inbound = self._inbound
        body = await self._read_body()
        plain = decoded(body, inbound.headers.get("content-encoding"), MAX_REQUEST_BYTES)
        plain, facts = read_request(self.protocol, inbound.path.partition("?")[0], plain)
        wanted = Target(self._provider(facts.model), facts.model)
        headers = end_to_end(inbound.headers)
        headers.popall("content-length", None)
        request = Request(self.protocol, inbound.url or wanted.provider.url(inbound.path), headers, body, plain, facts)
        self.wants_events = facts.stream and (self.protocol.name != "gemini" or "alt=sse" in inbound.path)
        if self.wants_events and on_events is not None and (self._fallbacks or wanted.local):
            on_events()
        legs: list[Leg[Reply]]
        if self._route.can_fail_over and facts.trail is not None:
            legs = legs_for(self._io, wanted, request, inbound.path, self._fallbacks)
        else:
            legs = [DirectLeg(self._io, wanted, request, relayed=True)]
        walk = self.walk = Walk(self._io, self._caller, facts.trail)
        reply = await walk.answer(legs)
        if reply is None:
            return self._without_answer(walk, legs[0])
        assert walk.call.ticket is not None
        reply.headers.update(tier_headers(walk.call.ticket))
        return reply

    def _without_answer(self, walk: Walk, first: Leg[Reply]) -> Reply:
        refusal = walk.refusal()
        if isinstance(refusal, BreakerTripped):
            return self._refuse("circuit_breaker_active", str(refusal))
        if overflow := walk.overflow():
            note = f"llm-cb: the prompt doesn't fit the context of {overflow[0].name}."
            return json_reply(400, self.protocol.overflow_error(*overflow[1].overflow, note))
        if isinstance(refusal, BudgetExceeded):
            return self._refuse("budget_exceeded", str(refusal))
        failure = [failure for leg, failure in walk.failures if leg is first][-1]
        if failure.reply is not None and first.relayed:
            failure.reply.headers["x-llm-cb-tier"] = _header_text(first.name)
            return failure.reply
        if not failure.cause.is_outage:
            return self.error(failure.reply.status if failure.reply else 400, "invalid_request_error", str(refusal))
        return self._bad_gateway(str(refusal))

    async def _unmetered(self) -> Reply:
        inbound, kind, engine = self._inbound, self._route.kind, self._io.engine
        provider = self._provider("")
        outbound = Outbound(
            inbound.method, inbound.url or provider.url(inbound.path), end_to_end(inbound.headers), None
        )
        free = kind is not Kind.UNPRICED or provider.local
        if kind is Kind.TOKEN_COUNT:
            outbound.body = await self._read_body()
        elif kind is Kind.UNPRICED and self._may_run_ollama_model(provider):
            outbound.body = body = await self._read_body()
            free = await self._runs_here(Target(provider, as_text(as_dict(parse(body)).get("model"))))
        else:
            outbound.body = inbound.upload.stream()
        if not free:
            if not self._allowed():
                return self._refuse_unpriced()
            if trip := await self._io.run(engine.pass_unmetered, self._caller):
                return self._refuse("circuit_breaker_active", trip_message(trip))
        try:
            if kind is Kind.TOKEN_COUNT:
                return await count_tokens(self._io, provider, self.protocol, outbound, bool(self._fallbacks))
            reply = await self._io.send(outbound)
        except TransportError as error:
            return self._bad_gateway(f"llm-cb could not reach {provider.name}: {error}.")
        return watch_stored_reply(self._io, provider, reply) if kind is Kind.STORED_REPLY else reply

    async def _runs_here(self, target: Target) -> bool:
        """An Ollama model may be an alias of one in its cloud."""
        try:
            return target.local and not (await traits_of(self._io, target)).remote
        except Failure:
            return True  # it is down, as the call itself will show

    def _may_run_ollama_model(self, provider: Provider) -> bool:
        path = self._inbound.path
        may_be_ollama = provider.name == "ollama" or (provider.local and path.startswith("/api/"))
        return may_be_ollama and not path.startswith("/api/blobs/")

    def _allowed(self) -> bool:
        return is_listed(self._inbound.path.partition("?")[0], self._io.engine.rules.limits.allow_unmetered)

    def _refuse_unpriced(self) -> Reply:
        path = clean_name(self._inbound.path.partition("?")[0])
        return self._refuse(
            "budget_exceeded",
            f"llm-cb can't price {self._inbound.method} {path}, so it could pass the budget unseen. "
            f"To let it through uncounted, add {path} to limits.allow_unmetered.",
        )

    def _bad_gateway(self, message: str) -> Reply:
        self.unreachable = True
        return self.error(502, "api_error", message)

    def _refuse(self, kind: ErrorKind, message: str) -> Reply:
        self.refused = message
        reply = self.error(402, kind, message)
        reply.headers.update({"x-should-retry": "false", "retry-after": "0"})
        return reply

    async def _read_body(self) -> bytes:
        if as_count(self._inbound.headers.get("content-length")) > MAX_REQUEST_BYTES:
            raise TooLarge
        return await self._inbound.upload.read(MAX_REQUEST_BYTES)

    def _provider(self, model: str) -> Provider:
        inbound = self._inbound
        key = key_in(inbound.headers)
        if not key and "key=" in inbound.path:
            key = parse_qs(inbound.path.partition("?")[2]).get("key", [""])[0]
        if key.startswith(_SUBSCRIPTION_KEYS):
            self._io.engine.problems.report(
                "subscription", "Some calls use a subscription login. They are counted at API prices."
            )
        if inbound.provider is not None:
            return inbound.provider
        is_anthropic = self._route.kind is not Kind.METERED and "anthropic-version" in inbound.headers
        return self._providers.guess(self._route, key, model, from_anthropic_sdk=is_anthropic)


def tier_headers(ticket: Ticket) -> dict[str, str]:
    headers = {"x-llm-cb-tier": _header_text(ticket.hold.tier)}
    if ticket.reason is not None:
        headers["x-llm-cb-reason"] = _header_text(ticket.reason)
    if ticket.cap is not None:
        headers["x-llm-cb-output-cap"] = str(ticket.cap)
    return headers


@lru_cache(maxsize=256)
def _header_text(text: str) -> str:
    return quote(text[:1000], safe=" !\"#$&'()*+,/:;<=>?@[\\]^`{|}").strip()
