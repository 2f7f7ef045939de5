"""Options that several commands share, and what they select."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..core.errors import ConfigError
from ..engine.config import DEFAULT_LEDGER, Config, FallbackTier, ledger_path_for
from ..engine.config_file import config_path_for, load_config
from ..engine.providers import provider_at

if TYPE_CHECKING:
    from ..engine.engine import Engine


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
            raise ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return parse


port_number = whole_number(0, 65535)

_FILE = {"type": Path, "metavar": "FILE"}
_PORT = {"type": port_number, "metavar": "PORT"}
_SHARED: dict[str, dict[str, Any]] = {
    "--config": {**_FILE, "help": "The config. Default: $LLM_CB_CONFIG, else your config folder's."},
    "--ledger": {**_FILE, "help": "The ledger. Default: the config's, else your data folder's."},
    "--local": {"metavar": "MODEL", "help": "An Ollama model to use as the last fallback."},
    "--port": {**_PORT, "default": 8530, "help": "The proxy's port. Default: %(default)s."},
    "--admin-port": {**_PORT, "default": 8531, "help": "The dashboard's port. Default: %(default)s."},
    "--json": {"dest": "as_json", "action": "store_true", "help": "Print JSON."},
}


def add_options(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED[name])


def chosen_config(path: Path | None, local: str | None = None) -> Config:
    config = load_config(config_path_for(path))
    if local is None:
        return config
    if not local.strip():
        raise ConfigError("--local needs the name of an Ollama model, such as qwen3:8b")
    address = None if "ollama" in config.routing.providers else _ollama_host()
    return replace(config, fallback=(*config.fallback, FallbackTier("ollama", local.strip(), base_url=address)))


def _ollama_host() -> str | None:
    """As Ollama reads it: a URL, a host, a host and port, or `:PORT`."""
    value = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    if not value:
        return None
    if "://" not in value:
        host, slash, path = value.partition("/")
        host = f"[{host}]" if host.count(":") > 1 and "[" not in host else host
        port = "" if re.search(r":[^:\]]*$", host) else ":11434"
        value = f"http://{host}{port}{slash}{path}"
    # An address to listen on is none to connect to.
    value = re.sub(r"//(?:0\.0\.0\.0|\[::\]|)(?=[:/]|$)", "//127.0.0.1", value, count=1)
    provider_at("ollama", value, key="OLLAMA_HOST")  # refuses what is no URL
    return value


def ledger_to_report(
    config: Config, chosen: Path | None, *, config_was_chosen: bool = False
) -> tuple[Path, Path | None]:
    """Reports prefer the library's ledger in this folder. Returns that and the ledger passed over, if any."""
    usual = ledger_path_for(config, chosen)
    nearby = Path(DEFAULT_LEDGER).resolve()
    if chosen or (config_was_chosen and config.ledger_path) or nearby == usual or not nearby.is_file():
        return usual, None
    return nearby, usual


@contextmanager
def shared_engine(config_path: Path | None, ledger: Path | None) -> Iterator["Engine"]:
    """For a command that acts on the store and exits."""
    from ..engine.engine import Engine
    from ..engine.notifier import Notifier

    config = chosen_config(config_path)
    with (
        closing(Notifier(config.notifications)) as notifier,
        closing(Engine(config, ledger_path_for(config, ledger), ticks=False)) as engine,
    ):
        engine.on_notice.append(notifier.send)
        yield engine


def require_store(engine: "Engine") -> None:
    """A change that only this short-lived process knows of would look done and do nothing."""
    if not engine.state.journal.healthy:
        raise ConfigError(f"The store {engine.state.store.description} is not available, so nothing was changed.")


def require_stored(engine: "Engine") -> None:
    """A store that could be read may still refuse a change, as on a full disk."""
    if not engine.state.journal.healthy:
        raise ConfigError(f"The store {engine.state.store.description} did not take the change. Try again when it can.")
