"""May this paid call go now, and with what hold? The money rules, as functions of the book."""

from math import ceil

from msgspec import Struct

from .book import Book
from .limits import Calendar, Limits
from .money import MAX_USD, Nanos, dollars, to_nanos
from .trips import EVERYONE, Rule, Trip, rules_in_force

LOWERED_CAP = 32_000  # room for any ordinary turn, and small enough for calls to run side by side
USEFUL_CAP = 4_096
_MOST = to_nanos(MAX_USD) + 1  # beyond any budget, and still a 64-bit integer
_UNBOUNDED = "unbounded"  # the shape and the queue of such calls
_FAN_OUT = 16  # at most this many dear-looking calls fly on the strength of cheap ones


class Quote(Struct, gc=False):
    """What a call could cost on one tier."""

    tier: str
    model: str
    local: bool = False
    worst_input: Nanos = 0  # with every allowance, at the dearest rate
    input_cost: Nanos = 0  # to book if the provider never says
    output_rate: float = 0  # for each token of the cap
    cap: int = 0  # the one asked for, else the most that the model is taken to write
    thinking: int = 0
    can_lower: bool = True
    unbounded: bool = False  # nothing is known of the cost, so only one such call flies at a time

    def worst(self, cap: int) -> Nanos:
        return min(self.worst_input + ceil(cap * self.output_rate), _MOST)

    @property
    def shape(self) -> str:
        return _UNBOUNDED if self.unbounded else f"{self.tier}/{self.cap}"


class Budget(Struct, frozen=True, gc=False):
    name: str
    key: str  # in the config
    limit: Nanos
    spent: Nanos
    held: Nanos
    since: float = 0
    run: str | None = None

    def __str__(self) -> str:
        return f"{dollars(self.spent)} of the {dollars(self.limit)} {self.name}"


class Admit(Struct, frozen=True, gc=False):
    amount: Nanos
    likely: Nanos
    cap: int


class Wait(Struct, frozen=True):
    queue: str


class Spent(Struct, frozen=True):
    budget: Budget
    needed: Nanos


class Rules:
    """One process's limits, applied to the shared book."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.calendar = Calendar(limits.timezone)
        self.in_force = rules_in_force(limits)
        self._day, self._month, self._total, self._run, minute, hour = (
            None if usd is None else to_nanos(usd)
            for usd in (
                limits.daily_limit_usd,
                limits.monthly_limit_usd,
                limits.total_limit_usd,
                limits.run_limit_usd,
                limits.max_spend_per_minute_usd,
                limits.max_spend_per_hour_usd,
            )
        )
        windows: list[tuple[Rule, int, Nanos | None]] = [("minute", 60, minute), ("hour", 3600, hour)]
        self._windows = [(rule, seconds, limit) for rule, seconds, limit in windows if limit is not None]
        # Calls queue behind those that wait for the same limits, and no others.
        self._shared_queue = repr((self._day, self._month, self._total, minute, hour))

    def queues(self, run: str | None) -> tuple[str, str]:
        return self._shared_queue, f"run {run}"

    def budgets(self, book: Book, run: str | None, now: float) -> list[Budget]:
        found = []
        if self._day is not None:
            day = self.calendar.day(now)
            spent = book.spent_in("day", day)
            found.append(Budget("daily budget", "daily_limit_usd", self._day, spent, book.held, day[0]))
        if self._month is not None:
            month = self.calendar.month(now)
            spent = book.spent_in("month", month)
            found.append(Budget("monthly budget", "monthly_limit_usd", self._month, spent, book.held, month[0]))
        if self._total is not None:
            found.append(Budget("total budget", "total_limit_usd", self._total, book.spent(), book.held))
        if self._run is not None and run is not None:
            spent, held = book.spent_by_run(run), book.held_by_run(run)
            found.append(Budget(f"budget of run {run}", "run_limit_usd", self._run, spent, held, run=run))
        return found

    def decide(self, book: Book, quote: Quote, run: str | None, now: float) -> Admit | Wait | Spent:
        cap = quote.cap
        amount = quote.worst(cap)
        if budgets := self.budgets(book, run, now):
            poorest, busiest = budgets[0], budgets[0]
            left = poorest.limit - poorest.spent
            free = left - poorest.held
            for budget in budgets[1:]:
                if (room := budget.limit - budget.spent) < left:
                    poorest, left = budget, room
                if room - budget.held < free:
                    busiest, free = budget, room - budget.held
            if left <= 0:
                return Spent(poorest, 0)
            if quote.unbounded:
                amount = min(amount, max(free, 1))  # a guess, which must not refuse the call
            elif amount > free:
                least = _least_cap(quote)
                if quote.worst(least) > left:
                    return Spent(poorest, quote.worst(least))
                if least < cap and quote.output_rate:
                    affordable = int((left - quote.worst_input) / quote.output_rate)
                    cap = min(cap, affordable, _most_when_lowered(quote))
                    amount = min(quote.worst(cap), left)
            if amount > free:
                return Wait(self.queues(run)[busiest.run is not None])
        limited = budgets or self._windows
        if quote.unbounded and limited and any(hold.shape == _UNBOUNDED for hold in book.state.holds.values()):
            return Wait(_UNBOUNDED)
        if not self._windows:
            return Admit(amount, amount, cap)
        expected = round(amount * book.state.shares.get(quote.shape, 1))
        likely = max(expected, min(amount, self._windows[0][2] // _FAN_OUT))
        # One call may always fly: only settled spend trips the breaker.
        if book.likely:
            for _, seconds, limit in self._windows:
                if book.spent_within(seconds, now) + book.likely + likely > limit:
                    return Wait(self._shared_queue)
        return Admit(amount, likely, cap)

    def speeding(self, book: Book, now: float) -> Trip | None:
        for rule, seconds, limit in self._windows:
            spent = book.spent_within(seconds, now)
            if spent >= limit and spent > 0:
                reason = (
                    f"{dollars(spent)} was spent in the last {rule}, and the limit is {dollars(limit)} "
                    f"(max_spend_per_{rule}_usd)"
                )
                return Trip(rule, EVERYONE, now, reason, spent)
        return None


def _least_cap(quote: Quote) -> int:
    """The smallest output cap with which the call is still worth making."""
    return min(quote.cap, max(USEFUL_CAP, quote.thinking + 1)) if quote.can_lower else quote.cap


def _most_when_lowered(quote: Quote) -> int:
    return LOWERED_CAP if quote.thinking < LOWERED_CAP else quote.thinking + USEFUL_CAP
