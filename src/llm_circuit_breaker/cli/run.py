"""`llm-cb run`."""

import os
import secrets
import time
from argparse import REMAINDER, ArgumentParser
from pathlib import Path

from ..core.errors import ConfigError
from ..core.money import MAX_USD, to_nanos
from ..core.names import MAX_NAME_LENGTH, clean_name
from ..engine.config import ledger_path_for
from .options import add_options, chosen_config


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--budget", type=float, metavar="USD", help="The most that this run may spend, within your other limits."
    )
    parser.add_argument("--name", help="The run's name in the ledger. Default: a new one.")
    add_options(parser, "--config", "--ledger", "--local")
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND", help="After --: the command and its arguments.")


def run(
    command: list[str],
    budget: float | None,
    name: str | None,
    config: Path | None,
    ledger: Path | None,
    local: str | None,
) -> int:
    """Guard one command, and print a receipt. Exits with the command's code, or 3 if a call was refused."""
    from ..server.service import run_loop
    from .agents.pointer import command_of
    from .running.session import guard

    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise ConfigError("Give the COMMAND to guard, as in: llm-cb run --budget 2 -- claude")
    if budget is not None and not 0 <= budget <= MAX_USD:
        raise ConfigError(f"--budget must be a number of dollars from 0 to {MAX_USD:,.0f}, such as 2 or 0.50")
    if name is not None and (not name.strip() or name != clean_name(name)):
        raise ConfigError(f"--name must be 1 to {MAX_NAME_LENGTH} printable characters")
    settings = chosen_config(config, local)
    parsed = command_of(command, dict(os.environ), os.getcwd())
    name = name or f"{clean_name(parsed.name[:40])}-{time.strftime('%m%d-%H%M')}-{secrets.token_hex(3)}"
    limit = None if budget is None else to_nanos(budget)
    return run_loop(guard(parsed, settings, ledger_path_for(settings, ledger), name, limit))
