"""`llm-cb serve`."""

import asyncio
import logging
import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ..engine.config import ledger_path_for
from .options import ConfigOption, LedgerOption, LocalOption, chosen_config

if TYPE_CHECKING:
    from ..server.service import Service


def serve(
    config: ConfigOption = None,
    host: Annotated[str, typer.Option(help="The address of both ports.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The proxy's port.")] = 8530,
    admin_port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 8531,
    ledger: LedgerOption = None,
    local: LocalOption = None,
) -> None:
    """Run the proxy and its dashboard."""
    from ..engine.engine import Engine
    from ..server.service import Service, run_loop

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", level=logging.INFO, force=True)
    settings = chosen_config(config, local)
    run_loop(_serve(Service(Engine(settings, ledger_path_for(settings, ledger)), host, port, admin_port)))


async def _serve(service: "Service") -> None:
    stopping = asyncio.Event()
    for signum in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # Windows, where Ctrl-C cancels this task instead
            asyncio.get_running_loop().add_signal_handler(signum, stopping.set)
    async with service:
        print(f"Proxy      {service.url}\nDashboard  {service.admin_url}", flush=True)
        print(f"Ledger     {service.engine.state.ledger.path}", flush=True)
        await stopping.wait()
