"""The settled spend of one ledger, summed so that no question about it needs the ledger."""

from collections.abc import Callable
from math import ceil, inf
from operator import add
from typing import TypeVar

from msgspec import Struct, field

from .money import Nanos

QUARTER_HOUR = 900  # every time zone's midnight falls on one
_KEPT_QUARTERS = 64 * 96  # a whole calendar month, with room to spare
_KEPT_RUNS = 10_000

_KeyT = TypeVar("_KeyT")


class Position(Struct, frozen=True, array_like=True, gc=False):
    """How far a ledger file has been read, with enough to tell whether it is still the same file."""

    offset: int = 0
    lines: int = 0
    inode: int = 0
    checksum: int = 0  # of the bytes just before `offset`
    digest: int = 0  # of every byte before `offset`
    modified: int = 0


class Spend(Struct, frozen=True, array_like=True, gc=False):
    at: float
    cost: Nanos
    run: str | None = None
    hold_id: str | None = None
    estimated: bool = False
    written: float = 0  # lines stand in their file in this order


class Tally(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    total: Nanos = 0
    calls: int = 0
    latest: float = -1
    quarters: dict[int, Nanos] = {}
    seconds: dict[int, Nanos] = {}  # the last hour, for velocity
    runs: dict[str, Nanos] = {}  # least recently used first
    unreadable: list[int] = []  # the numbers of the first lines that could not be read
    since: float = inf  # when its first line was written
    changed_at: float = -1  # the file was once replaced: a line up to this time may be one already counted
    inherited_until: float = -1  # the file is a copy: lines up to this time count in the original's tally

    def add(self, spend: Spend, windows_from: float) -> None:
        if not self.calls:
            self.since = spend.written
        self.calls += 1
        if spend.written > self.latest:
            self.latest = spend.written
        if spend.cost:
            self.move(spend, spend.cost, windows_from)

    def move(self, spend: Spend, amount: Nanos, windows_from: float) -> None:
        """Change every sum that `spend` belongs to by `amount`."""
        self.total += amount
        quarter = int(spend.at // QUARTER_HOUR)
        self.quarters[quarter] = self.quarters.get(quarter, 0) + amount
        if spend.at >= windows_from:
            second = ceil(spend.at)
            self.seconds[second] = self.seconds.get(second, 0) + amount
        if spend.run is not None:
            self.runs[spend.run] = self.runs.pop(spend.run, 0) + amount

    def absorb(self, other: "Tally") -> None:
        """Add the sums of other calls."""
        self._combine(other, add)

    def raise_to(self, other: "Tally") -> None:
        """Take the higher of each sum: two readings of the same calls, either of which may miss some."""
        self._combine(other, max)
        self.total = max(self.total, sum(self.quarters.values()))

    def _combine(self, other: "Tally", how: Callable[[int, int], int]) -> None:
        _combine_sums(self.quarters, other.quarters, how)
        _combine_sums(self.seconds, other.seconds, how)
        _combine_sums(self.runs, other.runs, how)
        if not self.calls:
            self.since = other.since
        self.total, self.calls = how(self.total, other.total), how(self.calls, other.calls)
        self.latest = max(self.latest, other.latest)

    def cleared(self) -> "Tally":
        return Tally(self.position, unreadable=self.unreadable)

    def start_windows(self, at: float) -> None:
        self.seconds = {second: amount for second, amount in self.seconds.items() if second > at}

    def prune(self, now: float) -> None:
        oldest = now // QUARTER_HOUR - _KEPT_QUARTERS
        self.quarters = {quarter: amount for quarter, amount in self.quarters.items() if quarter >= oldest}
        self.start_windows(now - 3600)
        if len(self.runs) > _KEPT_RUNS:
            self.runs = dict(list(self.runs.items())[-_KEPT_RUNS:])


def _combine_sums(sums: dict[_KeyT, Nanos], other: dict[_KeyT, Nanos], how: Callable[[int, int], int]) -> None:
    for key, amount in other.items():
        sums[key] = how(sums.pop(key, 0), amount)
