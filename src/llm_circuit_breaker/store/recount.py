"""Works out the event that brings a ledger's tally up to date with its file."""

from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain

from ..core.book import MAX_UNREADABLE, Book
from ..core.events import Booked, Recounted
from ..core.money import to_nanos
from ..core.tally import Position, Spend, Tally
from .ledger import Batch, Ledger
from .lines import Line

_LONGEST_BOOKED = 1 << 16  # bytes of ledger; more is summed here and sent as a tally
_RACING_LINES = 1000


class Recount:
    """One look at a ledger. It reads no further than `until`, a size from before the book was last brought
    up to date, so the book knows the hold of every line that it reads."""

    def __init__(self, ledger: Ledger, book: Book, account: str, until: int, now: float) -> None:
        self._ledger, self._book, self._account, self._until, self._now = ledger, book, account, until, now
        self._known, state = book.tally(account), book.state
        self._open = book.open_ids()
        self._settled: list[str] = []
        # A time still to come is a clock's fault, and must not make spend free.
        self._cleared_at = state.cleared_at if state.cleared_at <= now else 0
        self._windows_from = max(state.windows_from if state.windows_from <= now else 0, now - 3600)
        self.causes: dict[int, str] = {}  # why lines can't be read

    def of_new_lines(self) -> Booked | Recounted | None:
        start = self._known.position
        if self._until - start.offset <= _LONGEST_BOOKED:
            batch = next(self._ledger.read(start, self._until), None)
            if batch is None:
                return None
            spends = list(self._spends(batch))
            if not any(map(self._may_be_counted, spends)):
                return Booked(self._account, start, batch.end, spends, list(self.causes))
        else:
            tally = deepcopy(self._known)
            for spend in self._read_on(tally, self._until):
                if self._may_be_counted(spend):
                    break
                self._add(tally, spend)
            else:
                return self._event(tally)
        return Recount(self._ledger, self._book, self._account, self._until, self._now).of_changed_file()

    def of_changed_file(self) -> Recounted:
        """Lines up to the last one counted can only raise sums; later ones add."""
        tally, earlier, later = deepcopy(self._known), Tally(), Tally()
        self._finish_rotated_file(tally)
        tally.position, tally.unreadable, self.causes = Position(), [], {}
        tally.changed_at = min(tally.latest, self._now)
        # In a copy of the old file, a line is counted even if a merge has brought its hold back.
        copied = self._known.position.offset if self._ledger.find(self._known.position) else 0
        for spend in chain(self._read_on(tally, min(copied, self._until)), self._read_on(tally, self._until)):
            if tally.position.offset <= copied and spend.written <= tally.latest:
                self._close(spend)
            if spend.hold_id in self._open or spend.written > tally.latest:
                self._add(later, spend)
            elif spend.written > tally.inherited_until:
                earlier.add(spend, self._windows_from)
        tally.raise_to(earlier)
        tally.absorb(later)
        return self._event(tally)

    def _finish_rotated_file(self, tally: Tally) -> None:
        rotated = self._ledger.rotated(tally.position)
        newest = deque[str](maxlen=_RACING_LINES)  # their holds may be newer than the book
        for batch in rotated.read(tally.position) if rotated else ():
            for spend in self._spends(batch):
                self._add(tally, spend)
                if spend.hold_id is not None:
                    newest.append(spend.hold_id)
        self._settled.extend(newest)

    def _read_on(self, tally: Tally, until: int) -> Iterator[Spend]:
        for batch in self._ledger.read(tally.position, until):
            tally.position = batch.end
            tally.unreadable = [*tally.unreadable, *batch.unreadable][:MAX_UNREADABLE]
            yield from self._spends(batch)

    def _spends(self, batch: Batch) -> Iterator[Spend]:
        self.causes = dict([*self.causes.items(), *batch.unreadable.items()][:MAX_UNREADABLE])
        return (spend_of(line) for line in batch.lines if line.ts >= self._cleared_at or line.id in self._open)

    def _may_be_counted(self, spend: Spend) -> bool:
        """As when a file that had gone is put back."""
        return spend.written <= self._known.changed_at and spend.hold_id not in self._open

    def _add(self, tally: Tally, spend: Spend) -> None:
        tally.add(spend, self._windows_from)
        self._close(spend)

    def _close(self, spend: Spend) -> None:
        if spend.hold_id is not None and spend.hold_id in self._open:
            self._open.remove(spend.hold_id)
            self._settled.append(spend.hold_id)

    def _event(self, tally: Tally) -> Recounted:
        tally.prune(self._now)
        state, start = self._book.state, self._known.position
        return Recounted(self._account, start, tally, self._settled, state.cleared_at, state.windows_from)


def spend_of(line: Line) -> Spend:
    return Spend(line.ts, to_nanos(line.cost_usd), line.run, line.id, line.estimated, line.written or line.ts)
