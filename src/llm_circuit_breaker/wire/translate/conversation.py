"""Chat messages in the one shape that every server and chat template takes.

One system message comes first. Users and the assistant take turns. Each tool call is followed at once by its result.
"""

import re

from ...core.names import digest
from ..values import Json, encode
from .reading import MALFORMED, Untranslatable, arguments_in, label

# It differs between requests, so at the head of a prompt it defeats a local server's prefix cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NO_RESULT = "(no result)"


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str, detail: object = None) -> Json:
    if not url.startswith(("data:", "http://", "https://")):
        raise Untranslatable("it has an image that the provider keeps")
    return {"type": "image_url", "image_url": {"url": url} | ({"detail": detail} if detail in ("low", "high") else {})}


def file_part(url: str, name: str = "") -> Json:
    if not url.startswith("data:"):
        raise Untranslatable("it has a file that the provider keeps or fetches")
    return {"type": "file", "file": {"filename": name or "document.pdf", "file_data": url}}


def unknown_part(kind: object) -> Untranslatable:
    return Untranslatable(f"Chat has nothing like its `{label(kind)}` content")


class Conversation:
    def __init__(self) -> None:
        self._system: list[str] = []
        self._turns: list[Json] = []
        self._unanswered: list[tuple[str, Json]] = []  # the caller's id for a call, and the message for its result
        self._ids: set[str] = set()

    def add(self, role: object, parts: list[Json]) -> None:
        parts = [part for part in parts if part.get("text") != ""]
        if role in ("system", "developer"):
            self._instruct(parts)
        elif role not in ("user", "assistant"):
            raise Untranslatable(f"Chat has no role `{label(role)}`")
        elif role == "assistant" and any("text" not in part for part in parts):
            raise Untranslatable("an earlier answer holds media")
        elif parts:
            self._turn(str(role))["content"] += parts

    def call(self, call_id: str, name: str, arguments: object) -> None:
        if not isinstance(arguments, str):
            arguments = encode(arguments or {}).decode()
        if MALFORMED in (parsed := arguments_in(arguments)) or not arguments.startswith("{"):
            arguments = encode(parsed).decode()  # servers parse the history's arguments
        portable = _PORTABLE_ID.fullmatch(call_id) and call_id not in self._ids
        own_id = call_id if portable else f"call_{digest(call_id, len(self._ids)):016x}"
        self._ids.add(own_id)
        turn = self._turn("assistant")
        result = {"role": "tool", "tool_call_id": own_id, "content": _NO_RESULT}
        turn["tool_calls"].append(
            {"id": own_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        )
        turn["results"].append(result)
        self._unanswered.append((call_id, result))

    def result(self, call_id: str, parts: list[Json]) -> None:
        index = next((n for n, (known, _) in enumerate(self._unanswered) if known == call_id), None)
        if index is None:  # its call was trimmed from the history
            self.add("user", [text_part("The result of an earlier tool call:"), *parts])
            return
        media = [part for part in parts if "text" not in part]
        text = "\n".join(part["text"] for part in parts if "text" in part)
        self._unanswered.pop(index)[1]["content"] = text or ("(attached below)" if media else "(no output)")
        self._turn("user")["content"] += media  # a tool message holds text alone

    def restart(self, summary: str) -> None:
        """Replace the turns so far."""
        self._turns, self._unanswered = [], []
        self.add("user", [text_part(f"A summary of the conversation so far:\n{summary}")])

    def messages(self) -> list[Json]:
        system = "\n\n".join(self._system)
        if not self._turns:
            if not system:
                raise Untranslatable("it has no messages")
            return [{"role": "user", "content": system}]
        messages: list[Json] = [{"role": "system", "content": system}] if system else []
        for turn in self._turns:
            parts = turn["content"]
            content = "\n\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts
            if turn["tool_calls"]:
                messages += [{"role": "assistant", "content": content, "tool_calls": turn["tool_calls"]}]
                messages += turn["results"]
            elif content:
                messages.append({"role": turn["role"], "content": content})
        return messages

    def _instruct(self, parts: list[Json]) -> None:
        texts = [text for part in parts if (text := _BILLING_LINE.sub("", part.get("text", "")))]
        if not self._turns:
            self._system += texts
        elif texts:
            # Many templates refuse a later system message, and moving it to the top would void the prefix cache.
            self.add("user", [text_part("\n".join(["<system>", *texts, "</system>"]))])
        self.add("user", [part for part in parts if "text" not in part])

    def _turn(self, role: str) -> Json:
        if not self._turns or self._turns[-1]["role"] != role:
            self._turns.append({"role": role, "content": [], "tool_calls": [], "results": []})
            if role == "assistant":
                self._unanswered = []
        return self._turns[-1]
