"""What the translations share: one call's request on its way to Chat, and its answer on the way back."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from msgspec import Struct

from ..protocol import WireProtocol
from ..values import Json, as_count, as_list, as_text, encode
from .assembler import Answer
from .conversation import Conversation
from .reading import Untranslatable, label
from .toolbox import Toolbox

OUR_MARK = "11cb00"  # follows the prefix of each id that we issue, so that we know it when it comes back

_SAMPLING = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")


class Origin(Struct, frozen=True):
    """Where a request was going. The answer will be sent there as history."""

    protocol: WireProtocol
    path: str = ""
    provider: str = ""


def new_id(prefix: str) -> str:
    return f"{prefix}{OUR_MARK}{secrets.token_hex(12)}"


class Translation(ABC):
    protocol: ClassVar[WireProtocol]
    # Top-level fields that are read, or that tune only the provider. Any other is reported as left out.
    known_fields: ClassVar[frozenset[str]]
    # Those that no other tier can serve, and why.
    impossible_fields: ClassVar[dict[str, str]]

    stream_type = "text/event-stream"

    def __init__(self, origin: Origin, request: Json, model: str) -> None:
        self.origin, self.model = origin, model
        self.conversation, self.toolbox = Conversation(), Toolbox()
        self.request: Json = {"stream": request.get("stream") is True}  # for Chat, without `model`
        self._left_out: dict[str, None] = {}
        self._opened = False
        self._sent = 0
        for name, value in request.items():
            if value and name in self.impossible_fields:
                raise Untranslatable(f"{self.impossible_fields[name]} (`{name}`)")
            if value and name not in self.known_fields and name not in _SAMPLING:
                self.leave_out(label(name))
        self.read(request)
        self.request |= {"messages": self.conversation.messages(), **self.toolbox.fields()}
        if "tools" not in self.request:
            self.request.pop("parallel_tool_calls", None)
        if self.request["stream"]:
            self.request["stream_options"] = {"include_usage": True}

    @property
    def left_out(self) -> list[str]:
        """What the tier won't see, though the request can do without it."""
        return list(dict.fromkeys([*self.toolbox.left_out, *self._left_out]))[:10]

    def leave_out(self, what: str) -> None:
        self._left_out[what] = None

    def set_options(self, sampling: Json, cap: object, stop: object = None) -> None:
        self.request |= {name: sampling[name] for name in _SAMPLING if type(sampling.get(name)) in (int, float)}
        if as_count(cap):
            self.request["max_tokens"] = as_count(cap)
        if stops := [each for each in as_list(stop) or [stop] if as_text(each)]:
            self.request["stop"] = stops

    def set_format(self, schema: object, details: Json | None = None) -> None:
        """JSON output; of any shape where `schema` is None."""
        if schema is None:
            self.request["response_format"] = {"type": "json_object"}
            return
        if not isinstance(schema, dict):
            raise Untranslatable("its output schema is not an object")
        kinds = {"name": str, "description": str, "strict": bool}
        given = {name: value for name, value in (details or {}).items() if type(value) is kinds.get(name)}
        form = {"name": "answer", **given, "schema": schema}
        self.request["response_format"] = {"type": "json_schema", "json_schema": form}

    def whole(self, answer: Answer) -> bytes:
        return encode(self.reply(answer))

    def text(self, piece: str) -> bytes:
        """The caller's events for more text."""
        if not piece:
            return b""
        events = self._open() + self.text_events(piece, first=not self._sent)
        self._sent += len(piece)
        return events

    def end(self, answer: Answer) -> bytes:
        return self.text(answer.text[self._sent :]) + self._open() + self.closing_events(answer)

    def error(self, message: str) -> bytes:
        """Ends a stream that broke off."""
        return self.protocol.stream_error(self.protocol.error(502, "api_error", message))

    def _open(self) -> bytes:
        opened, self._opened = self._opened, True
        return b"" if opened else self.opening_events()

    @abstractmethod
    def read(self, request: Json) -> None:
        """Fill in the conversation, the toolbox and the options. Raises Untranslatable."""

    @abstractmethod
    def reply(self, answer: Answer) -> Json:
        """For a request that was not streamed."""

    def opening_events(self) -> bytes:
        return b""

    @abstractmethod
    def text_events(self, piece: str, *, first: bool) -> bytes: ...

    @abstractmethod
    def closing_events(self, answer: Answer) -> bytes:
        """All that follows the text: the tool calls, the stop reason and the usage."""
