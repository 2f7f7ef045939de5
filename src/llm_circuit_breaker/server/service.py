"""A running proxy with its admin port, from start to a clean stop."""

import asyncio
import gc
import os
import sys
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from aiohttp import web

from ..core.errors import ConfigError
from ..engine.config import Config
from ..engine.engine import Engine
from ..engine.notifier import Notifier, check_notifications
from .access import Access
from .admin import Admin
from .proxy import Proxy
from .upstream import open_session

DRAIN_SECONDS = 30.0

_T = TypeVar("_T")


class Service:
    """An async context manager. Port 0 picks a free port, and `admin_port=None` opens none."""

    def __init__(
        self,
        engine: Engine,
        host: str = "127.0.0.1",
        port: int = 0,
        admin_port: int | None = 0,
        run: str | None = None,
    ) -> None:
        self.engine, self._host, self._ports, self._run = engine, host, (port, admin_port), run
        self.url = self.admin_url = ""
        self.drain_seconds = DRAIN_SECONDS

    async def __aenter__(self) -> Self:
        engine, (port, admin_port) = self.engine, self._ports
        async with AsyncExitStack() as stack:
            self._notifier = Notifier(engine.config.notifications)
            stack.callback(self._notifier.close)
            stack.callback(engine.close)
            engine.on_notice.append(self._notifier.send)
            access = Access(engine.config, self._host)
            self.proxy = Proxy(engine, await stack.enter_async_context(open_session()), access, self._run)
            self.admin = Admin(engine, access, self._run)
            if admin_port is not None:
                runner = web.AppRunner(self.admin.app, access_log=None, shutdown_timeout=1)
                self.admin_url = await self._listen(stack, runner, admin_port, "--admin-port")
            server = web.Server(self.proxy.handle, handler_cancellation=True, auto_decompress=False, access_log=None)
            self._server = server
            # aiohttp waits this long twice over before it cancels a handler that is writing a reply.
            proxy_runner = web.ServerRunner(server, shutdown_timeout=self.drain_seconds / 2)
            self.url = await self._listen(stack, proxy_runner, port, "--port")
            self.admin.proxy_url = self.url
            engine.keep_ticking()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def requests(self) -> int:
        """All that have reached the proxy's port."""
        return self._server.requests_count

    def configure(self, config: Config) -> None:
        """Calls in flight are untouched. On ConfigError nothing has changed."""
        check_notifications(config.notifications)
        access = Access(config, self._host)
        self.proxy.configure(config, access)
        self.admin.access, self._notifier.settings = access, config.notifications
        self.engine.configure(config)

    async def _listen(self, stack: AsyncExitStack, runner: web.BaseRunner, port: int, option: str) -> str:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, self._host, port, backlog=2048).start()
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
            raise ConfigError(
                f"Can't listen on {self._host}:{port} ({why}). Choose another {option} or --host"
            ) from None
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._host, self._host)
        return f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"


def run_loop(main: Coroutine[Any, Any, _T]) -> _T:
    gc.set_threshold(10_000)  # by default every few calls in flight would set off a collection
    if sys.platform == "win32":
        return asyncio.run(main)
    import resource

    import uvloop

    # Each stream takes two sockets, and the usual soft limit is 1,024 or even 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 65_536)), hard))
    return uvloop.run(main)
