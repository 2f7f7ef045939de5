"""The ledger, the store, and what they say now."""

import os
from collections.abc import Iterator

from ...core.money import dollars
from ...engine.engine import Engine
from .finding import Finding


def check_state(engine: Engine) -> Iterator[Finding]:
    path, book, store = engine.state.ledger.path, engine.book, engine.state.store
    if os.path.isdir(path.parent) and os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        yield Finding("ok", "Ledger", f"{path}: {book.calls():,} calls, {dollars(book.spent())}")
    else:
        yield Finding("FAIL", "Ledger", f"{path} can't be written", "Set ledger_path to a place that you can write to.")
    if engine.state.journal.healthy:
        yield Finding("ok", "Store", store.description)
    else:
        fix = "Start it, or correct store_url." if store.remote else "Make the ledger's folder writable."
        yield Finding("FAIL", "Store", f"{store.description} is not available, so no budget is shared", fix)
    for message in engine.problems.messages():
        yield Finding("warn", "State", message)
    for trip in book.state.trips.values():
        if trip.rule in engine.rules.in_force:
            yield Finding("warn", "State", f"tripped: {trip.reason}", f"`llm-cb reset {trip.id}` lifts it.")
    for budget in engine.rules.budgets(book, None, engine.now()):
        if budget.spent >= budget.limit:
            yield Finding("warn", "State", f"{budget} is spent", f"Raise {budget.key} to allow paid calls now.")
