"""The mock provider behind every gateway: `python -m bench.provider PORT`."""

import asyncio
import json
import sys
from functools import cache

import uvloop
from aiohttp import web

from tests.support.replies import BODIES, EVENTS, Answer

from .traffic import MODELS, events_asked_for

PACE_SECONDS = 0.01
_PROTOCOLS = (("/messages", "messages"), ("/responses", "responses"), ("enerateContent", "gemini"), ("", "chat"))


@cache
def _events(protocol: str, count: int) -> list[bytes]:
    return EVENTS[protocol](Answer(" ".join(f"w{n % 1000}" for n in range(count)), 20, count), MODELS[protocol])


@cache
def _burst(protocol: str, count: int) -> bytes:
    """Each event is an HTTP chunk of its own, as providers send them, but all in one write."""
    return b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in _events(protocol, count))


@cache
def _body(protocol: str) -> bytes:
    return json.dumps(BODIES[protocol](Answer(input_tokens=20, output_tokens=5), MODELS[protocol])).encode()


async def handle(request: web.BaseRequest) -> web.StreamResponse:
    body = await request.content.read()
    if request.method != "POST":
        return web.Response(status=404)
    protocol = next(name for end, name in _PROTOCOLS if request.path.endswith(end))
    if b'"stream":true' not in body and b'"stream": true' not in body and ":stream" not in request.path:
        return web.Response(body=_body(protocol), content_type="application/json")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    if len(body) < 1000 and b"Paced" in body:
        for event in _events(protocol, 200):
            await response.write(event)
            await asyncio.sleep(PACE_SECONDS)
    elif request.transport is not None:
        request.transport.write(_burst(protocol, events_asked_for(body)))
    return response


async def main(port: int) -> None:
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
