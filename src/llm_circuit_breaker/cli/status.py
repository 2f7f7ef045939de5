"""`llm-cb status`."""

import json

from .options import ConfigOption, JsonOption, LedgerOption, shared_engine


def status(config: ConfigOption = None, ledger: LedgerOption = None, as_json: JsonOption = False) -> None:
    """Show whether the breaker is tripped, and what is spent against each limit."""
    from ..engine.status import status_of

    with shared_engine(config, ledger) as engine:
        state = status_of(engine)
    if as_json:
        print(json.dumps(state, indent=2))
    else:
        from .status_view import print_status

        print_status(state, engine.rules.calendar)
