"""The settled spend of one ledger, summed so that no question about it needs the ledger."""

from math import ceil

from msgspec import Struct, field

from .money import Nanos

QUARTER_HOUR = 900  # every time zone's midnight falls on one
_KEPT_QUARTERS = 64 * 96  # a whole calendar month, with room to spare
_KEPT_RUNS = 10_000


class Position(Struct, frozen=True, array_like=True, gc=False):
    """How far a ledger file has been read, with enough to tell whether it is still the same file."""

    offset: int = 0
    lines: int = 0
    inode: int = 0
    checksum: int = 0  # of the bytes just before `offset`


class Spend(Struct, frozen=True, array_like=True, gc=False):
    at: float
    cost: Nanos
    run: str | None = None
    hold_id: str | None = None
    estimated: bool = False


class Tally(Struct, array_like=True):
    position: Position = field(default_factory=Position)
    total: Nanos = 0
    calls: int = 0
    latest: float = 0
    quarters: dict[int, Nanos] = {}
    seconds: dict[int, Nanos] = {}  # the last hour, for velocity
    runs: dict[str, Nanos] = {}  # least recently used first
    unreadable: list[int] = []  # the numbers of the first lines that could not be read

    def add(self, spend: Spend, windows_from: float) -> None:
        self.calls += 1
        if spend.at > self.latest:
            self.latest = spend.at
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

    def raise_to(self, other: "Tally") -> None:
        """Take the higher of each sum: two readings of the same calls, either of which may miss some."""
        for quarter, amount in other.quarters.items():
            self.quarters[quarter] = max(self.quarters.get(quarter, 0), amount)
        for second, amount in other.seconds.items():
            self.seconds[second] = max(self.seconds.get(second, 0), amount)
        for run, amount in other.runs.items():
            self.runs[run] = max(self.runs.get(run, 0), amount)
        self.total = max(self.total, other.total, sum(self.quarters.values()))
        self.calls = max(self.calls, other.calls)

    def clear(self) -> None:
        self.total = self.calls = 0
        self.quarters, self.seconds, self.runs = {}, {}, {}

    def prune(self, now: float) -> None:
        oldest = now // QUARTER_HOUR - _KEPT_QUARTERS
        self.quarters = {quarter: amount for quarter, amount in self.quarters.items() if quarter >= oldest}
        self.seconds = {second: amount for second, amount in self.seconds.items() if second > now - 3600}
        if len(self.runs) > _KEPT_RUNS:
            self.runs = dict(list(self.runs.items())[-_KEPT_RUNS:])
