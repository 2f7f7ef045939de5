"""`llm-cb reset`."""

from argparse import ArgumentParser
from pathlib import Path

from ..core.errors import ConfigError
from .options import add_options, require_store, require_stored, shared_engine


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("trip", nargs="?", metavar="ID", help="One trip, as `status` lists it.")
    add_options(parser, "--config", "--ledger")
    parser.add_argument(
        "--spend", action="store_true", help="Also start every total afresh. The ledger is kept under a dated name."
    )


def reset(trip: str | None, config: Path | None, ledger: Path | None, spend: bool) -> None:
    """Lift every trip, or one. Budgets stay spent."""
    with shared_engine(config, ledger) as engine:
        require_store(engine)
        lifted = engine.reset(trip)
        require_stored(engine)
        print("\n".join(f"Lifted: {each.reason}." for each in lifted) or "Nothing was tripped.")
        if spend:
            try:
                archive = engine.clear_spend()
            except OSError as error:
                raise ConfigError(f"No total was cleared, as the ledger can't be moved: {error.strerror}") from None
            require_stored(engine)
            print("Every total is now $0.00." + (f" The old ledger is {archive}" if archive else ""))
        print(f"Ledger: {engine.state.ledger.path}")
