"""Keeps one process's book in step with a store, and working when the store is not.

A change is a record of events appended to the store's log. Appending also returns the records that
others added first, so a process can check its decision against exactly the state that preceded it.
While the store is away, events apply to the book alone; on its return the book is merged in.
"""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from ..core.book import Book
from ..core.events import AnyEvent, Merged, State
from ..core.memory import Memory
from .problems import Problems
from .protocol import LostPlace, Store, StoreError

RECORDS_PER_SNAPSHOT = 4096

encode = msgspec.msgpack.Encoder().encode
decode_state = msgspec.msgpack.Decoder(State).decode
_decode_record = msgspec.msgpack.Decoder(list[AnyEvent]).decode


class Journal:
    """Not thread-safe: the engine holds a lock around it."""

    def __init__(
        self,
        store: Store,
        owner: str,
        clock: Callable[[], float],
        problems: Problems,
        known: State | None = None,
    ) -> None:
        self.store, self.owner, self._clock, self._problems = store, owner, clock, problems
        self.book = Book(known)
        self.book.drop_holds_of_others(owner)
        self.healthy = False
        self.found_empty = False
        self._in_flight_at_outage: list[str] = []
        self.reconnect()

    def now(self) -> float:
        """The store's time, so that machines whose clocks differ agree on windows and leases."""
        return self._clock() + self.store.clock_offset

    def sync(self) -> bool:
        """Take in what others did. Returns whether there was anything."""
        return self._exchange(None)

    def commit(self, events: Sequence[AnyEvent]) -> bool:
        """Append and apply `events`. Returns whether the first of them took effect."""
        self._exchange(encode(events))
        return self._apply_own(events)

    def commit_if(self, event: AnyEvent, still_right: Callable[[], bool]) -> bool:
        """Append and apply `event`. Returns False if others got in first and it is no longer right.

        The event stands either way, so the caller undoes it. Nobody retries an append or holds a
        lock across the network, and a slow machine is never starved by fast ones.
        """
        right = not self._exchange(encode([event])) or still_right()
        self._apply_own([event])
        return right

    def reconnect(self) -> None:
        """Load the store afresh and give it whatever only this process knows."""
        try:
            book = self._load()
            if self.book.state.records:
                record = encode([self._knowledge()])
                for missed in [*self.store.exchange(record), record]:
                    _apply(book, _decode_record(missed), self.now)
        except (StoreError, LostPlace, msgspec.DecodeError) as error:
            self._go_offline(error)
            return
        if self.found_empty and self.book.state.records:
            self._problems.report(
                "store lost",
                f"The store {self.store.description} was lost or damaged, and was restored from what "
                "this process knew.",
            )
        self.book, self.healthy, self._in_flight_at_outage = book, True, []
        self._problems.resolve("store", f"The store {self.store.description} is back.")

    def _load(self) -> Book:
        try:
            snapshot, records = self.store.load()
            book = Book(None if snapshot is None else decode_state(snapshot))
            for record in records:
                _apply(book, _decode_record(record), self.now)
        except msgspec.DecodeError:
            self.store.discard()
            self.store.load()
            book = Book()
        self.found_empty = book.state.records == 0
        return book

    def _knowledge(self) -> Merged:
        holds = {key: hold for key, hold in self.book.state.holds.items() if hold.owner == self.owner}
        leases = {self.owner: self.now()} if holds else {}
        state = replace(self.book.state, holds=holds, leases=leases, memory=Memory(), shares={}, queues={})
        # Others may have taken this process for dead, and booked estimates for what it had in flight.
        ended = [key for key in self._in_flight_at_outage if key not in holds and key not in state.provisional]
        return Merged(self.owner, state, ended)

    def _exchange(self, record: bytes | None) -> bool:
        reloaded = False
        while self.healthy:
            try:
                missed = self.store.exchange(record)
                for other in missed:
                    _apply(self.book, _decode_record(other), self.now)
                return reloaded or bool(missed)
            except (LostPlace, msgspec.DecodeError) as error:
                if reloaded:
                    self._go_offline(error)
                else:
                    reloaded = True
                    self.reconnect()
            except StoreError as error:
                self._go_offline(error)
        return reloaded

    def _apply_own(self, events: Sequence[AnyEvent]) -> bool:
        took_effect = _apply(self.book, events, self.now)
        if self.healthy and self.book.state.records % RECORDS_PER_SNAPSHOT == 0:
            try:
                self.store.compact(encode(self.book.state))
            except StoreError as error:
                self._go_offline(error)
        return took_effect

    def _go_offline(self, error: Exception) -> None:
        self.book.drop_holds_of_others(self.owner)
        if self.healthy:
            self._in_flight_at_outage = list(self.book.state.holds)
        self.healthy = False
        self._problems.report(
            "store",
            f"The store {self.store.description} is not available ({str(error) or 'it keeps changing'}). "
            "Calls go on under the totals and trips that this process last knew.",
        )


def _apply(book: Book, events: Sequence[AnyEvent], now: Callable[[], float]) -> bool:
    took_effect = [book.apply(event) for event in events]
    book.state.records += 1
    if book.state.records % RECORDS_PER_SNAPSHOT == 0:
        book.prune(now())
    return any(took_effect[:1])
