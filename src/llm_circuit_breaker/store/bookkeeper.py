"""Carries spend from the ledger into the book, each line exactly once.

A line counts because it is in the ledger: whichever process first sees it past the tally's position
books it, and the line closes the hold that it names. A crash between writing and booking, a line from
another program and a store outage are therefore all the same case.
"""

from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from datetime import datetime
from itertools import count
from pathlib import Path

from ..core.book import MAX_UNREADABLE
from ..core.events import AnyEvent, Booked, Provisional, Recounted
from ..core.money import to_nanos
from ..core.tally import Position, Spend, Tally
from .journal import Journal
from .ledger import Batch, Ledger, Line
from .problems import Problems

_LONGEST_BOOKED = 1 << 16  # bytes of ledger; more is summed here and sent as a tally
_MAX_UNWRITTEN = 10_000


class Bookkeeper:
    def __init__(self, ledger: Ledger, journal: Journal, account: str, problems: Problems) -> None:
        self.ledger, self.account = ledger, account
        self._journal, self._problems = journal, problems
        self._unwritten: deque[Line] = deque(maxlen=_MAX_UNWRITTEN)

    def write(self, line: Line, also: Sequence[AnyEvent] = ()) -> None:
        """Put a settled call in the ledger and the book. `also` shares its record."""
        journal, spend = self._journal, spend_of(line)
        start = self._position()
        try:
            end = self.ledger.append(line, start)
        except OSError as error:
            self._unwritten.append(line)
            self._report_unwritable(error)
            journal.commit([Provisional(self.account, spend), *also])
            return
        if end is not None:
            if journal.commit([Booked(self.account, start, end, [spend]), *also]):
                return
        elif also:
            journal.commit(also)
        self.follow()
        if line.id in journal.book.state.holds:  # the file was rotated under the line
            journal.commit([Provisional(self.account, spend)])

    def follow(self) -> None:
        """Book the lines that nobody has yet."""
        try:
            while self.ledger.size_past(self._position()) != 0:
                self._journal.sync()
                event = self._catch_up()
                if event is None or self._journal.commit([event]):
                    return
        except OSError as error:
            self._problems.report("ledger unreadable", f"The ledger {self.ledger.path} can't be read ({error}).")

    def retry_unwritten(self) -> None:
        if not self._unwritten:
            return
        try:
            while self._unwritten:
                self.ledger.append(self._unwritten[0], Position())
                self._unwritten.popleft()
            self._problems.resolve("ledger", f"The ledger {self.ledger.path} is being written again.")
        except OSError as error:
            self._report_unwritable(error)
        self.follow()

    def set_ledger_aside(self, now: datetime) -> Path | None:
        """Rename the ledger, so that a rebuilt store would not count it again."""
        if not self.ledger.path.exists():
            return None
        names = (self.ledger.beside(f".{now:%Y%m%d-%H%M%S}{f'-{n}' if n else ''}") for n in count())
        archive = self.ledger.path.rename(next(name for name in names if not name.exists()))
        self._journal.commit([self._recount(self._position(), from_the_top=True)])
        return archive

    def _position(self) -> Position:
        return self._journal.book.tally(self.account).position

    def _catch_up(self) -> Booked | Recounted | None:
        start = self._position()
        size = self.ledger.size_past(start)
        if size is None:
            self._problems.report(
                "ledger changed",
                f"The ledger {self.ledger.path} was rotated, edited or replaced. No total was lowered; "
                "`llm-cb reset --spend` starts afresh.",
            )
        if size is None or size > _LONGEST_BOOKED:
            return self._recount(start, from_the_top=size is None)
        batch = next(self.ledger.read(start), None)
        if batch is None:
            return None
        spends = [spend_of(line) for line in batch.lines]
        return Booked(self.account, start, batch.end, spends, self._unreadable(batch))

    def _recount(self, start: Position, *, from_the_top: bool) -> Recounted:
        """In a changed file, lines up to the last one counted can only raise sums; later ones add."""
        state, now = self._journal.book.state, self._journal.now()
        tally, earlier = deepcopy(self._journal.book.tally(self.account)), Tally()
        later: list[Spend] = []
        counted_until, windows_from = tally.latest, max(state.reset_at, now - 3600)
        if from_the_top:
            tally.position, tally.unreadable = Position(), []
        hold_ids = []
        for batch in self.ledger.read(tally.position):
            tally.position = batch.end
            tally.unreadable = (tally.unreadable + self._unreadable(batch))[:MAX_UNREADABLE]
            for spend in map(spend_of, batch.lines):
                is_open = spend.hold_id in state.holds or spend.hold_id in state.provisional
                if is_open and spend.hold_id is not None:
                    hold_ids.append(spend.hold_id)
                if spend.at < state.cleared_at:
                    continue
                if not from_the_top:
                    tally.add(spend, windows_from)
                elif is_open or spend.at > counted_until:
                    later.append(spend)
                else:
                    earlier.add(spend, windows_from)
        tally.raise_to(earlier)
        for spend in later:
            tally.add(spend, windows_from)
        tally.prune(now)
        return Recounted(self.account, start, tally, hold_ids)

    def _unreadable(self, batch: Batch) -> list[int]:
        numbers = list(batch.unreadable)[:MAX_UNREADABLE]
        if numbers:
            message = describe_unreadable(self.ledger, numbers, batch.unreadable[numbers[0]])
            self._problems.report("ledger lines", message)
        return numbers

    def _report_unwritable(self, error: OSError) -> None:
        self._problems.report(
            "ledger",
            f"The ledger {self.ledger.path} can't be written ({error.strerror}). Spend still counts, "
            "and its lines are kept in memory until it can.",
        )


def spend_of(line: Line) -> Spend:
    return Spend(line.ts, to_nanos(line.cost_usd), line.run, line.id, line.estimated)


def describe_unreadable(ledger: Ledger, numbers: Sequence[int], cause: str | None = None) -> str:
    listed = ", ".join(f"line {number}" for number in numbers[:MAX_UNREADABLE])
    because = f" ({cause})" if cause else ""
    return f"In the ledger {ledger.path}, this can't be read and is not counted: {listed}{because}."
