"""`llm-cb stop`."""

from argparse import ArgumentParser
from pathlib import Path

from .options import add_options, require_store, require_stored, shared_engine


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config", "--ledger")


def stop(config: Path | None, ledger: Path | None) -> None:
    """Trip the breaker for every process that shares the ledger."""
    with shared_engine(config, ledger) as engine:
        require_store(engine)
        engine.stop()
        require_stored(engine)
        print(f"Stopped. New calls are refused until `llm-cb reset`.\nLedger: {engine.state.ledger.path}")
