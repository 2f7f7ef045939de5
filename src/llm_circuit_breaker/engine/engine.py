"""Admission and settlement: the rules of `core`, applied to the shared book under one lock.

Every attempt holds its worst case before it is sent, and ends exactly once. The methods here may
block on the store; async callers reach them through `Io.run`.
"""

import itertools
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ..core import events as ev
from ..core.admission import Admit, Quote, Rules, Spent, Wait
from ..core.book import Book
from ..core.errors import ConfigError
from ..core.loops import Observation
from ..core.memory import Context, Memory
from ..core.money import to_usd
from ..core.trips import EVERYONE, Caller, Trip, binding_trip
from ..core.usage import unreported_output
from ..store.bookkeeper import spend_of
from ..store.ledger import Line
from ..store.problems import Problems, log
from ..store.protocol import Store
from . import upkeep
from .call import Bill, Call, Ticket
from .config import Config
from .health import Health
from .notices import Notice, budget_notice, tier_marker, tier_notice, trip_notice
from .pricing import Pricer
from .state import SharedState
from .waiting import WaitingRoom

LEASE_SECONDS = 30
BACKGROUND_SECONDS = 2 * 3600
_RENEW_SECONDS = 5
_GRACE_SECONDS = 10  # after a sleep or an outage, others get this long to show that they are alive


_T = TypeVar("_T")


class Queued(Struct, frozen=True):
    first: bool


