"""A library call to a user's own function."""

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ..core.admission import Quote
from ..core.money import Nanos, to_nanos
from ..core.names import clean_name
from ..core.usage import tokens_in
from ..engine.call import Bill, Call, Ticket
from ..engine.io import AsyncIo
from ..engine.price_list import PER_MILLION
from ..engine.walk import Failure, Leg
from ..wire.failures import Cause
from ..wire.protocol import Prompt
from ..wire.values import as_amount
from .answers import Answer
from .httpx_io import HttpxIo
from .tiers import Tier

_ONE_TOKEN = "word "  # to ask `estimate` about the longest answer
_END = object()
_this_thread = threading.local()


class FunctionLeg(Leg[Answer]):
    def __init__(self, io: HttpxIo, call: Call, tier: Tier, prompt: Prompt, *, stream: bool) -> None:
        self.io, self._call, self._tier, self._stream = io, call, tier, stream
        self.name, self.local = clean_name(tier.name), tier.is_local
        turns = prompt.messages
        user = turns[0][1] if len(turns) == 1 else "\n\n".join(f"{role}: {text}" for role, text in turns)
        self._arguments = (prompt.system, user, prompt.max_tokens)

    async def quote(self) -> Quote:
        cap = self._arguments[2]
        if self.local:
            return Quote(self.name, "", local=True, cap=cap)
        if self._tier.estimate is None:
            rate = self.io.engine.config.pricing_matrix.default_output_cost_per_m * PER_MILLION
            guess = self._at_default_prices("")
            return Quote(
                self.name, "", False, guess, guess, rate, cap, can_lower=False, unbounded=not self._is_nested()
            )
        prompt, worst = self._estimate(""), self._estimate(_ONE_TOKEN * cap)
        if prompt is None or worst is None:
            raise Failure(Cause.UNFIT, "its `estimate` failed, or gave no amount in dollars")
        return Quote(self.name, "", False, prompt, prompt, max(worst - prompt, 0) / cap, cap, can_lower=False)

    async def open(self, ticket: Ticket, *, last: bool) -> Answer:
        ticket.sent = True
        if ticket.quote.unbounded and not isinstance(self.io, AsyncIo):
            _this_thread.ticket = ticket
        if self._stream and self._tier.stream_call is not None:
            answer = _Streamed(self, ticket)
            await answer.start(self._tier.stream_call, self._arguments)
            return answer
        if not isinstance(self.io, AsyncIo):
            return await self._call_and_settle(ticket)
        # A thread can't be cancelled, so the call keeps its hold and books its real cost when it ends.
        task = asyncio.ensure_future(self._call_and_settle(ticket))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._call.ticket = None
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            task.add_done_callback(lambda _: self.io.engine.abandon_soon(ticket))
            raise

    def _is_nested(self) -> bool:
        """A call from inside a tier's function, or beside its open stream, would wait for its own thread."""
        outer: Ticket | None = getattr(_this_thread, "ticket", None)
        return outer is not None and not outer.ended and not isinstance(self.io, AsyncIo)

    def bill_for(self, text: str, *, whole: bool) -> Bill:
        """For a call that didn't say what it cost."""
        cost = 0 if self.local else self._estimate(text)
        return Bill(self._at_default_prices(text) if cost is None else cost, None, None, not self.local, True, whole)

    async def _call_and_settle(self, ticket: Ticket) -> Answer:
        try:
            text, cost = await self.io.call_user(self._tier.call, *self._arguments)
        except Exception as error:
            ticket.sent = False
            raise failure_of(error) from error
        amount = _dollars(cost)
        bill = self.bill_for(str(text), whole=True) if amount is None else Bill(amount, began=True, whole=True)
        await self.io.settle(ticket, bill)
        return _Whole(text)

    def _estimate(self, output: str) -> Nanos | None:
        system, user, _ = self._arguments
        try:
            return _dollars(self._tier.estimate(system + user, output)) if self._tier.estimate else None
        except Exception:
            return None

    def _at_default_prices(self, output: str) -> Nanos:
        matrix, (system, user, _) = self.io.engine.config.pricing_matrix, self._arguments
        prompt, written = (tokens_in(len(text.encode(errors="replace"))) for text in (system + user, output))
        per_million = (prompt + 1) * matrix.default_input_cost_per_m + written * matrix.default_output_cost_per_m
        return math.ceil(per_million * PER_MILLION)


def failure_of(error: Exception) -> Failure:
    return Failure(Cause.RAISED, type(error).__name__, str(error))


def _dollars(value: Any) -> Nanos | None:
    try:
        amount = as_amount(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
    return None if amount is None else to_nanos(amount)


class _Whole(Answer):
    def __init__(self, text: str) -> None:
        self._text: str | None = text

    async def next_piece(self) -> str | None:
        text, self._text = self._text, None
        return text

    async def close(self) -> None:
        pass


class _Streamed(Answer):
    _source: Iterator[str] | AsyncIterator[str]

    def __init__(self, leg: FunctionLeg, ticket: Ticket) -> None:
        self._leg, self._io, self._ticket = leg, leg.io, ticket
        self._pieces: list[str] = []
        self._first: str | None = None

    async def start(self, stream_call: Any, arguments: tuple[str, str, int]) -> None:
        try:
            source = await self._io.call_user(stream_call, *arguments)
            self._source = source if isinstance(source, AsyncIterator) else iter(source)
            self._first = await self._pull()
        except Exception as error:
            self._ticket.sent = False
            raise failure_of(error) from error

    async def next_piece(self) -> str | None:
        first, self._first = self._first, None
        try:
            return first if first is not None or self._ticket.ended else await self._pull()
        except Exception as error:
            raise failure_of(error) from error

    async def close(self) -> None:
        await self._settle(whole=False)
        if hasattr(self._source, "aclose"):
            await self._source.aclose()
        elif hasattr(self._source, "close") and not getattr(self._source, "gi_running", False):
            await self._io.call_user(self._source.close)

    async def _pull(self) -> str | None:
        if not isinstance(self._source, AsyncIterator):
            piece = await self._io.call_user(next, self._source, _END)
        elif isinstance(self._io, AsyncIo):
            piece = await anext(self._source, _END)
        else:
            raise TypeError("an async `stream_call` needs acomplete_stream")
        if piece is _END:
            await self._settle(whole=True)
            return None
        self._pieces.append(str(piece))
        return self._pieces[-1]

    async def _settle(self, *, whole: bool) -> None:
        if not self._ticket.ended:
            bill = self._leg.bill_for("".join(self._pieces), whole=whole)
            await self._io.settle(self._ticket, bill)
