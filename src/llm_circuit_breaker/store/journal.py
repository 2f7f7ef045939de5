"""Keeps one process's book in step with a store, and working when the store is not.

A change is a record of events appended to the store's log. Appending also returns the records that
others added first, so a process can check its decision against exactly the state that preceded it.
While the store is away, events apply to the book alone; on its return the book is merged in.
"""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from ..core.book import Book
from ..core.errors import ConfigError
from ..core.events import AnyEvent, Merged, State
from ..core.memory import Memory
from .ledger import Ledger
from .problems import Problems
from .protocol import LostPlace, Store, StoreError

RECORDS_PER_SNAPSHOT = 4096

encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(State).decode
_decode_record = msgspec.msgpack.Decoder(list[AnyEvent]).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, TypeError)


class Journal:
    """Not thread-safe: the engine holds a lock around it."""

    def __init__(
        self, store: Store, ledger: Ledger, account: str, owner: str, clock: Callable[[], float], problems: Problems
    ) -> None:
        self.store, self.ledger, self.account, self.owner = store, ledger, account, owner
        self._clock, self._problems = clock, problems
        self.book = Book()
        self.healthy = False
        self.found_empty = False
        self.owes = False  # the book has changes that the store lacks
        self.interruptions = 0  # after one, the store may show holds and leases that are out of date
        self._stored_at_outage = 0

    def open(self, known: State | None = None, stored_records: int = 0) -> None:
        """Start from what an earlier process knew. Only here is a store that can never work an error."""
        self.book, self._stored_at_outage = Book(known), stored_records
        self.book.drop_holds_of_others(self.owner)
        self._connect()

    @property
    def stored_records(self) -> int:
        """How many records the store had when it was last heard from."""
        return self.book.state.records if self.healthy else self._stored_at_outage

    def now(self) -> float:
        """The store's time, so that machines whose clocks differ agree on windows and leases."""
        return self._clock() + self.store.clock_offset

    def sync(self) -> bool:
        """Take in what others did. Returns whether there was anything."""
        try:
            return self._exchange(None)
        except BaseException:
            self.store.close()  # Ctrl-C may have left the book behind the store's place in the log
            raise

    def commit(self, events: Sequence[AnyEvent]) -> bool:
        """Append and apply `events`. Returns whether the first of them took effect."""
        try:
            self._exchange(encode(events))
            return self._apply_own(events)
        except BaseException:
            self.store.close()
            raise

    def commit_if(self, event: AnyEvent, still_right: Callable[[], bool]) -> bool:
        """Append and apply `event`. Returns False if others got in first and it is no longer right.

        The event stands either way, so the caller undoes it. Nobody retries an append or holds a
        lock across the network, and a slow machine is never starved by fast ones.
        """
        try:
            right = not self._exchange(encode([event])) or still_right()
            self._apply_own([event])
        except BaseException:
            self.store.close()
            raise
        return right

    def reconnect(self) -> None:
        """Load the store afresh and give it whatever only this process knows."""
        self.interruptions += 1
        try:
            self._connect()
        except ConfigError as error:
            self._go_offline(error)

    def _connect(self) -> None:
        stored_before, merged = self.stored_records, None
        try:
            book, backlog = self._load()
            lost = book.state.records < stored_before
            record, merged = self._offer(book)
            for missed in self.store.exchange(record):
                _apply(book, _decode_record(missed))
            if record is not None:
                _apply(book, _decode_record(record))
            if backlog >= RECORDS_PER_SNAPSHOT:
                self.store.compact(encode(book.state))
        except (StoreError, LostPlace, *_UNREADABLE) as error:
            self._go_offline(error)
            if merged is not None:  # it could be read, if not written
                self.book = merged
                merged.drop_holds_of_others(self.owner)
            return
        self.book, self.healthy, self.owes = book, True, False
        self._problems.resolve("store", f"The store {self.store.description} is back.")
        if lost:
            self.interruptions += 1
            self._problems.report(
                "store lost",
                f"The store {self.store.description} was lost, damaged or rolled back, and was restored from "
                "what this process knew.",
            )

    def _load(self) -> tuple[Book, int]:
        """The store's book, and how many records it took beyond the snapshot."""
        snapshot, records = self.store.load()
        try:
            book = Book(None if snapshot is None else _decode_state(snapshot))
            for record in records:
                _apply(book, _decode_record(record))
        except _UNREADABLE:
            self.store.discard()
            self.store.load()
            book, records = Book(), []
        self.found_empty = book.state.records == 0
        return book, len(records)

    def _offer(self, stored: Book) -> tuple[bytes | None, Book]:
        """The record that tells the store what it lacks, if anything, and the book that would result."""
        if not self.book.state.records:
            return None, stored
        before, offer = encode(stored.state), Merged(self.owner, self.account, self._knowledge(), [])
        merged = Book(_decode_state(before))
        merged.apply(*_decode_record(encode([offer])))
        # Either side may still wait for a line that the other has counted.
        if waiting := merged.open_ids():
            end = merged.tally(self.account).position
            for start in {book.tally(self.account).position for book in (self.book, stored)} - {end}:
                offer.settled.extend(waiting.intersection(self.ledger.ids_between(start, end)))
        record = encode([offer])
        if offer.settled:
            merged.apply(*_decode_record(record))
        unchanged = encode(merged.state) == before
        merged.state.records += 1
        return None if unchanged else record, merged

    def _knowledge(self) -> State:
        state = self.book.state
        # Others' calls are still in flight when a store is emptied, and can't wait for their owners to notice.
        holds = {key: hold for key, hold in state.holds.items() if self.found_empty or hold.owner == self.owner}
        leases = {hold.owner: self.now() for hold in holds.values()}
        memory = state.memory if self.found_empty else Memory()
        return replace(state, holds=holds, leases=leases, memory=memory, shares={}, queues={})

    def _exchange(self, record: bytes | None) -> bool:
        reloaded = False
        while self.healthy:
            try:
                missed = self.store.exchange(record)
                for other in missed:
                    _apply(self.book, _decode_record(other))
                return reloaded or bool(missed)
            except (LostPlace, *_UNREADABLE) as error:
                if reloaded:
                    self._go_offline(error)
                else:
                    reloaded = True
                    self.reconnect()
            except StoreError as error:
                self._go_offline(error)
        self.owes |= record is not None
        return reloaded

    def _apply_own(self, events: Sequence[AnyEvent]) -> bool:
        took_effect = _apply(self.book, events)
        if self.healthy and self.book.state.records % RECORDS_PER_SNAPSHOT == 0:
            try:
                self.store.compact(encode(self.book.state))
            except StoreError as error:
                self._go_offline(error)
        return took_effect

    def _go_offline(self, error: Exception) -> None:
        self._stored_at_outage, self.healthy = self.stored_records, False
        self.book.drop_holds_of_others(self.owner)
        self._problems.report(
            "store",
            f"The store {self.store.description} is not available ({str(error).rstrip('.') or 'it keeps changing'}). "
            "Calls go on under the totals and trips that this process last knew.",
        )


def _apply(book: Book, events: Sequence[AnyEvent]) -> bool:
    took_effect = list(map(book.apply, events))
    book.state.records += 1
    if book.state.records % RECORDS_PER_SNAPSHOT == 0:
        book.prune()
    return any(took_effect[:1])
