"""A library call to a built-in tier: a request in that provider's own protocol, and the text of its reply."""

from collections import deque

from msgspec.structs import replace

from ..core.admission import Quote
from ..engine.call import Ticket
from ..engine.io import Broken, Io, Reply
from ..engine.legs.direct import DirectLeg, health_keys
from ..engine.legs.hub import chat_leg
from ..engine.legs.metered import MeteredBody
from ..engine.legs.request import own_request
from ..engine.providers import BUILT_IN
from ..engine.walk import Failure, Leg
from ..wire import sse
from ..wire.chat import CHAT
from ..wire.codecs import TooLarge, Undecodable, decoder_for
from ..wire.failures import Cause
from ..wire.gemini import GEMINI
from ..wire.messages import MESSAGES
from ..wire.meter import MAX_REPLY_BYTES
from ..wire.protocol import Conversational, Prompt
from ..wire.values import as_dict, dicts, parse
from .answers import Answer
from .tiers import ProviderTier

_OWN_PROTOCOLS: dict[str, Conversational] = {"anthropic": MESSAGES, "gemini": GEMINI}


class ProviderLeg(Leg[Answer]):
    _http: DirectLeg | None = None

    def __init__(self, io: Io, tier: ProviderTier, prompt: Prompt, *, stream: bool) -> None:
        self._io, self._tier, self._prompt, self._stream = io, tier, prompt, stream
        # A user may rename a tier, or mark it local, after making it.
        target = replace(tier.target, label=tier.name)
        if tier.is_local != target.local:
            target = replace(target, provider=replace(target.provider, local=tier.is_local))
        self._target = target
        self._protocol = _OWN_PROTOCOLS.get(target.provider.name, CHAT)
        self.name, self.local = target.name, target.local
        self.health_keys = health_keys(target, target.key)

    async def quote(self) -> Quote:
        target, protocol = self._target, self._protocol
        if target.key is None and target.provider.is_stock and not target.provider.local:
            variable = BUILT_IN[target.provider.name].key_variable
            raise Failure(Cause.UNFIT, f"no API key; pass api_key or set {variable}")
        if self._http is None:
            cap_field = target.cap_field
            path, body = protocol.compose(self._prompt, target.model, stream=self._stream, cap_field=cap_field)
            if protocol is CHAT:
                self._http = chat_leg(self._io, target, body)
            else:
                body.get("generationConfig", {}).update(self._tier.generation_config)
                self._http = DirectLeg(self._io, target, own_request(target, protocol, path, body))
        return await self._http.quote()

    async def open(self, ticket: Ticket, *, last: bool) -> Answer:
        assert self._http is not None
        answer = _Text(self._protocol, await self._http.open(ticket, last=last))
        try:
            await answer.wait_for_text()
        except BaseException:
            await answer.close()
            raise
        return answer


class _Text(Answer):
    def __init__(self, protocol: Conversational, reply: Reply) -> None:
        self._protocol, self._reply = protocol, reply
        self._pieces: deque[str] = deque()
        self._meter = reply.rest.meter if isinstance(reply.rest, MeteredBody) else None
        self._framer = sse.Framer() if self._meter is not None and self._meter.is_events else None
        self._decoder = decoder_for(reply.headers.get("content-encoding"))
        self._understood = self._finished = False

    async def next_piece(self) -> str | None:
        await self.wait_for_text()
        return self._pieces.popleft() if self._pieces else None

    async def wait_for_text(self) -> None:
        reply = self._reply
        try:
            while not self._pieces and not self._finished:
                if self._framer is None:
                    self._finished = True
                    body = self._decoded(await reply.whole(MAX_REPLY_BYTES))
                    for payload in list(sse.payloads(body)) or [body]:
                        self._take(payload)
                else:
                    chunk = await reply.read()
                    self._finished = not chunk
                    for payload in sse.payloads(
                        self._framer.feed(self._decoded(chunk)) if chunk else self._framer.rest()
                    ):
                        self._take(payload)
        except (Broken, Undecodable, TooLarge) as error:
            raise Failure(Cause.DOWN, str(error)) from None
        if self._finished and not self._pieces:
            self._check_ending()

    async def close(self) -> None:
        if self._reply.rest is not None:
            await self._reply.rest.close()

    def _decoded(self, data: bytes) -> bytes:
        return data if self._decoder is None else b"".join(self._decoder.feed(data))

    def _take(self, payload: bytes) -> None:
        parsed = parse(payload)
        for event in dicts(parsed) or [as_dict(parsed)]:
            if said := self._protocol.said(event):
                self._understood = True
                self.stop_reason = said.stop_reason or self.stop_reason
                if said.text:
                    self._pieces.append(said.text)

    def _check_ending(self) -> None:
        if not self._understood:
            raise Failure(Cause.DOWN, "its reply holds no answer")
        if (meter := self._meter) is not None:
            if meter.error is not None:
                raise Failure(meter.error.cause, "an error in mid-stream")
            if not (self.stop_reason or meter.ended or meter.reading.final):
                raise Failure(Cause.DOWN, "the stream ended early")
