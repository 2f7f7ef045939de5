"""Where the ledgers and the truth differ. The difference has a tally of its own, so the others follow their files.

Spend whose line could not be written is added until the line comes. An estimate for a process that
was taken for dead is subtracted once its real line comes. An entry only ever goes from waiting to
replaced, so hearing of it twice, or late, changes nothing.
"""

from .events import Correction, State
from .tally import Spend, Tally

ACCOUNT = "corrections"


def note_unwritten(state: State, entry: Correction, windows_from: float) -> bool:
    key = entry.spend.hold_id or ""
    known = state.unwritten.get(key)
    if not _is_later(entry, known):
        return False
    state.unwritten[key] = entry
    _adjust(state, (known or entry).spend, (not entry.replaced) - (known is not None), windows_from)
    _replace_estimate(state, key)
    return True


def note_lapsed(state: State, hold_id: str, entry: Correction) -> bool:
    if not _is_later(entry, state.lapsed.get(hold_id)):
        return False
    state.lapsed[hold_id] = entry
    _adjust(state, entry.spend, -entry.replaced, state.windows_from)
    if hold_id in state.unwritten:
        _replace_estimate(state, hold_id)
    return True


def line_came(state: State, line_id: str) -> bool:
    """Returns whether any sum changed."""
    if waiting := state.unwritten.get(line_id):
        return note_unwritten(state, Correction(waiting.spend, replaced=True), state.windows_from)
    return _replace_estimate(state, line_id)


def awaiting_lines(state: State) -> list[str]:
    return [key for entries in (state.unwritten, state.lapsed) for key, entry in entries.items() if not entry.replaced]


def _replace_estimate(state: State, hold_id: str) -> bool:
    estimate = state.lapsed.get(hold_id)
    if estimate is None or estimate.replaced:
        return False
    return note_lapsed(state, hold_id, Correction(estimate.spend, True, estimate.account))


def _is_later(entry: Correction, known: Correction | None) -> bool:
    return known is None or entry.replaced > known.replaced


def _adjust(state: State, spend: Spend, sign: int, windows_from: float) -> None:
    tally = state.accounts.setdefault(ACCOUNT, Tally())
    tally.calls += sign
    tally.move(spend, sign * spend.cost, windows_from)
