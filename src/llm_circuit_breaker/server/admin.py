"""The admin port: the dashboard, status, metrics, reset and stop. Nothing here can change a limit."""

import asyncio
from importlib.resources import files
from pathlib import PurePath
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.typedefs import Handler

from ..core.errors import ConfigError
from ..engine.engine import Engine
from ..engine.status import status_of
from .access import TOKEN_HEADER, Access
from .dashboard.chart import SPANS
from .dashboard.ledger_view import LedgerView
from .dashboard.page import page_data

if TYPE_CHECKING:
    from .metrics import Metrics

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


class Admin:
    def __init__(self, engine: Engine, access: Access, run: str | None) -> None:
        self._engine, self.access, self._run = engine, access, run
        self.proxy_url = ""
        self._ledger = LedgerView(engine)
        self._metrics: Metrics | None = None
        self.app = web.Application(middlewares=[self._guard])
        self.app.on_response_prepare.append(_add_headers)
        self.app.on_cleanup.append(self._close)
        self.app.add_routes(
            [
                web.get("/", _page),
                web.get("/static/{name}", _asset),
                web.get("/api/status", self._status),
                web.get("/api/dashboard", self._dashboard),
                web.post("/api/reset", self._reset),
                web.post("/api/stop", self._stop),
                web.get("/metrics", self._scrape),
                web.get("/healthz", _health),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        route, headers = request.match_info.handler, request.headers
        if route in (_health, _asset):  # the same for everyone, so they tell nothing
            return await handler(request)
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        bearer = credentials.strip() if scheme.lower() == "bearer" and TOKEN_HEADER not in headers else None
        refusal = self.access.refusal(headers, bearer, linkable=route is _page)
        if refusal is None:
            return await handler(request)
        status, message = refusal
        # The page holds no data, and asks for the token itself.
        response = _file("index.html") if status == 401 and route is _page else web.json_response({"error": message})
        response.set_status(status)
        if status == 401:
            response.headers["www-authenticate"] = "Bearer"
        return response

    async def _status(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(status_of, self._engine, self._run))

    async def _dashboard(self, request: web.Request) -> web.Response:
        span = request.query.get("span", "hour")
        if span not in SPANS:
            return web.json_response({"error": f"`span` must be one of {', '.join(SPANS)}."}, status=400)
        data = await asyncio.to_thread(page_data, self._engine, self._run, await self._ledger.current(), span)
        return web.json_response({**data, "proxy_url": self.proxy_url, "needs_token": self.access.token is not None})

    async def _reset(self, request: web.Request) -> web.Response:
        try:
            lifted = await asyncio.to_thread(self._engine.reset, request.query.get("trip"))
        except ConfigError as error:
            return web.json_response({"error": str(error)}, status=404)
        return self._done("reset", f"Trips lifted: {len(lifted)}. Budgets are unchanged.")

    async def _stop(self, _: web.Request) -> web.Response:
        await asyncio.to_thread(self._engine.stop)
        return self._done("stopped", "New paid calls are refused until a reset.")

    def _done(self, status: str, message: str) -> web.Response:
        if not self._engine.state.journal.healthy:
            message += " The store is not available, so other processes will follow only when it is back."
        return web.json_response({"status": status, "message": message})

    async def _scrape(self, _: web.Request) -> web.Response:
        ledger = await self._ledger.current()

        def scrape() -> web.Response:
            from .metrics import CONTENT_TYPE, Metrics

            self._metrics = self._metrics or Metrics()
            body = self._metrics.text(status_of(self._engine, self._run), ledger.by_tier)
            return web.Response(body=body, headers={"content-type": CONTENT_TYPE})

        return await asyncio.to_thread(scrape)

    async def _close(self, _: web.Application) -> None:
        await self._ledger.close()


async def _page(_: web.Request) -> web.Response:
    return _file("index.html")


async def _asset(request: web.Request) -> web.Response:
    return _file(request.match_info["name"])


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _file(name: str) -> web.Response:
    for file in (files(__package__) / "dashboard" / "static").iterdir():
        if file.name == name:
            content_type = _CONTENT_TYPES[PurePath(name).suffix]
            return web.Response(body=file.read_bytes(), content_type=content_type, charset="utf-8")
    raise web.HTTPNotFound
