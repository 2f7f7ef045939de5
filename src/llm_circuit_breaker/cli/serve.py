"""`llm-cb serve`."""

import logging
import os
import signal
from argparse import ArgumentParser
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.config import ledger_path_for
from ..engine.config_file import config_path_for
from ..store.problems import log
from .options import add_options, chosen_config

if TYPE_CHECKING:
    from ..server.service import Service
    from .serving.reload import ConfigWatch


def arguments(parser: ArgumentParser) -> None:
    add_options(parser, "--config", "--ledger", "--local", "--port", "--admin-port")
    parser.add_argument("--host", default="127.0.0.1", help="The address of both ports. Default: %(default)s.")


def serve(config: Path | None, ledger: Path | None, local: str | None, host: str, port: int, admin_port: int) -> None:
    """Run the proxy and its dashboard. Changes to the config take effect while it runs."""
    from ..engine.engine import Engine
    from ..server.service import Service, run_loop
    from .serving.log import ProxyLog
    from .serving.reload import ConfigWatch

    watch = ConfigWatch(config, ledger, local)
    settings = chosen_config(config, local)
    with closing(ProxyLog()) as proxy_log:
        logging.basicConfig(format="%(message)s", handlers=[proxy_log], force=True)
        log.setLevel(logging.INFO)  # ours alone: an HTTP client would log a webhook's secret URL
        engine = Engine(settings, ledger_path_for(settings, ledger))
        engine.on_line.append(proxy_log.add_call)
        run_loop(_serve(Service(engine, host, port, admin_port), watch, config_path_for(config)))


async def _serve(service: "Service", watch: "ConfigWatch", config_path: "Path | None") -> None:
    import asyncio

    from .serving.banner import banner

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(signum: int) -> None:
        if stopping.is_set():
            service.engine.close()  # books the calls in flight
            logging.shutdown()
            os._exit(128 + signum)
        stopping.set()

    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, lambda signum, _: loop.call_soon_threadsafe(on_signal, signum))
    async with service:
        print(banner(service, config_path), flush=True)
        watching = asyncio.create_task(watch.follow(service))
        await stopping.wait()
        watching.cancel()
        if service.engine.book.state.holds:
            log.info("Stopping. Calls in flight get %g s; a second signal ends them now.", service.drain_seconds)
