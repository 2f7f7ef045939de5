"""One guarded command, from the start of its proxy to its receipt."""

import logging
import os
import secrets
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from ...core.limits import ALL_OFF
from ...core.money import Nanos
from ...engine.config import Config, Notifications
from ...engine.engine import Engine
from ...engine.providers import Providers
from ...server.service import Service
from ...store.problems import log
from ..agents import script
from ..agents.command import Command
from ..agents.files import FOLDER_PREFIX
from ..agents.pointer import agent_of
from ..agents.upstreams import Upstreams
from .budget import RunRules
from .child import NotStarted, run_to_end
from .launcher import Launcher, OuterRun
from .receipt import Receipt

REFUSED = 3
_DRAIN_SECONDS = 2  # only what the command left running in the background can still be calling
_TOKEN_VARIABLE = "LLM_CB_RUN_TOKEN"


async def guard(command: Command, config: Config, ledger: Path, name: str, budget: Nanos | None) -> int:
    """Returns our exit code."""
    receipt, outer = Receipt(name, budget), OuterRun.find()
    with tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX, ignore_cleanup_errors=True) as temporary:
        folder, shown_ledger = Path(temporary), str(ledger)
        if outer is not None:
            if outer.ledger != str(ledger):
                log.warning("Inside another run, calls are booked on its ledger. %s is not read or written.", ledger)
            config, ledger = _only_budgets(config), folder / "spend.jsonl"
            shown_ledger = f"{outer.ledger}, under the run that this one is inside"
        config, token_prefix = _with_own_token(config)
        service = Service(_engine(config, ledger, receipt, budget), admin_port=None, run=name)
        service.drain_seconds = _DRAIN_SECONDS
        async with service:
            service.proxy.on_refusal.append(receipt.add_refusal)
            outer_url = outer.proxy_url if outer else None
            upstreams = Upstreams(service.url + token_prefix, service.proxy.providers, outer_url)
            launcher = Launcher(upstreams, folder, outer.ledger if outer else shown_ledger, outer)
            with closing(await launcher.listen()):
                pointed = launcher.first(command)
                if agent_of(command) is None and (warning := script.warning(command)):
                    log.warning("%s", warning)
                if sys.stderr.isatty():
                    logging.getLogger().handlers[:] = [receipt]
                try:
                    code = await run_to_end(pointed, service.engine.lock)
                except NotStarted as error:
                    _say(f"llm-cb: {error}")
                    return error.code
    _say(receipt.text(command.name, code, service.requests, shown_ledger))
    return REFUSED if receipt.refusals else code if code >= 0 else 128 - code


def _engine(config: Config, ledger: Path, receipt: Receipt, budget: Nanos | None) -> Engine:
    engine = Engine(config, ledger)
    engine.on_line.append(receipt.add_line)
    if budget is not None:
        rules = RunRules(config.limits, receipt.run, budget, engine.book.spent_by_run(receipt.run), engine.now())
        engine.enforce(rules)
    return engine


def _only_budgets(config: Config) -> Config:
    """Inside another run, calls go on through its proxy, which books them and stops runaways."""
    tiers = zip(config.fallback, Providers(config).fallbacks(), strict=True)
    return replace(
        config,
        limits=replace(config.limits, **{key: None for key in ALL_OFF if key.startswith("max_")}),
        fallback=tuple(tier for tier, target in tiers if target.local),  # a paid one would go around it
        notifications=Notifications(system_bell=False),
        store_url=None,
    )


def _with_own_token(config: Config) -> tuple[Config, str]:
    """Agents print their base URL, so the user's lasting token stays out of it."""
    if config.admin_token_env is None:
        return config, ""
    token = os.environ[_TOKEN_VARIABLE] = secrets.token_hex(16)
    return replace(config, admin_token_env=_TOKEN_VARIABLE), f"/token/{token}"


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        print(text, file=sys.stderr, flush=True)
