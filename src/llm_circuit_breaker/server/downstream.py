"""Writes a reply to the client: each chunk at once, at the client's pace, with pings while a fallback thinks."""

import asyncio
from contextlib import suppress

from aiohttp import web

from ..engine.io import Broken, Reply
from ..engine.legs.request import end_to_end
from ..engine.relay import Relay, tier_headers
from ..wire import sse
from ..wire.codecs import decoder_for
from ..wire.responses import RESPONSES
from ..wire.values import as_dict, parse

HOLD_HEADERS_SECONDS = 240.0  # until then a failure can still be an error status
PING_SECONDS = 15.0
_RESPONSES_KEEPALIVE = sse.event({"type": "keepalive"}, "keepalive")


def whole_response(reply: Reply) -> web.Response:
    headers = end_to_end(reply.headers, keep_ours=True)
    return web.Response(status=reply.status, headers=headers, body=reply.first)


class Downstream:
    _response: web.StreamResponse | None = None
    _pinger: asyncio.Task[None] | None = None
    _timer: asyncio.TimerHandle | None = None
    _last_written = b"\n\n"
    _writes = 0

    def __init__(self, request: web.BaseRequest, relay: Relay) -> None:
        self._request, self._relay = request, relay

    async def serve(self) -> web.StreamResponse:
        reply = None
        try:
            reply = await self._relay.answer(self._start_timer)
            if self._response is None and (reply.rest is None or reply.rest.done):
                return whole_response(reply)
            return await self._stream(reply)
        finally:
            if self._timer is not None:
                self._timer.cancel()
            if self._pinger is not None:
                self._pinger.cancel()
            if reply is not None and reply.rest is not None:
                await reply.rest.close()

    async def _stream(self, reply: Reply) -> web.StreamResponse:
        response, decoder = self._response, None
        chunk, rest = reply.first, reply.rest
        try:
            if response is None:
                headers = end_to_end(reply.headers, keep_ours=True)
                response = self._response = web.StreamResponse(status=reply.status, headers=headers)
                await response.prepare(self._request)
                plain_events = "content-encoding" not in headers and "event-stream" in response.content_type
                self._relay.wants_events = plain_events and self._is_slow_tier()
                self._keep_alive()
            else:  # the pings have already promised a plain stream of events
                decoder = decoder_for(reply.headers.get("content-encoding"))
                if reply.status != 200:
                    body = b"".join(decoder.feed(chunk)) if decoder else chunk
                    error = as_dict(parse(body)) or self._relay.protocol.error(502, "api_error", f"HTTP {reply.status}")
                    chunk, decoder = self._relay.protocol.stream_error(error), None
            write = self._request.writer.write  # the response's own only adds checks, on every event
            while True:
                if decoder is not None:
                    chunk = b"".join(decoder.feed(chunk))
                if rest is None or rest.done:
                    self._relay.wants_events = False
                    await response.write_eof(chunk)
                    return response
                if chunk:
                    self._last_written = chunk
                    self._writes += 1
                    await write(chunk)
                chunk = await rest.read()
        except (Broken, ConnectionError):
            # Without the closing chunk, the client can tell that the reply was cut.
            if self._request.transport is not None:
                self._request.transport.close()
            assert response is not None
            return response

    def _is_slow_tier(self) -> bool:
        """A paid provider's own stream is left exactly as it is."""
        walk = self._relay.walk
        return walk is not None and walk.call.ticket is not None and (walk.on_fallback or walk.call.ticket.quote.local)

    def _start_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(HOLD_HEADERS_SECONDS, self._keep_alive)

    def _keep_alive(self) -> None:
        if self._pinger is None and self._relay.wants_events:
            self._pinger = asyncio.create_task(self._ping())

    async def _ping(self) -> None:
        writes_seen = self._writes if self._response is None else -1
        with suppress(ConnectionError):
            while self._relay.wants_events:
                if self._response is None and self._is_slow_tier():
                    await self._promise_events()
                between_events = self._last_written.endswith((b"\n\n", b"\n\r\n"))
                if self._response is not None and writes_seen == self._writes and between_events:
                    await self._response.write(self._ping_event())
                writes_seen = self._writes
                await asyncio.sleep(PING_SECONDS)

    def _ping_event(self) -> bytes:
        """Codex gives up after five minutes of mere comments, but SDKs take no event before `response.created`."""
        protocol = self._relay.protocol
        return _RESPONSES_KEEPALIVE if protocol is RESPONSES and self._writes else protocol.ping

    async def _promise_events(self) -> None:
        assert self._relay.walk is not None and self._relay.walk.call.ticket is not None
        headers = {"content-type": "text/event-stream", **tier_headers(self._relay.walk.call.ticket)}
        self._response = web.StreamResponse(headers=headers)
        await self._response.prepare(self._request)
