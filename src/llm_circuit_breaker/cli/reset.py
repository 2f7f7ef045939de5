"""`llm-cb reset`."""

from typing import Annotated

import typer

from ..core.errors import ConfigError
from .options import ConfigOption, LedgerOption, require_store, shared_engine


def reset(
    trip: Annotated[str | None, typer.Argument(metavar="[ID]", help="One trip, as `status` lists it.")] = None,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    spend: Annotated[
        bool,
        typer.Option("--spend", help="Also start every total afresh. The ledger is kept under a dated name."),
    ] = False,
) -> None:
    """Lift every trip, or one. Budgets stay spent."""
    with shared_engine(config, ledger) as engine:
        require_store(engine)
        lifted = engine.reset(trip)
        print("\n".join(f"Lifted: {each.reason}." for each in lifted) or "Nothing was tripped.")
        if spend:
            try:
                archive = engine.clear_spend()
            except OSError as error:
                raise ConfigError(f"The totals were cleared, but the ledger can't be moved: {error.strerror}") from None
            print("Every total is now $0.00." + (f" The old ledger is {archive}" if archive else ""))
        print(f"Ledger: {engine.state.ledger.path}")
