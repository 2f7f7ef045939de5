"""The requests and replies of each kind of work. No request is sent twice."""

import base64
import itertools
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tests.support.conversations import history_request, step
from tests.support.proxy import request_for

SERIAL = b"@N@"  # stands for the number of the conversation
_GROWTH = 15  # a conversation runs from this many steps under its usual length to as many over
MODELS = {
    "chat": "gpt-4o-mini",
    "messages": "claude-haiku-4-5",
    "responses": "gpt-4o-mini",
    "gemini": "gemini-2.5-flash",
}
_serials = itertools.count(1)


@dataclass(frozen=True)
class Work:
    name: str
    path: str
    turns: list[bytes]  # the requests of one conversation
    connections: int = 8
    marker: bytes = b"[DONE]"  # in every whole reply

    @property
    def usual_turn(self) -> bytes:
        return self.turns[len(self.turns) // 2]

    def requests(self, model: str, share_done: float = 0) -> Iterator[bytes]:
        """One conversation after another, joining the first where `share_done` of it is over."""
        turns = [turn.replace(b'"gpt-4o-mini"', json.dumps(model).encode(), 1).split(SERIAL) for turn in self.turns]
        bodies = ((b"%d" % serial).join(pieces) for serial in _serials for pieces in turns)
        return itertools.islice(bodies, int(share_done * len(turns)), None)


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
    return Work("small", path, [_encoded(body)], 16, b"finish_reason")


def paced() -> Work:
    path, body = request_for("chat", "Paced @N@", cap=None, stream=True, model=MODELS["chat"])
    return Work("paced", path, [_encoded(body)], 20)


def long_stream(events: int) -> Work:
    path, body = request_for("chat", f"Events {events} @N@", cap=None, stream=True, model=MODELS["chat"])
    return Work(f"{events:,} events", path, [_encoded(body)], 1)


def agent(protocol: str = "chat", steps: int = 60, *, all_new: bool = False) -> Work:
    """25 tools and a history that grows by a step each turn: at 60 steps, 122 messages and 220 KB.

    Conversations share no message but the system prompt. With `all_new`, each has one turn.
    """
    chance, text = random.Random(1), _source_code()
    lengths = [steps] if all_new else range(steps - _GROWTH, steps + _GROWTH + 1)
    history = []
    for number in range(lengths[-1]):
        start = chance.randrange(len(text) - 3000)
        result = f"@N@\n{text[start : start + 2750]}"
        history.append(step("tool_1", {"arg0": f"src/{number}.py"}, result, ids=[f"call_{number:016}@N@"]))
    path, rest = request_for(protocol, cap=32_000, stream=True, model=MODELS[protocol], tools=_tools(protocol))
    turns = []
    for length in lengths:
        body = history_request(protocol, "Fix failing test @N@.", history[:length])[1]
        body = rest | {key: body[key] for key in ("messages", "input", "contents") if key in body}
        if protocol == "chat":
            body["messages"].insert(0, {"role": "system", "content": "You are a coding agent. " * 100})
        turns.append(_encoded(body))
    endings = {"chat": b"[DONE]", "messages": b"message_stop", "responses": b"response.completed", "gemini": b"STOP"}
    return Work("agent", path, turns, 8, endings[protocol])


def with_images(megabytes: int) -> Work:
    chance = random.Random(2)
    pictures = [base64.b64encode(chance.randbytes(375_000)).decode() for _ in range(2 * megabytes)]
    content = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{each}"}} for each in pictures]
    path, body = request_for("chat", [*content, {"type": "text", "text": "@N@"}], model=MODELS["chat"])
    return Work(f"{megabytes} MB of images", path, [_encoded(body)], 1, b"finish_reason")


def events_asked_for(body: bytes) -> int:
    found = re.search(rb"Events (\d+) ", body[:200])
    return int(found[1]) if found else 200
