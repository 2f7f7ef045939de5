"""The shared state, and the events that are the only way to change it.

These structs are the store's format: fields are stored by position and events by tag. Add a field at
the end with a default; anything else needs a new format version and a migration.
"""

from math import ceil

from msgspec import Struct, field

from .memory import Memory
from .money import Nanos
from .tally import Position, Spend, Tally
from .trips import Trip


class Event(Struct, frozen=True, array_like=True):
    pass


class Hold(Event, frozen=True, tag=1, gc=False):
    """Money set aside for a call in flight."""

    id: str
    owner: str  # the process that renews its lease
    at: float
    amount: Nanos  # the worst case
    likely: Nanos
    run: str | None
    tier: str
    model: str
    shape: str  # calls of one shape are expected to cost a similar share of their worst case
    # Enough for another process to book an estimate if the owner dies.
    input_cost: Nanos
    output_rate: float
    output_cap: int
    reply_id: int | None = None  # set once a background call is left running at the provider

    def cost_with(self, output_tokens: int) -> Nanos:
        """The estimate for a call that reported no usage."""
        return min(self.input_cost + ceil(output_tokens * self.output_rate), self.amount)


class Released(Event, frozen=True, tag=2):
    hold_id: str


class Booked(Event, frozen=True, tag=3):
    """Lines that a ledger gained. Counts only if `start` is where its tally stands, so never twice."""

    account: str
    start: Position
    end: Position
    spends: list[Spend]
    unreadable: list[int] = []


class Recounted(Event, frozen=True, tag=4):
    """A tally worked out from a long or changed ledger, under the same condition as `Booked`."""

    account: str
    start: Position
    tally: Tally
    hold_ids: list[str]
    # As they stood when it was worked out, so that it can't undo a reset.
    cleared_at: float
    windows_from: float


class Unwritten(Event, frozen=True, tag=5):
    """Spend that counts now, though its line is not in the ledger. The line takes its place if it comes."""

    spend: Spend


class Tripped(Event, frozen=True, tag=6):
    trip: Trip


class Reset(Event, frozen=True, tag=7):
    at: float
    trip_id: str | None = None  # None is every trip


class SpendCleared(Event, frozen=True, tag=8):
    at: float


class Alive(Event, frozen=True, tag=9):
    owner: str
    at: float


class Adopted(Event, frozen=True, tag=10):
    """A background call's `hold` passes to a new owner, unless another process took it first."""

    hold: Hold
    previous_owner: str


class Queued(Event, frozen=True, tag=11):
    """A process has had a call waiting for room since `since`."""

    owner: str
    queue: str
    since: float
    at: float


class Noticed(Event, frozen=True, tag=12):
    """Takes effect only if it changes the value, so one process alone sends the notification."""

    key: str
    value: str
    at: float


class Remembered(Event, frozen=True, tag=13):
    memory: Memory


class Unmetered(Event, frozen=True, tag=14):
    pass


class Lapsed(Event, frozen=True, tag=16):
    """An estimate takes the place of a hold, unless its owner has shown life since `last_seen`."""

    hold: Hold
    last_seen: float
    estimate: Spend
    account: str  # whose ledger gets the estimate's line


class Correction(Struct, frozen=True, array_like=True, gc=False):
    spend: Spend
    replaced: bool = False  # by the ledger line that it stood in for
    account: str = ""  # of an estimate


class State(Struct, array_like=True):
    accounts: dict[str, Tally] = {}  # one for each ledger
    holds: dict[str, Hold] = {}
    leases: dict[str, float] = {}
    unwritten: dict[str, Correction] = {}  # by the id of the line
    lapsed: dict[str, Correction] = {}  # estimates, by the id of the hold
    trips: dict[str, Trip] = {}
    resets: dict[str, float] = {}  # when single trips were reset
    reset_at: float = 0
    cleared_at: float = 0
    windows_from: float = 0  # when velocity last started afresh
    shares: dict[str, float] = {}  # by shape: what recent calls cost, over their worst case
    queues: dict[str, Queued] = {}
    notices: dict[str, Noticed] = {}
    memory: Memory = field(default_factory=Memory)
    unmetered_calls: int = 0
    last_model: str = ""
    records: int = 0
    past_trips: list[Trip] = []  # the latest, oldest first, whether reset since or not


class Merged(Event, frozen=True, tag=15):
    """What a process knows, offered to a store that it had lost touch with."""

    owner: str
    account: str
    state: State
    settled: list[str]  # open holds whose lines the tally that prevails has counted


AnyEvent = (
    Hold
    | Released
    | Booked
    | Recounted
    | Unwritten
    | Tripped
    | Reset
    | SpendCleared
    | Alive
    | Adopted
    | Queued
    | Noticed
    | Remembered
    | Unmetered
    | Merged
    | Lapsed
)
