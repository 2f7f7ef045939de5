"""`llm-cb doctor`."""

import logging
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..core.errors import ConfigError
from ..engine.config import Config, ledger_path_for
from ..engine.config_file import config_path_for
from ..engine.providers import Providers
from .checks.finding import Finding
from .options import add_options, chosen_config
from .text import printable


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config", "--ledger", "--local", "--port", "--admin-port")


def doctor(config: Path | None, ledger: Path | None, local: str | None, port: int, admin_port: int) -> int:
    """Check the set-up, and say how to fix it. Exits with 1 if something won't work. Calls no paid provider."""
    logging.disable(logging.WARNING)  # what the engine would log is among the findings
    levels = []
    for finding in _findings(config, ledger, local, port, admin_port):
        levels.append(finding.level)
        print(f"{finding.level:<5} {finding.subject:<9} {printable(finding.text)}", flush=True)
        if finding.fix:
            print(f"{'':<15} {printable(finding.fix)}")
    print(f"\nFailures: {levels.count('FAIL')}. Warnings: {levels.count('warn')}.")
    return int("FAIL" in levels)


def _findings(chosen: Path | None, ledger: Path | None, local: str | None, *ports: int) -> Iterator[Finding]:
    from ..engine.notifier import check_notifications
    from ..server.access import Access
    from .checks.shell import Shell
    from .serving.banner import rules_in_words

    token = None
    try:
        config = chosen_config(chosen, local)
        check_notifications(config.notifications)
        token, rules = Access(config, "127.0.0.1").token, rules_in_words(config)
    except ConfigError as error:
        yield Finding("FAIL", "Config", str(error), "Correct that, then check again for the ledger and the fallbacks.")
    else:
        yield Finding("ok", "Config", str(config_path_for(chosen) or "none, so the defaults; `llm-cb init` writes one"))
        for subject, text in rules:
            if subject != "Fallback" or not config.fallback:
                yield Finding("warn" if text.startswith(("none", "nothing")) else "ok", subject, text)
        yield from _with_engine(config, ledger_path_for(config, ledger))
    shell = Shell(ports[0], ports[1], token)
    yield from shell.check_ports()
    yield from shell.check_variables()


def _with_engine(config: Config, ledger: Path) -> Iterator[Finding]:
    import asyncio

    from ..engine.engine import Engine
    from .checks.state import check_state
    from .checks.tiers import check_tiers

    try:
        engine = Engine(config, ledger, ticks=False)
    except ConfigError as error:
        yield Finding("FAIL", "Ledger", str(error), "Correct that, then check again for the fallbacks.")
        return
    with closing(engine):
        yield from check_state(engine)
        yield from asyncio.run(check_tiers(engine, Providers(config).fallbacks()))
