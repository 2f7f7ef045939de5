"""`llm-cb status`."""

import json
from argparse import ArgumentParser
from pathlib import Path

from .options import add_options, shared_engine


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config", "--ledger", "--json")


def status(config: Path | None, ledger: Path | None, as_json: bool) -> None:
    """Show whether the breaker is tripped, and what is spent against each limit."""
    from ..engine.status import status_of

    with shared_engine(config, ledger) as engine:
        state = status_of(engine)
    if as_json:
        print(json.dumps(state, indent=2))
    else:
        from .status_view import print_status

        print_status(state, engine.rules.calendar)
