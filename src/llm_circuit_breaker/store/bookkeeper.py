"""Carries spend from the ledger into the book, each line exactly once.

A line counts because it is in the ledger: whichever process first sees it past the tally's position
books it, and the line closes the hold that it names. A crash between writing and booking, a line from
another program and a store outage are therefore all the same case.
"""

from collections import deque
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path

from msgspec import Struct

from ..core.book import MAX_ENTRIES, MAX_UNREADABLE
from ..core.errors import ConfigError
from ..core.events import AnyEvent, Booked, Released, Unwritten
from ..core.tally import Position
from .journal import Journal
from .ledger import Ledger
from .lines import Line
from .problems import Problems
from .recount import Recount, spend_of

_RECENT_LINES = 1000


class Entry(Struct, gc=False):
    """A line on its way from the ledger to the book."""

    line: Line
    also: Sequence[AnyEvent]
    start: Position
    end: Position | None  # None unless it directly follows `start`
    in_ledger: bool = True


class Bookkeeper:
    def __init__(self, journal: Journal, problems: Problems) -> None:
        self._journal, self._ledger, self._problems = journal, journal.ledger, problems
        self.unwritten: deque[Line] = deque(maxlen=MAX_ENTRIES)
        self._causes: dict[int, str] = {}

    def write(self, line: Line, also: Sequence[AnyEvent]) -> Entry:
        """Put a settled call in the ledger. `also` shares its record in the store."""
        start = self._position()
        try:
            return Entry(line, also, start, self._ledger.append(line, start))
        except OSError as error:
            self.unwritten.append(line)
            self._report_unwritable(error)
            self._journal.commit([Unwritten(spend_of(line)), *also])  # at once, as no line stands for it
            return Entry(line, (), start, None, in_ledger=False)

    def book(self, entry: Entry) -> None:
        """Put it in the book, unless someone who read the ledger has."""
        if not entry.in_ledger:
            return
        journal, line, also, spend = self._journal, entry.line, entry.also, spend_of(entry.line)
        if entry.end is not None:
            if journal.commit([Booked(journal.account, entry.start, entry.end, [spend]), *also]):
                return
        elif also:
            journal.commit(also)
        read_to_the_end = self.follow()
        if line.id in journal.book.state.holds:
            # Either the file was taken from under the line, or a merge brought its hold back.
            counted = read_to_the_end and any(line.id == each.id for each in self._ledger.last_lines(_RECENT_LINES))
            journal.commit([Released(line.id) if counted else Unwritten(spend)])

    def follow(self) -> bool:
        """Book the lines that nobody has yet. Returns False if the ledger can't be read."""
        try:
            self.catch_up()
        except OSError as error:
            self._problems.report("ledger unreadable", f"The ledger {self._ledger.path} can't be read ({error}).")
        except ConfigError as error:
            self._problems.report("ledger unreadable", str(error))
        else:
            return True
        return False

    def catch_up(self) -> None:
        journal, recounted = self._journal, False
        while (until := self._ledger.size_unless_at(self._position())) is not None:
            journal.sync()
            position = self._position()
            size = self._ledger.size_past(position)
            if size == 0 or (size is not None and until == position.offset):
                return
            recount = Recount(self._ledger, journal.book, journal.account, until, journal.now())
            event = recount.of_changed_file() if size is None else recount.of_new_lines()
            if event is not None and journal.commit([event]):
                self._report_reading(recount.causes, changed=size is None)
                if size is not None or recounted:
                    return
                recounted = True  # `until` may have been the old file's size
            elif event is None and until > position.offset and self._ledger.size_past(position) is not None:
                return  # the last line is unfinished, rather than the file taken away just now

    def review(self) -> None:
        """Mend what can be mended, and bring the warnings about the ledger up to date."""
        self.retry_unwritten()
        if not self.follow():
            return
        self._problems.resolve("ledger unreadable")
        self._report_unreadable(self._torn_line())

    def retry_unwritten(self) -> None:
        if not self.unwritten:
            return
        try:
            self._ledger.path.parent.mkdir(parents=True, exist_ok=True)
            while self.unwritten:
                self.unwritten[0].written = self._journal.now()
                self._ledger.append(self.unwritten[0], Position())
                self.unwritten.popleft()
            self._problems.resolve("ledger", f"The ledger {self._ledger.path} is being written again.")
        except OSError as error:
            self._report_unwritable(error)
        self.follow()

    def set_ledger_aside(self, now: datetime) -> Path | None:
        """Rename the ledger, so that a rebuilt store would not count it again."""
        path, journal = self._ledger.path, self._journal
        if not path.exists():
            return None
        names = (self._ledger.beside(f".{now:%Y%m%d-%H%M%S}{f'-{n}' if n else ''}") for n in count())
        archive = path.rename(next(name for name in names if not name.exists()))
        journal.commit([Recount(self._ledger, journal.book, journal.account, 0, journal.now()).of_changed_file()])
        return archive

    def _position(self) -> Position:
        return self._journal.book.tally(self._journal.account).position

    def _torn_line(self) -> int | None:
        position = self._position()
        try:
            size = self._ledger.size_past(position)
            if size and not any(self._ledger.read(position)) and size == self._ledger.size_past(position):
                return position.lines + 1
        except (OSError, ConfigError):
            pass  # reported when it is next followed
        return None

    def _report_reading(self, causes: dict[int, str], *, changed: bool) -> None:
        if changed:
            self._causes.clear()
            self._problems.report(
                "ledger changed",
                f"The ledger {self._ledger.path} was rotated, edited or replaced. No total was lowered; "
                "`llm-cb reset --spend` starts afresh.",
            )
        if causes:
            self._causes = dict([*self._causes.items(), *causes.items()][:MAX_UNREADABLE])
            self._report_unreadable()

    def _report_unreadable(self, torn: int | None = None) -> None:
        numbers, causes = self._journal.book.tally(self._journal.account).unreadable, self._causes
        if torn is not None:
            numbers, causes = [*numbers, torn], {**causes, torn: "it is cut short"}
        if numbers:
            self._problems.report("ledger lines", describe_unreadable(self._ledger, numbers, causes.get(numbers[0])))
        else:
            self._problems.resolve("ledger lines")

    def _report_unwritable(self, error: OSError) -> None:
        self._problems.report(
            "ledger",
            f"The ledger {self._ledger.path} can't be written ({error.strerror}). Spend still counts, "
            "and its lines are kept in memory until it can.",
        )


def describe_unreadable(ledger: Ledger, numbers: Sequence[int], cause: str | None = None) -> str:
    """`cause` is the first line's."""
    listed = [f"line {number}" for number in numbers[:MAX_UNREADABLE]]
    listed[0] += f" ({cause})" if cause else ""
    return f"In the ledger {ledger.path}, this can't be read and is not counted: {', '.join(listed)}."
