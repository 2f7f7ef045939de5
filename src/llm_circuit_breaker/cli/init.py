"""`llm-cb init`."""

import os
import shlex
from argparse import ArgumentParser
from pathlib import Path

from ..core.errors import ConfigError
from ..engine.config import Config, default_config_path, ledger_path_for
from ..engine.config_file import config_path_for
from .options import add_options

TEMPLATE = Path(__file__).with_name("config_template.yaml")


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config")


def init(config: Path | None) -> None:
    """Write a commented config with the defaults. An existing file is never overwritten."""
    path = config_path_for(config) or default_config_path()
    if os.path.lexists(path):
        raise ConfigError(f"{path} already exists, and was left as it is. `llm-cb doctor` checks it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Private, as a webhook's URL or a store's password may go in it.
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(TEMPLATE.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}") from None
    option = "" if config is None else f" --config {shlex.quote(str(path))}"
    print(f"Wrote {path}\nLedger: {ledger_path_for(Config())}")
    print(f"Set your limits there, then check them with `llm-cb doctor{option}`.")
