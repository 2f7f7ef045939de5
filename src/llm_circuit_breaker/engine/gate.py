"""The start of a call: the rules of `core` applied to the shared book, and a hold for a call that passes."""

import itertools
from functools import partial

from msgspec import Struct

from ..core.admission import Admit, Quote, Rules, Spent, Wait
from ..core.events import Hold, Released
from ..core.loops import Observation
from ..core.trips import Trip, binding_trip
from ..store.journal import Journal
from .alerts import Alerts
from .call import Call, Ticket
from .notices import budget_notice
from .waiting import WaitingRoom


class Queued(Struct, frozen=True):
    first: bool


class Gate:
    def __init__(self, journal: Journal, rules: Rules, waiting: WaitingRoom, alerts: Alerts) -> None:
        self._journal, self.rules, self._waiting, self._alerts = journal, rules, waiting, alerts
        self._serial = itertools.count(1)

    def admit(self, call: Call, quote: Quote) -> Ticket | Queued | Spent | Trip:
        verdict = self._hold_or_refuse(call, quote)
        call.screened = True
        if isinstance(verdict, Wait):
            return self._queue(call, verdict.queue)
        self._waiting.leave(call)
        if isinstance(verdict, Trip):
            self._alerts.trip(verdict)
        elif isinstance(verdict, Spent):
            self._alerts.announce(budget_notice(verdict.budget, self._journal.now(), refused=True))
        return verdict

    def _hold_or_refuse(self, call: Call, quote: Quote) -> Ticket | Wait | Spent | Trip:
        """Judge on our copy of the book, and again if the store shows that others got in first."""
        journal, current = self._journal, False
        while True:
            now = journal.now()
            verdict = self._judge(call, quote, now)
            if not isinstance(verdict, Admit):
                if current or not journal.sync():
                    return verdict
            else:
                hold = self._new_hold(call, quote, verdict, now)
                if journal.commit_if(hold, partial(self._still_admits, call, quote, hold)):
                    cap = verdict.cap if verdict.cap < quote.cap else None
                    call.ticket = Ticket(hold, quote, call.caller, call.observation, call.reason, cap)
                    return call.ticket
                journal.commit([Released(hold.id)])
            current = True

    def _still_admits(self, call: Call, quote: Quote, hold: Hold) -> bool:
        verdict = self._judge(call, quote, hold.at)
        return isinstance(verdict, Admit) and verdict.amount >= hold.amount

    def _judge(self, call: Call, quote: Quote, now: float) -> Admit | Wait | Spent | Trip:
        book, rules = self._journal.book, self.rules
        trip = binding_trip(book.state.trips, rules.in_force, call.caller) or rules.speeding(book, now)
        if trip is None and not call.screened and call.trail is not None:
            call.observation = Observation(book.state.memory, rules.limits, call.caller, call.trail, now)
            trip = call.observation.trip
        if trip is not None and not (quote.local and rules.limits.on_trip == "local"):
            return trip
        if quote.local:
            return Admit(0, 0, quote.cap)
        verdict = rules.decide(book, quote, call.caller.run, now)
        if isinstance(verdict, Admit) and (self._waiting or book.state.queues):
            queues = (*rules.queues(call.caller.run), quote.shape)
            if queue := self._waiting.blocked_in(call, queues, book.state.queues.values(), now):
                return Wait(queue)
        return verdict

    def _new_hold(self, call: Call, quote: Quote, admit: Admit, now: float) -> Hold:
        owner = self._journal.owner
        return Hold(
            f"{owner}-{next(self._serial)}",
            owner,
            now,
            admit.amount,
            admit.likely,
            call.caller.run,
            quote.tier,
            quote.model,
            quote.shape,
            quote.input_cost,
            quote.output_rate,
            admit.cap,
        )

    def _queue(self, call: Call, queue: str) -> Queued:
        journal, first = self._journal, self._waiting.enter(call, queue)
        if first and (event := self._waiting.notice(call, journal.book.state.queues.get(journal.owner), journal.now())):
            journal.commit([event])
        return Queued(first)
