"""The one walk over tiers. The proxy, the guarded SDK clients and the library's own calls all take it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from ..core.admission import Quote, Spent
from ..core.errors import (
    AllTiersFailed,
    BreakerTripped,
    BudgetBusy,
    BudgetExceeded,
    LLMCircuitBreakerError,
)
from ..core.steps import Trail
from ..core.trips import Caller, Trip
from ..wire.failures import Cause
from .call import Call, Ticket
from .engine import Engine, Queued
from .health import HealthKey
from .io import Io, Reply
from .notices import spent_message, spent_reason, trip_message

LONGEST_WAIT = 240  # seconds; Claude Code sends a request again after five minutes
_POLL_FIRST, _POLL_REST = 0.05, 1.0  # other processes can't wake us
_PROBE_SECONDS = 60

_Answer = TypeVar("_Answer")


class Failure(Exception):
    """A tier didn't answer.

    `summary` goes into headers, the ledger and notifications, so it is in our own words. `detail` may
    quote the provider, and goes only back to the caller.
    """

    def __init__(self, cause: Cause, summary: str = "", detail: str = "") -> None:
        self.cause = cause
        self.summary = f"{cause}: {summary}" if summary else str(cause)
        super().__init__(f"{self.summary}: {detail}" if detail else self.summary)
        self.reply: Reply | None = None  # the provider's own
        self.retry_after: float | None = None
        self.whole_provider = False  # not just this model or key
        self.final = False  # no other tier is tried
        self.overflow = (0, 0)  # with TOO_LONG: the prompt's tokens and the most that fit


class Again(Exception):
    """The leg has learned something that changes its quote."""


class Leg(ABC, Generic[_Answer]):
    """One tier's way to answer one call."""

    name: str
    local: bool
    relayed = False  # it sends the caller's own request, so its errors are the caller's to see
    health_keys: tuple[HealthKey, ...] = ()  # the widest first; a leg without any never rests

    @abstractmethod
    async def quote(self) -> Quote:
        """Raises Failure if the tier can't take the request."""

    @abstractmethod
    async def open(self, ticket: Ticket, *, last: bool) -> _Answer:
        """Return once the answer has begun, or raise Failure. The answer then ends the ticket."""


