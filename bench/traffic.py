"""The requests and replies of each kind of work. A request's `@N@` is replaced by a number that never repeats."""

import base64
import json
import random
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tests.support.conversations import history_request, step
from tests.support.proxy import request_for

SERIAL = b"@N@"
MODELS = {
    "chat": "gpt-4o-mini",
    "messages": "claude-haiku-4-5",
    "responses": "gpt-4o-mini",
    "gemini": "gemini-2.5-flash",
}


@dataclass(frozen=True)
class Work:
    name: str
    path: str
    body: bytes
    connections: int = 8
    marker: bytes = b"[DONE]"  # in every whole reply
    longer: int = 1  # slow calls need more time for as steady a figure

    def for_model(self, model: str) -> bytes:
        return self.body.replace(b'"gpt-4o-mini"', json.dumps(model).encode(), 1)


@cache
def _source_code() -> str:
    """Tool results are Python's own source: real text, with its quotes, escapes and numbers."""
    files = sorted(Path(json.__file__).parent.parent.glob("*.py"))
    return "".join(file.read_text(encoding="utf-8", errors="replace") for file in files)


def _encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def _tools(protocol: str) -> list[dict[str, Any]]:
    schema = {
        "type": "object",
        "properties": {f"arg{n}": {"type": "string", "description": "An argument."} for n in range(6)},
    }
    tools = [{"name": f"tool_{n}", "description": "What the tool does. " * 40} for n in range(25)]
    if protocol == "messages":
        return [tool | {"input_schema": schema} for tool in tools]
    functions = [tool | {"parameters": schema} for tool in tools]
    if protocol == "gemini":
        return [{"functionDeclarations": functions}]
    return [{"type": "function", **({"function": each} if protocol == "chat" else each)} for each in functions]


def small() -> Work:
    path, body = request_for("chat", "Say @N@", cap=None, model=MODELS["chat"])
    return Work("small", path, _encoded(body), 16, b"finish_reason")


def paced() -> Work:
    path, body = request_for("chat", "Paced @N@", cap=None, stream=True, model=MODELS["chat"])
    return Work("paced", path, _encoded(body), 20, longer=2)


def long_stream(events: int) -> Work:
    path, body = request_for("chat", f"Events {events} @N@", cap=None, stream=True, model=MODELS["chat"])
    return Work(f"{events:,} events", path, _encoded(body), 1)


def agent(protocol: str = "chat", steps: int = 60, *, all_new: bool = False) -> Work:
    """About 220 KB: 25 tools and 122 messages, of which the newest call and its result differ each time."""
    chance, text = random.Random(1), _source_code()
    history = []
    for number in range(steps):
        start, serial = chance.randrange(len(text) - 3000), "@N@" if all_new or number == steps - 1 else ""
        result = f"{serial}\n{text[start : start + 2750]}"
        history.append(step("tool_1", {"arg0": f"src/{number}{serial}.py"}, result, ids=[f"call_{number:020}{serial}"]))
    body = history_request(protocol, "Fix the failing test.", history)[1]
    path, rest = request_for(protocol, cap=32_000, stream=True, model=MODELS[protocol], tools=_tools(protocol))
    body = rest | {key: body[key] for key in ("messages", "input", "contents") if key in body}
    if protocol == "chat":
        body["messages"].insert(0, {"role": "system", "content": "You are a coding agent. " * 100})
    endings = {"chat": b"[DONE]", "messages": b"message_stop", "responses": b"response.completed", "gemini": b"STOP"}
    return Work("agent", path, _encoded(body), 8, endings[protocol])


def with_images(megabytes: int) -> Work:
    chance = random.Random(2)
    pictures = [base64.b64encode(chance.randbytes(375_000)).decode() for _ in range(2 * megabytes)]
    content = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{each}"}} for each in pictures]
    path, body = request_for("chat", [*content, {"type": "text", "text": "@N@"}], model=MODELS["chat"])
    return Work(f"{megabytes} MB of images", path, _encoded(body), 1, b"finish_reason")


def events_asked_for(body: bytes) -> int:
    found = re.search(rb"Events (\d+) ", body[:200])
    return int(found[1]) if found else 200
