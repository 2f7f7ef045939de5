"""A tier reached through Chat, with the request and the reply translated."""

from collections.abc import Callable

from multidict import CIMultiDict

from ...core.admission import Quote
from ...wire.chat import CHAT
from ...wire.codecs import TooLarge, Undecodable
from ...wire.failures import Cause
from ...wire.sizes import likely_tokens
from ...wire.translate import Origin, Translation, Untranslatable, translation_for
from ...wire.translate.assembler import Answer, BadReply
from ...wire.translate.dialects import in_dialect
from ...wire.translate.reply import ChatReply
from ...wire.values import Json
from ..call import Ticket
from ..io import Broken, Io, Reply
from ..providers import Target
from ..walk import Failure, Leg, note_failure
from . import kept
from .direct import DirectLeg, health_keys
from .fallback import FallbackLeg, note_left_out
from .local import LocalLeg
from .request import Request, own_request


def chat_leg(io: Io, target: Target, body: Json) -> DirectLeg:
    """The leg for a Chat request of our own making."""
    request = own_request(target, CHAT, "/v1/chat/completions", {"model": target.model, **body})
    return (LocalLeg if target.local or target.provider.name == "ollama" else FallbackLeg)(io, target, request)


class HubLeg(Leg[Reply]):
    _translation: Translation
    _chat: DirectLeg | None = None

    def __init__(self, io: Io, target: Target, request: Request, origin: Origin, *, wanted: bool = False) -> None:
        """`wanted` is the tier that the caller asked for, whose refusal of a request stands."""
        self._io, self._target, self._request, self._origin, self._wanted = io, target, request, origin, wanted
        self.name, self.local = target.name, target.local
        self.health_keys = health_keys(target, target.key)

    async def quote(self) -> Quote:
        if self._chat is None:
            target, provider = self._target, self._target.provider
            try:
                self._translation = translation_for(self._origin, self._request.plain, target.model)
                body = in_dialect(self._translation.request, provider.name, target.cap_field, local=target.local)
            except Untranslatable as error:
                raise Failure(Cause.UNFIT, str(error)) from None
            self._chat = chat_leg(self._io, target, body)
        quote = await self._chat.quote()
        self.local = quote.local
        return quote

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        """Returns with the first text that the caller will see, so that until then another tier can take over."""
        chat, translation = self._chat, self._translation
        assert chat is not None
        note_left_out(ticket, translation.left_out)
        try:
            reply = await chat.open(ticket, last=last)
        except Failure as failure:
            failure.final = self._wanted and failure.cause is Cause.REJECTED
            raise
        source = _Source(self._io, reply, chat)
        try:
            text = await source.next_text()
            if translation.request["stream"] and source.answer is None:
                rest = _Events(self, source, lambda why: note_failure(self._io.engine, self, why, ticket.hold.at))
                return Reply(200, CIMultiDict({"content-type": translation.stream_type}), translation.text(text), rest)
            while source.answer is None:
                await source.next_text()
        except BaseException:
            await source.close()
            raise
        content_type = translation.stream_type if translation.request["stream"] else "application/json"
        return Reply(200, CIMultiDict({"content-type": content_type}), self.worded(text, source.answer))

    def worded(self, text: str, answer: Answer | None) -> bytes:
        """More text, or with `answer` all that is left, in the caller's protocol."""
        translation = self._translation
        if answer is None:
            return translation.text(text)
        ending = translation.end(answer) if translation.request["stream"] else translation.whole(answer)
        if self._request.facts.leaves_history:
            kept.keep(translation)
        return ending

    def broken_off(self, failure: Failure) -> bytes:
        return self._translation.error(f"llm-cb: the answer of {self.name} broke off ({failure.summary}).")


class _Source:
    """The tier's reply, read as repaired text and then a whole answer."""

    def __init__(self, io: Io, reply: Reply, leg: DirectLeg) -> None:
        self.answer: Answer | None = None
        self._io, self._reply, self._leg = io, reply, leg
        self._reader = ChatReply(reply.headers.get("content-encoding"))

    async def next_text(self) -> str:
        """Empty only once there is an `answer`. Raises Failure."""
        text, patience = "", self._io.engine.config.routing.reply_timeout_s
        try:
            while not text and self.answer is None:
                async with self._io.deadline(patience):
                    chunk = await self._read()
                text = self._reader.feed(chunk)
                if not chunk or self._reader.closed:
                    self.answer = self._reader.answer(likely_tokens(self._leg.request.facts))
                    await self.close()
        except TimeoutError:
            raise Failure(Cause.DOWN, f"silent for {patience:g} s") from None
        except (BadReply, Broken, Undecodable, TooLarge) as error:
            if (said := self._reader.error) is not None:
                raise self._leg.failure(said, self._reply) from None
            raise Failure(Cause.DOWN, str(error) or "its reply is too large") from None
        return text

    async def close(self) -> None:
        if self._reply.rest is not None:
            await self._reply.rest.close()

    async def _read(self) -> bytes:
        try:
            return await self._reply.read()
        except Broken:
            if not self._reader.finished:
                raise
            return b""  # only its usage was still to come


class _Events:
    """A stream that has begun. Whatever goes wrong now, it ends in the caller's own error event."""

    def __init__(self, leg: HubLeg, source: _Source, on_failure: Callable[[Failure], None]) -> None:
        self.done = False
        self._leg, self._source, self._on_failure = leg, source, on_failure

    async def read(self) -> bytes:
        if self.done:
            return b""
        try:
            text = await self._source.next_text()
        except Failure as failure:
            self._on_failure(failure)
            await self.close()
            return self._leg.broken_off(failure)
        self.done = self._source.answer is not None
        return self._leg.worded(text, self._source.answer)

    async def close(self) -> None:
        self.done = True
        await self._source.close()