class Walk:
    def __init__(self, io: Io, caller: Caller, trail: Trail | None) -> None:
        self._io, self._engine = io, io.engine
        self.call = Call(caller, trail, self._engine.now(), io.wake)
        self.attempts: list[str] = []
        self.failures: list[tuple[Leg[Any], Failure]] = []
        self.trip: Trip | None = None
        self.on_fallback = False
        self._reasons: list[str] = []
        self._legs: Sequence[Leg[Any]] = ()
        self._too_dear: dict[Leg[Any], Spent] = {}

    async def answer(self, legs: Sequence[Leg[_Answer]]) -> _Answer | None:
        """The first answer that begins; None if there is none, and then `refusal` says why."""
        self._legs = legs
        pending, resting, past_rest = deque(legs), deque[Leg[_Answer]](), set[Leg[_Answer]]()
        try:
            # Resting tiers come last, so the last usable one never rests.
            while pending or resting:
                leg = pending.popleft() if pending else resting.popleft()
                if self.trip is not None and not leg.local:
                    continue
                self.on_fallback = leg is not legs[0]
                self.call.reason = "; ".join(self._reasons) if self.on_fallback else None
                last = not (pending or resting)
                try:
                    answer = await self._attempt(leg, may_rest=not last and leg not in past_rest, last=last)
                except Again:
                    pending.appendleft(leg)
                    past_rest.add(leg)  # this call may be its probe
                except _Resting as rest:
                    self._note(leg, "skipped", f"resting, as it was {rest}")
                    resting.append(leg)
                    past_rest.add(leg)
                except Failure as failure:
                    self.failures.append((leg, failure))
                    self._note(leg, "skipped" if failure.cause is Cause.UNFIT else "failed", failure.summary, failure)
                    if failure.final:
                        return None
                else:
                    if answer is not None:
                        await self._note_answer(legs[0], leg)
                        return answer
                    if self.trip is not None and self._engine.rules.limits.on_trip != "local":
                        return None
            return None
        except BaseException:
            await self._io.run(self._engine.give_up, self.call)
            raise

    @property
    def spent(self) -> Spent | None:
        """Set if the budget is why there is no answer. After a paid tier's failure, that failure is the cause."""
        unfit = [leg for leg, failure in self.failures if failure.cause is Cause.UNFIT]
        first_paid = (leg for leg in self._legs if leg in self._too_dear or not (leg.local or leg in unfit))
        return next((self._too_dear.get(leg) for leg in first_paid), None)

    def overflow(self) -> tuple[Leg[Any], Failure] | None:
        """The local tier with the most room, if the prompt must be shortened before any tier can answer.

        An agent shortens its history for good, so a passing outage is never the reason.
        """
        short = [
            (leg, why) for leg, why in self.failures if why.cause is Cause.TOO_LONG and leg.local and not why.final
        ]
        asked_for = any(leg is self._legs[0] for leg, _ in short)
        lasting = self.spent is not None and not any(why.cause.is_outage for _, why in self.failures)
        if self.trip is not None or not (asked_for or lasting):
            return None
        return max(short, key=lambda found: found[1].overflow[1], default=None)

    def refusal(self) -> LLMCircuitBreakerError:
        failed = "; ".join(f"{leg.name}: {failure}" for leg, failure in self.failures)
        if self.trip is not None:
            return BreakerTripped(f"{trip_message(self.trip)} {failed}".strip())
        if (spent := self.spent) is not None:
            others = f"No other tier answered ({failed})." if failed else "No local tier is set up."
            return BudgetExceeded(f"{spent_message(spent)} {others}")
        return AllTiersFailed(f"llm-cb: no tier answered: {'; '.join(self.attempts)}", self.attempts)

    async def _attempt(self, leg: Leg[_Answer], *, may_rest: bool, last: bool) -> _Answer | None:
        engine, health = self._engine, self._engine.health
        if may_rest and (rest := health.resting(leg.health_keys, engine.now())):
            raise _Resting(rest.cause)
        sent_at, ticket = engine.now(), None
        try:
            ticket = await self._admit(leg, await leg.quote())
            if ticket is None:
                return None
            sent_at = ticket.hold.at
            # It may have failed for another call while this one waited.
            if may_rest and (rest := health.resting(leg.health_keys, sent_at, _PROBE_SECONDS)):
                raise _Resting(rest.cause)
            if ticket.observation is not None:
                self._io.while_waiting(ticket.observation.finish)
            answer = await leg.open(ticket, last=last)
        except (Failure, Again, _Resting) as error:
            if isinstance(error, Failure):
                note_failure(engine, leg, error, sent_at)
            if ticket is not None:
                await self._io.run(engine.abandon, ticket)
            raise
        health.answered(leg.health_keys, sent_at)
        return answer

    async def _admit(self, leg: Leg[_Answer], quote: Quote) -> Ticket | None:
        while isinstance(verdict := await self._io.run(self._engine.admit, self.call, quote), Queued):
            if self._engine.now() - self.call.arrived > LONGEST_WAIT:
                raise BudgetBusy(
                    "llm-cb: other calls in flight have held the room under the limits for over 4 minutes. "
                    "Nothing was sent; try again."
                )
            await self._io.pause(_POLL_FIRST if verdict.first else _POLL_REST)
        if isinstance(verdict, Ticket):
            return verdict
        if isinstance(verdict, Trip):
            self.trip = verdict
            self._note(leg, "skipped", f"tripped: {verdict.reason}")
        else:
            self._too_dear[leg] = verdict
            self._note(leg, "skipped", spent_reason(verdict))
        return None

    def _note(self, leg: Leg[_Answer], outcome: str, summary: str, detail: object = None) -> None:
        self._reasons.append(f"{leg.name}: {summary}")
        self.attempts.append(f"{leg.name} ({outcome}: {detail or summary})")

    async def _note_answer(self, wanted: Leg[_Answer], leg: Leg[_Answer]) -> None:
        self.attempts.append(leg.name)
        used, ticket = leg.name if leg.name != wanted.name else None, self.call.ticket
        if ticket is not None and self._engine.tier_is_news(wanted.name, used, ticket):
            await self._io.run(self._engine.announce_tier, wanted.name, used, ticket)


class _Resting(Exception):
    pass


def note_failure(engine: Engine, leg: Leg[_Answer], failure: Failure, sent_at: float) -> None:
    if not failure.cause.is_outage:
        if failure.reply is not None:  # it is up, whatever it thought of this request
            engine.health.answered(leg.health_keys, sent_at)
    elif leg.health_keys:
        key = leg.health_keys[0 if failure.whole_provider else -1]
        engine.health.failed(key, leg.name, failure.cause, failure.retry_after, sent_at, engine.now())
