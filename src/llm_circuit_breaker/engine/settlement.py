"""The end of a call: each ticket ends once, in a ledger line or a release."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from ..core.admission import Quote
from ..core.events import Adopted, Alive, AnyEvent, Hold, Released, Remembered
from ..core.memory import Context, Memory
from ..core.money import Nanos, to_usd
from ..core.trips import Caller
from ..core.usage import unreported_output
from ..store.bookkeeper import Entry
from ..store.lines import Line
from .alerts import Alerts, tell
from .call import Bill, Ticket
from .state import SharedState
from .waiting import WaitingRoom

LEASE_SECONDS = 30


class Settlement:
    def __init__(
        self, state: SharedState, waiting: WaitingRoom, alerts: Alerts, listeners: list[Callable[[Line], None]]
    ) -> None:
        self._journal, self._bookkeeper = state.journal, state.bookkeeper
        self._waiting, self._alerts, self._listeners = waiting, alerts, listeners
        self.open: dict[str, Ticket] = {}
        self._unbooked: deque[Entry] = deque()

    def write_line(self, ticket: Ticket, bill: Bill) -> None:
        """`book_lines` must follow."""
        if self._end(ticket):
            self._charge(ticket, bill)

    def abandon(self, ticket: Ticket) -> None:
        if not self._end(ticket):
            return
        if ticket.sent and not ticket.quote.local:
            self._charge(ticket, Bill(estimate(ticket.hold, self._journal.now() - ticket.hold.at), estimated=True))
            self.book_lines()
        else:
            self._journal.commit([Released(ticket.hold.id)])

    def leave_running(self, ticket: Ticket, reply_id: int) -> None:
        if self._end(ticket):
            self._journal.commit([replace(ticket.hold, reply_id=reply_id, likely=0)])

    def collect(self, reply_id: int) -> Ticket | None:
        journal = self._journal
        journal.sync()
        hold = next((hold for hold in journal.book.state.holds.values() if hold.reply_id == reply_id), None)
        if hold is None:
            return None
        ours = replace(hold, owner=journal.owner, reply_id=None)
        if not journal.commit([Adopted(ours, hold.owner), Alive(journal.owner, journal.now())]):
            return None
        quote = Quote(hold.tier, hold.model, local=not hold.amount)
        self.open[hold.id] = Ticket(ours, quote, Caller(run=hold.run), None, None, None, sent=True)
        return self.open[hold.id]

    def write(self, line: Line, also: list[AnyEvent]) -> None:
        self._unbooked.append(self._bookkeeper.write(line, also))
        tell(self._listeners, line)

    def book_lines(self) -> None:
        while self._unbooked:
            entry = self._unbooked.popleft()
            self._bookkeeper.book(entry)
            if entry.line.cost_usd:
                self._alerts.after_spend(entry.line.run, entry.line.ts)

    def _end(self, ticket: Ticket) -> bool:
        if ticket.ended:
            return False
        ticket.ended = True
        self.open.pop(ticket.hold.id, None)
        self._waiting.wake()  # they run once the lock is free
        return True

    def _charge(self, ticket: Ticket, bill: Bill) -> None:
        journal, hold, now = self._journal, ticket.hold, self._journal.now()
        if now - journal.book.state.leases.get(journal.owner, 0) > LEASE_SECONDS / 2:
            journal.commit([Alive(journal.owner, now)])  # after a pause: has anyone taken us for dead?
        ticket.bill = bill
        line = _line(ticket, bill, now)
        also = self._notes(ticket, bill, line)
        lapsed = journal.book.state.lapsed.get(hold.id)
        if lapsed is None or lapsed.account != journal.account:
            self.write(line, also)
        elif bill.cost > lapsed.spend.cost:
            # This ledger has the estimate already, and its lines must add up.
            line.id, line.cost_usd = f"{hold.id}-rest", to_usd(bill.cost - lapsed.spend.cost)
            self.write(line, [Released(hold.id), *also])
        else:
            journal.commit([Released(hold.id), *also])  # the estimate's line covers it

    def _notes(self, ticket: Ticket, bill: Bill, line: Line) -> list[AnyEvent]:
        notes, observation, now = Memory(), ticket.observation, line.ts
        if observation is not None and bill.began:
            notes = observation.notes(self._journal.book.state.memory, bill.cost, now, whole=bill.whole)
        for key in bill.kept_as:
            tokens = (line.input_tokens or 0) + (line.output_tokens or 0)
            notes.contexts[key] = Context(now, 0, tokens, bill.action, observation.streak_key if observation else None)
        return [Remembered(notes)] if notes.streaks or notes.counters or notes.contexts else []


def estimate(hold: Hold, seconds: float) -> Nanos:
    return hold.cost_with(unreported_output(hold.output_cap, seconds))


def _line(ticket: Ticket, bill: Bill, now: float) -> Line:
    hold, usage = ticket.hold, bill.usage
    line = Line(
        ts=now,
        tier=hold.tier,
        cost_usd=to_usd(bill.cost),
        model=bill.model or hold.model or None,
        run=hold.run,
        reason=ticket.reason,
        output_cap=ticket.cap,
        estimated=bill.estimated,
        id=hold.id,
    )
    if usage is not None:
        line.input_tokens, line.output_tokens = usage.input_tokens, usage.output_tokens
        line.cache_read_tokens, line.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
    return line
