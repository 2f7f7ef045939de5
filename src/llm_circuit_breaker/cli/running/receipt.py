"""What a run cost and why it ended."""

import logging
import signal
from collections import Counter
from contextlib import suppress

from ...core.money import Nanos, dollars, to_nanos
from ...store.lines import Line
from ..text import printable

_MOST_NOTES = 20


class Receipt(logging.Handler):
    """As a log handler, it keeps warnings off a terminal that the command may be drawing on."""

    def __init__(self, run: str, budget: Nanos | None) -> None:
        super().__init__(logging.WARNING)
        self.run, self._budget = run, budget
        self._calls: Counter[str] = Counter()
        self._costs: Counter[str] = Counter()
        self._reasons: dict[str, str] = {}
        self._estimated = self._capped = self.refusals = 0
        self._last_refusal = ""
        self._notes: dict[str, None] = {}

    def add_line(self, line: Line) -> None:
        if line.run != self.run:  # a dead process's call, which we happened to book
            return
        self._calls[line.tier] += 1
        self._costs[line.tier] += to_nanos(line.cost_usd)
        self._estimated += line.estimated
        self._capped += line.output_cap is not None
        if line.reason is not None:
            self._reasons[line.tier] = line.reason

    def add_refusal(self, message: str) -> None:
        self.refusals += 1
        self._last_refusal = message

    def emit(self, record: logging.LogRecord) -> None:
        self._notes[record.getMessage()] = None
        if len(self._notes) > _MOST_NOTES:
            del self._notes[next(iter(self._notes))]

    def text(self, program: str, code: int, requests: int, ledger: str) -> str:
        """`code` is minus the signal, if one killed the command. `requests` are all that reached the proxy."""
        budget = "" if self._budget is None else f" of the {dollars(self._budget)} budget"
        rows = [("Cost", dollars(self._costs.total()) + budget), ("Calls", self._about_calls(program, requests))]
        for tier, cost in self._costs.most_common():
            because = f" ({self._reasons[tier]})" if tier in self._reasons else ""
            rows.append(("Tier", f"{tier}: {_count(self._calls[tier], 'call')}, {dollars(cost)}{because}"))
        rows += [("Note", note) for note in self._notes]
        if self.refusals:
            rows.append(("Stopped", self._last_refusal))
        rows += [("Ended", f"{program} {_ending(code)}"), ("Ledger", ledger)]
        return "\n".join([f"llm-cb: run {self.run}", *(f"  {name:<8} {printable(text)}" for name, text in rows)])

    def _about_calls(self, program: str, requests: int) -> str:
        if not requests:
            return f"0. No call came through the proxy. If {program} called a model, it was not guarded."
        if not self._calls and not self.refusals:
            return f"0. No call was booked: {_count(requests, 'request')} came through, each free, unmetered or failed."
        remarks = (
            (self._estimated, "at an estimate"),
            (self._capped, "with a lower output cap"),
        )
        booked = ", ".join(f"{count:,} {what}" for count, what in remarks if count)
        refused = f", and {self.refusals:,} refused" if self.refusals else ""
        return f"{self._calls.total():,}{f' ({booked})' if booked else ''}{refused}"


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
