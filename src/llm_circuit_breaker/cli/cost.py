"""`llm-cb cost`."""

import json
import time

from .options import ConfigOption, JsonOption, LedgerOption, chosen_config, ledger_to_report


def cost(ledger: LedgerOption = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show where the money went."""
    from ..engine.report import read_summary, report_of

    settings = chosen_config(config)
    path, _ = ledger_to_report(settings, ledger, config_was_chosen=config is not None)
    print(json.dumps(report_of(read_summary(path, settings.limits.timezone), time.time()), indent=2))
