"""The engine as its doors see it: every way to read or change the shared book, under one lock.

Every attempt holds its worst case before it is sent (`gate`), and ends exactly once (`settlement`,
or `leases` if its process dies). The methods here may block on the store; async callers reach them
through `Io.run`.
"""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..core.admission import Quote, Rules, Spent
from ..core.book import Book
from ..core.errors import ConfigError
from ..core.events import Reset, SpendCleared, Unmetered
from ..core.trips import EVERYONE, Caller, Trip, binding_trip
from ..store.lines import Line
from ..store.problems import Problems
from ..store.protocol import Store
from . import upkeep
from .alerts import Alerts, just_after
from .call import Bill, Call, Ticket
from .config import Config
from .gate import Gate
from .gate import Queued as Queued
from .health import Health
from .leases import Leases
from .notices import Notice, tier_marker, tier_notice
from .pricing import Pricer
from .settlement import Settlement
from .state import SharedState
from .waiting import WaitingRoom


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
        self._ticks, self.rules = ticks, Rules(config.limits)
        self.state = SharedState(ledger_path, store or config.store_url, _new_owner(), clock, self.problems)
        self._journal = self.state.journal
        self.now = self._journal.now
        self._begin_process()
        self.configure(config)
        with self._current():
            self._leases.tick()
        upkeep.watch(self)

    def configure(self, config: Config) -> None:
        """Takes effect for calls that arrive from now on. The ledger and the store stay as they are."""
        self.config, self.pricer = config, Pricer(config.pricing_matrix, self.problems)
        self.enforce(Rules(config.limits))

    def enforce(self, rules: Rules) -> None:
        self.rules = self._gate.rules = self._alerts.rules = rules

    @property
    def book(self) -> Book:
        return self._journal.book

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    # A call's life

    def admit(self, call: Call, quote: Quote) -> Ticket | Queued | Spent | Trip:
        with self.lock:
            self.keep_ticking()
            self.state.bookkeeper.follow()
            verdict = self._gate.admit(call, quote)
            if isinstance(verdict, Ticket):
                self._settlement.open[verdict.hold.id] = verdict
            return verdict

    def settle(self, ticket: Ticket, bill: Bill) -> None:
        with self.lock:
            self._settlement.write_line(ticket, bill)
            self._settlement.book_lines()

    def write_line(self, ticket: Ticket, bill: Bill) -> None:
        """The first half of `settle`. From here on the call counts, since whoever looks first books its line."""
        with self.lock:
            self._settlement.write_line(ticket, bill)

    def book_lines(self) -> None:
        with self.lock:
            self._settlement.book_lines()

    def abandon(self, ticket: Ticket) -> None:
        """End an attempt whose usage will never be known. It is free only if it was never taken on."""
        with self.lock:
            self._settlement.abandon(ticket)

    @contextmanager
    def one_commit(self) -> Iterator[None]:
        """For several calls of the methods above. Nothing may be sent on their strength until it ends."""
        with self.lock:
            self.state.bookkeeper.follow()  # a long read must not happen while others wait for the store
            if self._journal.healthy:
                self.state.store.begin_group()
        try:
            yield
        finally:
            with self.lock:
                self.state.store.end_group()
                self._journal.sync()

    def abandon_soon(self, ticket: Ticket) -> None:
        """For finalizers, which may run while this very thread holds the lock."""
        if not self.state.store.remote and self.lock.acquire(blocking=False):
            try:
                self._settlement.abandon(ticket)
            finally:
                self.lock.release()
        else:
            self._dropped.append(ticket)

    def give_up(self, call: Call) -> None:
        """The caller has gone, at whatever stage."""
        with self.lock:
            self._waiting.leave(call)
            if call.ticket is not None:
                self._settlement.abandon(call.ticket)

    def leave_running(self, ticket: Ticket, reply_id: int) -> None:
        """A background call keeps its hold until a later request brings its usage."""
        with self.lock:
            self._settlement.leave_running(ticket, reply_id)

    def collect(self, reply_id: int) -> Ticket | None:
        """The ticket of a background call, for exactly one of the processes that see it finish."""
        with self.lock:
            return self._settlement.collect(reply_id)

    def pass_unmetered(self, caller: Caller) -> Trip | None:
        with self._current():
            trip = binding_trip(self.book.state.trips, self.rules.in_force, caller)
            if trip is None:
                self._journal.commit([Unmetered()])
            return trip

    def kept_tokens(self, key: int) -> int | None:
        """The size of a history that the provider keeps, if its last reply passed through us."""
        with self._current():
            context = self.book.state.memory.contexts.get(key)
            return None if context is None else context.tokens

    def tier_is_news(self, wanted: str, used: str | None, ticket: Ticket) -> bool:
        return self.book.is_news(tier_marker(wanted, used, ticket.hold.at))

    def announce_tier(self, wanted: str, used: str | None, ticket: Ticket) -> None:
        with self.lock:
            notice = tier_notice(wanted, used, ticket.reason, self.now())
            self._alerts.announce((tier_marker(wanted, used, ticket.hold.at), notice))

    # What a user can do

    def stop(self) -> None:
        with self._current():
            self._alerts.trip(Trip("stop", EVERYONE, self.now(), "it was stopped by hand"))
            self._waiting.wake()

    def reset(self, trip_id: str | None = None) -> list[Trip]:
        """Lift one trip or all, and return those lifted. No budget is forgiven."""
        with self._current():
            self.state.bookkeeper.follow()
            lifted = [trip for trip in self.book.state.trips.values() if trip_id in (None, trip.id)]
            if trip_id is not None and not lifted:
                raise ConfigError(f"No trip has the id {trip_id[:40]!r}. `llm-cb status` lists them.")
            self._journal.commit([Reset(max([self.now(), *(trip.at for trip in lifted)]), trip_id)])
            return lifted

    def clear_spend(self) -> Path | None:
        """Start every total afresh. The ledger is set aside, and its new path returned. On OSError nothing changed."""
        with self._current():
            self.state.bookkeeper.follow()
            archive = self.state.bookkeeper.set_ledger_aside(self.rules.calendar.local(self.now()))
            self._journal.commit([SpendCleared(max(self.now(), just_after(self.book.state.cleared_at)))])
            return archive

    def refresh(self) -> None:
        with self.lock:
            self.state.review()
            self._tick_if_offline()

    # Upkeep

    def keep_ticking(self) -> None:
        if self._ticks and self._stop_ticking is None:
            self._stop_ticking = upkeep.start_ticking(self)

    def tick(self) -> None:
        """Mend the store and the ledger, renew our lease, and book the calls of dead processes."""
        store_is_back = not self._journal.healthy and self.state.store.reachable()  # slow, so not under the lock
        with self.lock:
            if self._ticks and self._stop_ticking is None:
                return  # closed meanwhile
            if store_is_back:
                self._journal.reconnect()
            self._settlement.book_lines()
            while self._dropped:
                self._settlement.abandon(self._dropped.popleft())
            self.state.review()
            self._leases.tick()
            self.state.save_last_known()
            self._waiting.wake()

    def close(self) -> None:
        """Book what is still in flight, and let go of the store. The engine reopens it if used again."""
        with self.lock:
            if self._stop_ticking is not None:
                self._stop_ticking.set()
                self._stop_ticking = None
            self._settlement.book_lines()
            for ticket in list(self._settlement.open.values()):
                self._settlement.abandon(ticket)
            if self._journal.owes and self.state.store.reachable():
                self._journal.reconnect()
                self.state.review()
            self._journal.owes = False  # one try is enough: exit closes again
            self.state.close()

    def before_fork(self) -> None:
        """A connection must not cross a fork."""
        self.lock.acquire()
        self.state.store.close()

    def after_fork(self, *, in_child: bool) -> None:
        self.lock.release()
        if in_child:
            # What is under way is the parent's to finish.
            for ticket in self._settlement.open.values():
                ticket.ended = True
            self.state.bookkeeper.unwritten.clear()
            self._journal.owner = _new_owner()
            self.book.drop_holds_of_others(self._journal.owner)
            self._begin_process()

    def _begin_process(self) -> None:
        self.lock = threading.Lock()
        self.worker = ThreadPoolExecutor(1, "llm-cb store")  # starts only if a remote store needs it
        self._waiting = WaitingRoom(self._journal.owner)
        self._alerts = Alerts(self.state, self.rules, self.on_notice)
        self._gate = Gate(self._journal, self.rules, self._waiting, self._alerts)
        self._settlement = Settlement(self.state, self._waiting, self._alerts, self.on_line)
        self._leases = Leases(self._journal, self._settlement)
        self._dropped: deque[Ticket] = deque()
        self._stop_ticking = None

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The lock, and a book that is up to date with the store."""
        with self.lock:
            self._journal.sync()
            yield
            self._tick_if_offline()

    def _tick_if_offline(self) -> None:
        """An engine that makes no calls has no thread, and would never see the store come back."""
        if not self._journal.healthy:
            self.keep_ticking()


def _new_owner() -> str:
    return secrets.token_hex(6)
