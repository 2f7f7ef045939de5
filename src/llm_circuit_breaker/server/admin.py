"""The admin port: status, reset and stop. Nothing here can change a limit."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler

from ..core.errors import ConfigError
from ..engine.engine import Engine
from ..engine.status import status_of
from .access import Access


class Admin:
    def __init__(self, engine: Engine, access: Access, run: str | None) -> None:
        self._engine, self.access, self._run = engine, access, run
        self.app = web.Application(middlewares=[self._guard])
        self.app.add_routes(
            [
                web.get("/api/status", self._status),
                web.post("/api/reset", self._reset),
                web.post("/api/stop", self._stop),
                web.get("/healthz", self._health),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path != "/healthz" and (refusal := self.access.refusal(request.headers)):
            return web.json_response({"error": refusal[1]}, status=refusal[0])
        return await handler(request)

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(status_of, self._engine, self._run))

    async def _reset(self, request: web.Request) -> web.Response:
        try:
            lifted = await asyncio.to_thread(self._engine.reset, request.query.get("trip"))
        except ConfigError as error:
            return web.json_response({"error": str(error)}, status=404)
        return web.json_response({"status": "reset", "message": f"Trips lifted: {len(lifted)}. Budgets are unchanged."})

    async def _stop(self, _: web.Request) -> web.Response:
        await asyncio.to_thread(self._engine.stop)
        return web.json_response({"status": "stopped", "message": "Calls are refused until a reset."})

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})
