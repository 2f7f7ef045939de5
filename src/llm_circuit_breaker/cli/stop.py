"""`llm-cb stop`."""

from .options import ConfigOption, LedgerOption, require_store, shared_engine
from .reset import require_stored


def stop(config: ConfigOption = None, ledger: LedgerOption = None) -> None:
    """Trip the breaker for every process that shares the ledger."""
    with shared_engine(config, ledger) as engine:
        require_store(engine)
        engine.stop()
        require_stored(engine)
        print(f"Stopped. New calls are refused until `llm-cb reset`.\nLedger: {engine.state.ledger.path}")
