"""Scripts for a mock that stands in for a Chat server, faults included."""

from .provider import Raw
from .replies import sse

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 30, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 10}}


def fallback_to(server, name="bench", **fields):
    """An entry of the config's `fallback`."""
    return {"provider": name, "model": "small", "base_url": f"{server.url}/v1", "local": True, **fields}


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def tool_delta(name, arguments, index=0, call_id=None):
    return delta(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}])


def chat_stream(*chunks, finish_reason="stop"):
    """A chunk that is not a dict is as in `Raw`."""
    chunks = [*chunks, delta(finish_reason), {"choices": [], "usage": USAGE}]
    return Raw([*(sse(chunk) if isinstance(chunk, dict) else chunk for chunk in chunks), DONE])