class Engine:
    _stop_ticking: threading.Event | None

    def __init__(
        self,
        config: Config,
        ledger_path: Path,
        *,
        clock: Callable[[], float] = time.time,
        store: Store | None = None,
        ticks: bool = True,
    ) -> None:
        """With `ticks` off there is no background thread, and the caller calls `tick`."""
        self.problems = Problems()
        self.health = Health()
        # Called under the lock, so they must return at once.
        self.on_notice: list[Callable[[Notice], None]] = []
        self.on_line: list[Callable[[Line], None]] = []
        self._ticks = ticks
        self._begin_process()
        self.configure(config)
        self.state = SharedState(ledger_path, store or config.store_url, self._owner, clock, self.problems)
        self._journal = self.state.journal
        self.now = self._journal.now
        self._last_tick = self._steady_since = self.now() - _GRACE_SECONDS
        with self.lock:
            self._book_the_dead()
        upkeep.watch(self)

    def configure(self, config: Config) -> None:
        """Takes effect for calls that arrive from now on. The ledger and the store stay as they are."""
        self.config, self.rules = config, Rules(config.limits)
        self.pricer = Pricer(config.pricing_matrix, self.problems)

    @property
    def book(self) -> Book:
        return self._journal.book

    # A call's life

    def admit(self, call: Call, quote: Quote) -> Ticket | Queued | Spent | Trip:
        with self.lock:
            self.keep_ticking()
            self.state.bookkeeper.follow()
            verdict = self._hold_or_refuse(call, quote)
            call.screened = True
            if isinstance(verdict, Wait):
                return self._queue(call, verdict.queue)
            self._waiting.leave(call)
            if isinstance(verdict, Trip):
                self._trip(verdict)
            elif isinstance(verdict, Spent):
                self._announce(budget_notice(verdict.budget, self.now(), refused=True))
            return verdict

    def settle(self, ticket: Ticket, bill: Bill) -> None:
        with self.lock:
            if self._end(ticket):
                self._write(ticket, bill)

    def abandon(self, ticket: Ticket) -> None:
        """End an attempt whose usage will never be known. It is free only if it was never taken on."""
        with self.lock:
            self._abandon(ticket)

    def abandon_soon(self, ticket: Ticket) -> None:
        """For finalizers, which may run while this very thread holds the lock."""
        if not self.state.store.remote and self.lock.acquire(blocking=False):
            try:
                self._abandon(ticket)
            finally:
                self.lock.release()
        else:
            self._dropped.append(ticket)

    def give_up(self, call: Call) -> None:
        """The caller has gone, at whatever stage."""
        with self.lock:
            self._waiting.leave(call)
            if call.ticket is not None:
                self._abandon(call.ticket)

    def leave_running(self, ticket: Ticket, reply_id: int) -> None:
        """A background call keeps its hold until a later request brings its usage."""
        with self.lock:
            if self._end(ticket):
                self._journal.commit([replace(ticket.hold, reply_id=reply_id, likely=0)])

    def collect(self, reply_id: int) -> Ticket | None:
        """The ticket of a background call, for exactly one of the processes that see it finish."""
        with self.lock:
            self._journal.sync()
            hold = next((hold for hold in self.book.state.holds.values() if hold.reply_id == reply_id), None)
            return None if hold is None else self._adopt(hold)

    def pass_unmetered(self, caller: Caller) -> Trip | None:
        with self.lock:
            self._journal.sync()
            trip = binding_trip(self.book.state.trips, self.rules.in_force, caller)
            if trip is None:
                self._journal.commit([ev.Unmetered()])
            return trip

    def kept_tokens(self, key: int) -> int | None:
        """The size of a history that the provider keeps, if its last reply passed through us."""
        with self.lock:
            self._journal.sync()
            context = self.book.state.memory.contexts.get(key)
            return None if context is None else context.tokens

    def tier_is_news(self, wanted: str, used: str | None, ticket: Ticket) -> bool:
        return self.book.is_news(tier_marker(wanted, used, ticket.hold.at))

    def announce_tier(self, wanted: str, used: str | None, ticket: Ticket) -> None:
        with self.lock:
            notice = tier_notice(wanted, used, ticket.reason, self.now())
            self._announce((tier_marker(wanted, used, ticket.hold.at), notice))

    # What a user can do

    def stop(self) -> None:
        with self.lock:
            self._journal.sync()
            self._trip(Trip("stop", EVERYONE, self.now(), "it was stopped by hand"))

    def reset(self, trip_id: str | None = None) -> list[Trip]:
        """Lift one trip or all, and return those lifted. No budget is forgiven."""
        with self.lock:
            self._journal.sync()
            lifted = [trip for trip in self.book.state.trips.values() if trip_id in (None, trip.id)]
            if trip_id is not None and not lifted:
                raise ConfigError(f"No trip has the id {trip_id[:40]!r}. `llm-cb status` lists them.")
            self._journal.commit([ev.Reset(max([self.now(), *(trip.at for trip in lifted)]), trip_id)])
            return lifted

    def clear_spend(self) -> Path | None:
        """Start every total afresh. The ledger is set aside, not deleted; returns where."""
        with self.lock:
            self.state.bookkeeper.follow()
            self._journal.commit([ev.SpendCleared(self.now())])
            return self.state.bookkeeper.set_ledger_aside(self.rules.calendar.local(self.now()))

    def refresh(self) -> None:
        with self.lock:
            self._journal.sync()
            self.state.bookkeeper.follow()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    # Upkeep

    def keep_ticking(self) -> None:
        if self._ticks and self._stop_ticking is None:
            self._stop_ticking = upkeep.start_ticking(self)

    def tick(self) -> None:
        """Renew our lease, book the calls of dead processes, and mend the ledger and the store."""
        store_is_back = not self._journal.healthy and self.state.store.reachable()
        with self.lock:
            if self._ticks and self._stop_ticking is None:
                return  # closed meanwhile
            if store_is_back:
                self._journal.reconnect()
            now = self.now()
            if store_is_back or not self._journal.healthy or now - self._last_tick > _GRACE_SECONDS:
                self._steady_since = now
            self._last_tick = now
            while self._dropped:
                self._abandon(self._dropped.popleft())
            if self._open and now - self.book.state.leases.get(self._owner, 0) >= _RENEW_SECONDS:
                self._journal.commit([ev.Alive(self._owner, now)])
            self._journal.sync()
            self.state.bookkeeper.retry_unwritten()
            self.state.bookkeeper.follow()
            if now - self._steady_since >= _GRACE_SECONDS:
                self._book_the_dead()
            self.state.save_last_known()
            self._waiting.wake()

    def close(self) -> None:
        """Book what is still in flight, and let go of the store. The engine reopens it if used again."""
        with self.lock:
            if self._stop_ticking is not None:
                self._stop_ticking.set()
                self._stop_ticking = None
            for ticket in list(self._open.values()):
                self._abandon(ticket)
            self.state.bookkeeper.retry_unwritten()
            self.state.save_last_known()
            self.state.store.close()

    def before_fork(self) -> None:
        """A SQLite connection must not cross a fork."""
        self.lock.acquire()
        self.state.store.close()

    def after_fork(self, *, in_child: bool) -> None:
        self.lock.release()
        if in_child:
            for ticket in self._open.values():
                ticket.ended = True  # the parent's to settle
            self._begin_process()
            self._journal.owner = self._owner

    def _begin_process(self) -> None:
        self.lock = threading.Lock()
        self.worker = ThreadPoolExecutor(1, "llm-cb store")  # starts only if a remote store needs it
        self._owner = secrets.token_hex(6)
        self._serial = itertools.count(1)
        self._waiting = WaitingRoom(self._owner)
        self._open: dict[str, Ticket] = {}
        self._dropped: deque[Ticket] = deque()
        self._stop_ticking = None

    # Under the lock

    def _hold_or_refuse(self, call: Call, quote: Quote) -> Ticket | Wait | Spent | Trip:
        """Judge on our copy of the book, and again if the store shows that others got in first."""
        current = False
        while True:
            now = self.now()
            verdict = self._judge(call, quote, now)
            if not isinstance(verdict, Admit):
                if current or not self._journal.sync():
                    return verdict
            else:
                hold = self._new_hold(call, quote, verdict, now)
                if self._journal.commit_if(hold, partial(self._still_admits, call, quote, hold)):
                    cap = verdict.cap if verdict.cap < quote.cap else None
                    call.ticket = Ticket(hold, quote, call.caller, call.observation, call.reason, cap)
                    self._open[hold.id] = call.ticket
                    return call.ticket
                self._journal.commit([ev.Released(hold.id)])
            current = True

    def _still_admits(self, call: Call, quote: Quote, hold: ev.Hold) -> bool:
        verdict = self._judge(call, quote, hold.at)
        return isinstance(verdict, Admit) and verdict.amount >= hold.amount

    def _judge(self, call: Call, quote: Quote, now: float) -> Admit | Wait | Spent | Trip:
        book, rules = self.book, self.rules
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
            queues = rules.queues(call.caller.run)
            if queue := self._waiting.blocked_in(call, queues, book.state.queues.values(), now):
                return Wait(queue)
        return verdict

    def _new_hold(self, call: Call, quote: Quote, admit: Admit, now: float) -> ev.Hold:
        return ev.Hold(
            f"{self._owner}-{next(self._serial)}",
            self._owner,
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
        first = self._waiting.enter(call, queue)
        if first and (event := self._waiting.notice(call, self.book.state.queues.get(self._owner), self.now())):
            self._journal.commit([event])
        return Queued(first)

    def _end(self, ticket: Ticket) -> bool:
        if ticket.ended:
            return False
        ticket.ended = True
        self._open.pop(ticket.hold.id, None)
        self._waiting.wake()  # they run once the lock is free
        return True

    def _abandon(self, ticket: Ticket) -> None:
        if not self._end(ticket):
            return
        if ticket.sent and not ticket.quote.local:
            self._write(ticket, _estimate(ticket.hold, self.now() - ticket.hold.at))
        else:
            self._journal.commit([ev.Released(ticket.hold.id)])

    def _write(self, ticket: Ticket, bill: Bill) -> Line:
        now = self.now()
        ticket.bill = bill
        line = _line(ticket, bill, now)
        notes, observation = Memory(), ticket.observation
        if observation is not None and bill.began:
            notes = observation.notes(self.book.state.memory, bill.cost, now, whole=bill.whole)
        for key in bill.kept_as:
            tokens = (line.input_tokens or 0) + (line.output_tokens or 0)
            notes.contexts[key] = Context(now, 0, tokens, bill.action, observation.streak_key if observation else None)
        worth_keeping = notes.streaks or notes.counters or notes.contexts
        self.state.bookkeeper.write(line, [ev.Remembered(notes)] if worth_keeping else [])
        _tell(self.on_line, line)
        if bill.cost:
            if trip := self.rules.speeding(self.book, now):
                self._trip(trip)
            for budget in self.rules.budgets(self.book, ticket.caller.run, now):
                self._announce(budget_notice(budget, now))
        return line

    def _trip(self, trip: Trip) -> None:
        if trip.id in self.book.state.trips:
            return
        trip = replace(trip, at=max(trip.at, math.nextafter(self.book.last_reset(trip.id), math.inf)))
        if self._journal.commit([ev.Tripped(trip)]):
            self._notify(trip_notice(trip))
            self._waiting.wake()

    def _announce(self, news: tuple[ev.Noticed, Notice] | None) -> None:
        """Of all the processes that see an event, only the first to record it tells the user."""
        if news is not None and self.book.is_news(news[0]) and self._journal.commit([news[0]]):
            self._notify(news[1])

    def _notify(self, notice: Notice) -> None:
        log.warning("%s", notice.message)
        _tell(self.on_notice, notice)

    def _adopt(self, hold: ev.Hold) -> Ticket | None:
        ours = replace(hold, owner=self._owner, reply_id=None)
        if not self._journal.commit([ev.Adopted(ours, hold.owner), ev.Alive(self._owner, self.now())]):
            return None
        self.state.bookkeeper.follow()  # its line may have been written after all
        if hold.id not in self.book.state.holds:
            return None
        quote = Quote(hold.tier, hold.model, local=not hold.amount)
        self._open[hold.id] = Ticket(ours, quote, Caller(run=hold.run), None, None, None, sent=True)
        return self._open[hold.id]

    def _book_the_dead(self) -> None:
        now = self.now()
        for hold in list(self.book.state.holds.values()):
            last_seen = self.book.state.leases.get(hold.owner, hold.at)
            if hold.reply_id is not None:
                overdue, ran_until = now - hold.at > BACKGROUND_SECONDS, now
            else:
                overdue = hold.owner != self._owner and now - last_seen > LEASE_SECONDS
                ran_until = last_seen + _RENEW_SECONDS
            if not overdue or (ticket := self._adopt(hold)) is None:
                continue
            if ticket.quote.local:
                self._abandon(ticket)
            elif self._end(ticket):
                line = self._write(ticket, _estimate(hold, ran_until - hold.at))
                # Should the owner turn out to be alive, its real line takes the estimate's place.
                self._journal.commit([ev.Provisional(self.state.bookkeeper.account, spend_of(line), counted=True)])


def _estimate(hold: ev.Hold, seconds: float) -> Bill:
    output = unreported_output(hold.output_cap, seconds)
    return Bill(min(hold.input_cost + math.ceil(output * hold.output_rate), hold.amount), estimated=True)


def _line(ticket: Ticket, bill: Bill, now: float) -> Line:
    hold, usage = ticket.hold, bill.usage
    line = Line(
        ts=now,
        tier=hold.tier,
        cost_usd=to_usd(bill.cost),
        model=bill.model or hold.model or None,
        run=hold.run,
        reason=ticket.reason,
        output_cap=ticket.cap,
        estimated=bill.estimated,
        id=hold.id,
    )
    if usage is not None:
        line.input_tokens, line.output_tokens = usage.input_tokens, usage.output_tokens
        line.cache_read_tokens, line.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
    return line


def _tell(listeners: list[Callable[[_T], None]], news: _T) -> None:
    for listener in listeners:
        try:
            listener(news)
        except Exception:
            log.exception("A listener failed.")
