"""The demo's stand-ins: a paid provider, a local model, an agent and a clock."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp import web
from msgspec import Struct

from ...core.money import Nanos, to_nanos
from ...engine.config import ModelPrice

PAID_MODEL = "claude-sonnet-4-5"
LOCAL_MODEL = "qwen3:8b"
PRICE = ModelPrice(3, 15, 0.3, 3.75)

_BYTES_PER_TOKEN = 3
_SYSTEM_PROMPT = "You are a coding agent. " * 3200  # as long as a real one with its tools
_TOOLS = [{"type": "function", "function": {"name": name}} for name in ("read", "edit", "bash")]


class Step(Struct, frozen=True):
    """A tool call that the model will make, and what the tool will answer."""

    tool: str
    target: str
    result: str
    output_tokens: int = 400
    seconds: float = 100


class Answer(Struct, frozen=True):
    status: int
    tier: str
    error: dict[str, str]


class Clock:
    """Runs behind the real one, and skips ahead in place of waiting."""

    def __init__(self, behind: float) -> None:
        self.behind = behind

    def __call__(self) -> float:
        return time.time() - self.behind


class Models:
    """Both models, on loopback. They make the call in `step`, and the paid one keeps its own bill."""

    def __init__(self) -> None:
        self.step = Step("", "", "")
        self.bill: Nanos = 0

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._paid)
        app.router.add_post("/api/chat", self._local)
        app.router.add_post("/api/show", self._about_local)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _paid(self, request: web.Request) -> web.Response:
        prompt, output = await self._tokens(request)
        self.bill += to_nanos((prompt * PRICE.input_cost_per_m + output * PRICE.output_cost_per_m) / 1e6)
        message = self._message(f'{{"target": "{self.step.target}"}}')
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        return web.json_response({"model": PAID_MODEL, "choices": [choice], "usage": usage})

    async def _local(self, request: web.Request) -> web.Response:
        prompt, output = await self._tokens(request)
        message = self._message({"target": self.step.target})
        counts = {"prompt_eval_count": prompt, "eval_count": output}
        return web.json_response({"model": LOCAL_MODEL, "message": message, "done": True, **counts})

    async def _about_local(self, _: web.Request) -> web.Response:
        facts = {"qwen3.context_length": 65_536}
        return web.json_response({"capabilities": ["completion", "tools"], "model_info": facts})

    async def _tokens(self, request: web.Request) -> tuple[int, int]:
        return len(await request.read()) // _BYTES_PER_TOKEN, self.step.output_tokens

    def _message(self, arguments: object) -> dict[str, Any]:
        function = {"name": self.step.tool, "arguments": arguments}
        call = {"id": f"call_{time.time_ns()}", "type": "function", "function": function}
        return {"role": "assistant", "content": "", "tool_calls": [call]}


class Agent:
    """Knows nothing of llm-cb but its address. Like a real agent, it sends its whole history on each turn."""

    def __init__(self, session: aiohttp.ClientSession, proxy_url: str, task: str) -> None:
        self._session, self._url = session, f"{proxy_url}/run/{task}/anthropic/v1/chat/completions"
        self._history: list[dict[str, Any]] = [
            {"role": "system", "content": _SYSTEM_PROMPT},
            {"role": "user", "content": task},
        ]

    async def take_turn(self, tool_result: str) -> Answer:
        request = {"model": PAID_MODEL, "max_tokens": 4000, "messages": self._history, "tools": _TOOLS}
        async with self._session.post(self._url, json=request) as response:
            reply = await response.json()
        if response.ok:
            message = reply["choices"][0]["message"]
            call_id = message["tool_calls"][0]["id"]
            self._history += [message, {"role": "tool", "tool_call_id": call_id, "content": tool_result}]
        return Answer(response.status, response.headers.get("x-llm-cb-tier", ""), reply.get("error", {}))
