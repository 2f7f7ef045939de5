"""A provider's reply on its way to the caller, settled before its last bytes are handed on."""

from collections.abc import Callable

from ...core.names import clean_name, digest
from ...core.usage import Usage, unreported_output
from ...wire.codecs import TooLarge, Undecodable
from ...wire.failures import Cause
from ...wire.meter import Meter
from ...wire.protocol import Facts, Reading
from ..call import Bill, Ticket
from ..engine import Engine
from ..io import Body, Broken, Io
from ..providers import Target


class MeteredBody:
    def __init__(
        self,
        io: Io,
        ticket: Ticket,
        target: Target,
        facts: Facts,
        source: Body,
        meter: Meter,
        on_outage: Callable[[Cause], None],
    ) -> None:
        self.done = False
        self.meter = meter
        self._io, self._ticket, self._target, self._facts = io, ticket, target, facts
        self._source, self._on_outage = source, on_outage

    async def read(self) -> bytes:
        meter = self.meter
        while not self.done:
            try:
                chunk = await self._source.read()
                passed = meter.feed(chunk) if chunk else b""
            except (Broken, Undecodable, TooLarge) as error:
                if not meter.ended:
                    self._on_outage(Cause.DOWN)
                await self.close()
                raise Broken(str(error)) from None
            if not chunk or self._source.done:
                self.done = True
                passed += meter.finish()
                if meter.opened and meter.error is not None and meter.error.cause.is_outage:
                    self._on_outage(meter.error.cause)
                await self._settle(finished=True)
                await self._source.close()
            elif meter.ended:
                await self._settle(finished=True)
            if passed:
                return passed
        return b""

    async def close(self) -> None:
        self.done = True
        try:
            if not self._ticket.ended:
                self.meter.finish()
                await self._settle(finished=False)
        finally:
            await self._source.close()

    def __del__(self) -> None:
        if not self._ticket.ended:
            self._io.engine.abandon_soon(self._ticket)

    async def _settle(self, *, finished: bool) -> None:
        engine, ticket, meter = self._io.engine, self._ticket, self.meter
        if ticket.ended:
            return
        if meter.reading.running and self._facts.background:
            await self._io.run(engine.leave_running, ticket, digest(meter.reading.reply_id))
        elif meter.error is not None and not meter.opened and not meter.reading.final:
            ticket.sent = False  # a refusal, though its status was 200
            await self._io.run(engine.abandon, ticket)
        else:
            await self._io.settle(ticket, self._bill(engine, finished=finished))

    def _bill(self, engine: Engine, *, finished: bool) -> Bill:
        facts, reading = self._facts, self.meter.reading
        if self._is_reported_whole():
            bill = exact_bill(engine, self._ticket, self._target, reading)
            if not bill.cost and facts.audio_seconds + facts.characters:
                bill = self._estimate(engine, finished=finished)  # reported in units that it isn't priced in
        else:
            bill = self._estimate(engine, finished=finished)
        bill.began, bill.whole = True, finished and self.meter.error is None
        if facts.leaves_history and not bill.estimated:
            # A conversation or a cache keeps its key, while an earlier reply can be continued again and again.
            same_key = () if facts.continues is None or not facts.keeps_key else (facts.continues,)
            bill.kept_as, bill.action = (digest(reading.reply_id), *same_key), reading.action
        return bill

    def _is_reported_whole(self) -> bool:
        """Zeros throughout are no report. A count may be left out only if the reply really is empty."""
        reading = self.meter.reading
        if not reading.final or reading.parts.count(_NOTHING) == len(reading.parts):
            return False
        if not reading.partial or reading.cost_usd is not None:
            return True
        usage = _total(reading.parts)
        return usage.input_tokens > 0 and (usage.output_tokens > 0 or self.meter.looks_empty())

    def _estimate(self, engine: Engine, *, finished: bool) -> Bill:
        hold, facts, reading = self._ticket.hold, self._facts, self.meter.reading
        reported = _total(reading.parts)
        seen = max(self.meter.output_seen(), reported.output_tokens) if facts.can_cap else hold.output_cap
        cap = self._ticket.cap or hold.output_cap
        output = unreported_output(cap, engine.now() - hold.at, seen, finished=finished and self.meter.came_whole)
        if reported.input_tokens and facts.can_cap:
            reading.parts[-1].output_tokens += max(output - reported.output_tokens, 0)
            bill = exact_bill(engine, self._ticket, self._target, reading)
        else:
            bill = Bill(hold.cost_with(output), usage=Usage(facts.input_tokens, output_tokens=output))
        bill.estimated = bool(hold.output_rate or not facts.characters)  # speech by the character is exact
        return bill


_NOTHING = Usage()


def exact_bill(engine: Engine, ticket: Ticket, target: Target, reading: Reading) -> Bill:
    reading.model = clean_name(reading.model)
    return Bill(engine.pricer.cost(target, reading, ticket.hold.at), reading.model, _total(reading.parts))


def _total(parts: list[Usage]) -> Usage:
    if len(parts) == 1:
        return parts[0]
    return Usage(
        sum(part.input_tokens for part in parts),
        sum(part.cache_read_tokens for part in parts),
        sum(part.cache_write_tokens for part in parts),
        sum(part.output_tokens for part in parts),
    )
