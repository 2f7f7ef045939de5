"""A mock provider on loopback that speaks every protocol and keeps its own bill."""

import asyncio
import dataclasses
import inspect
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web

from .background import BackgroundLoop
from .replies import BODIES, EVENTS, Answer

_PROTOCOLS = {
    "/messages": "messages",
    "/chat/completions": "chat",
    "/responses": "responses",
    "enerateContent": "gemini",
    "/api/chat": "ollama",
}


@dataclass
class Seen:
    request: web.BaseRequest
    body: bytes  # as it arrived, still compressed
    cut: bool = False  # the proxy hung up before the reply ended

    @property
    def path(self):
        return self.request.raw_path

    @property
    def headers(self):
        return self.request.headers

    @cached_property
    def json(self):
        with suppress(ValueError):
            return json.loads(self.body)
        return {}

    @property
    def protocol(self):
        ends = (name for end, name in _PROTOCOLS.items() if self.request.path.endswith(end))
        return next(ends, None) if self.request.method == "POST" else None

    @property
    def model(self):
        return self.json.get("model") or self.request.path.rpartition("/")[2].partition(":")[0]

    @property
    def streamed(self):
        return bool(self.json.get("stream")) or ":stream" in self.request.path

    @property
    def cap(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        caps = [*map(self.json.get, names), self.json.get("generationConfig", {}).get("maxOutputTokens")]
        return next(filter(None, caps), None)


@dataclass
class Raw:
    """A reply given as bytes. A chunk may also be a number of seconds to wait, or a threading.Event to wait for."""

    chunks: list
    content_type: str = "text/event-stream"
    status: int = 200
    headers: dict = dataclasses.field(default_factory=dict)
    cut: bool = False  # drop the connection instead of ending the reply


def error(status, message="It went wrong.", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


class MockProvider:
    """`answer` is an Answer, or a function (plain or async) of a Seen that gives an Answer, a Raw or a response.

    The function is asked about paid routes alone, unless `script_all` is set. `bill` is at $3 in and $15 out,
    and counts a call in full as soon as it is accepted.
    """

    def __init__(self, answer=None, port=0):
        self.answer = answer or Answer()
        self.script_all = False
        self.seen = []
        self.bill = 0.0
        self.in_flight = self.most_in_flight = 0
        self.ollama_show = {"capabilities": ["completion", "tools"], "model_info": {"llama.context_length": 32768}}
        self._background = BackgroundLoop()
        self.url = self._background.run(self._start(port))

    @property
    def calls(self):
        return [seen for seen in self.seen if seen.protocol]

    def close(self):
        self._background.run(self._runner.cleanup())
        self._background.close()

    async def _start(self, port):
        server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        seen = Seen(request, await request.content.read())
        self.seen.append(seen)
        if seen.protocol is None and not self.script_all:
            return self._free_route(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            answer = self.answer(seen) if callable(self.answer) else self.answer
            answer = await answer if inspect.isawaitable(answer) else answer
            if isinstance(answer, Answer):
                answer = await self._bill_and_write(seen, answer)
            return await _send(request, answer) if isinstance(answer, Raw) else answer
        except (asyncio.CancelledError, ConnectionError):
            seen.cut = True
            raise
        finally:
            self.in_flight -= 1

    def _free_route(self, request):
        if request.path == "/api/show":
            return web.json_response(self.ollama_show)
        if request.path.endswith(("count_tokens", "input_tokens")):
            return web.json_response({"input_tokens": 42})
        if request.path.endswith("/models"):
            return web.json_response({"object": "list", "data": [{"id": "m", "object": "model"}]})
        return error(404, "No such route.")

    async def _bill_and_write(self, seen, answer):
        answer = dataclasses.replace(answer, output_tokens=min(answer.output_tokens, seen.cap or answer.output_tokens))
        self.bill += answer.cost
        if answer.delay:
            await asyncio.sleep(answer.delay)
        if not seen.streamed:
            return web.json_response(BODIES[seen.protocol](answer, seen.model))
        chunks = EVENTS[seen.protocol](answer, seen.model, seen.json)
        if answer.chunk_delay:
            chunks = [each for chunk in chunks for each in (answer.chunk_delay, chunk)][1:]
        return Raw(chunks, "application/x-ndjson" if seen.protocol == "ollama" else "text/event-stream")


async def _send(request, raw):
    response = web.StreamResponse(status=raw.status, headers={"content-type": raw.content_type, **raw.headers})
    await response.prepare(request)
    for chunk in raw.chunks:
        if isinstance(chunk, bytes):
            await response.write(chunk)
        elif isinstance(chunk, int | float):
            await asyncio.sleep(chunk)
        else:
            while not chunk.is_set():
                await asyncio.sleep(0.005)
    if raw.cut:
        request.transport.close()
    else:
        await response.write_eof()
    return response
