"""What the engine needs from a provider's API. A new protocol is one subclass and a line in `routes`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, Literal, TypeVar

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from ..core.memory import Action
from ..core.steps import Trail
from ..core.usage import Usage, tokens_in
from . import sse
from .attachments import Extras
from .failures import Envelope
from .values import Json, as_count, as_text, dicts, parse

FRAMING_TOKENS = 1_000  # what providers add around a prompt, mostly to describe tools
LAST_EVENTS_BYTES = 2048
_DEFAULT_SEARCHES = 5
_TOOL_RESULT_TOKENS = 40_000
_TOOL_PROMPT_TOKENS = 2_500

ErrorKind = Literal[
    "budget_exceeded",
    "circuit_breaker_active",
    "invalid_request_error",
    "permission_error",
    "rate_limit_error",
    "request_too_large",
    "api_error",
]


class Facts(Struct, gc=False):
    """What a request says about its cost."""

    model: str = ""
    stream: bool = False
    input_tokens: int = 0  # a high estimate
    script_tokens: int = 0  # of those, what only a tokenizer unused to the prompt's script would take
    allowance_tokens: int = 0  # for what the request can't show: provider-side tools, remote media
    cap: int | None = None
    can_cap: bool = True
    thinking: int = 0
    choices: int = 1
    searches: int = 0
    images: int = 0
    images_drawn: int = 0  # by a tool, at an image model's rates
    audio: bool = False
    long_cache: bool = False
    variant: str | None = None  # a service tier, or "fast"
    us_only: bool = False
    audio_seconds: float = 0
    characters: int = 0
    continues: int | None = None  # the provider keeps history under this key
    leaves_history: bool = False
    keeps_key: bool = False  # the next request will continue under the same key
    background: bool = False
    hides_usage: bool = False  # a stream that reports usage only if asked
    lacks_options: bool = False  # it has no `stream_options` at all
    trail: Trail | None = None

    def measure(self, size: int, extras: Extras) -> None:
        self.input_tokens = max(tokens_in(size) + extras.tokens, 0) + extras.script_tokens + FRAMING_TOKENS
        self.script_tokens = extras.script_tokens
        self.allowance_tokens, self.images = extras.allowance, extras.images
        self.audio, self.long_cache = extras.audio, extras.long_cache

    def allow_for(self, tools: "ProviderTools") -> None:
        """A tool that the provider runs adds its results to the prompt, which is then read again."""
        if tools.runs:
            self.allowance_tokens += self.input_tokens + _TOOL_RESULT_TOKENS
        self.input_tokens += tools.described * _TOOL_PROMPT_TOKENS
        self.searches += tools.searches
        self.images_drawn += tools.draws


class ProviderTools(Struct, frozen=True):
    """The tools in a request that the provider defines."""

    described: int = 0
    runs: bool = False
    searches: int = 0
    draws: int = 0


SEARCH = ProviderTools(0, True, _DEFAULT_SEARCHES)

_USER_TOOLS = ("function", "custom", "namespace")
_RUN_BY_CLIENT = ("bash", "text_editor", "memory", "computer", "apply_patch", "local_shell", "tool_search")


def provider_tools(tools: object) -> ProviderTools:
    described = searches = draws = 0
    runs = False
    for tool in dicts(tools):
        kind = as_text(tool.get("type"))
        if kind and kind not in _USER_TOOLS:
            described += 1
            runs |= not kind.startswith(_RUN_BY_CLIENT)
            draws += kind == "image_generation"
            if "search" in kind and not kind.startswith("tool_search"):
                searches += as_count(tool.get("max_uses")) or _DEFAULT_SEARCHES
    return ProviderTools(described, runs, searches, draws)


_T = TypeVar("_T")


class Remembered(Generic[_T]):
    """A function of a JSON value that agents send unchanged on every turn, such as their tools."""

    def __init__(self, work_out: Callable[[object], _T]) -> None:
        self._work_out = work_out
        self._results: dict[int, _T] = {}

    def __call__(self, raw: Raw) -> _T:
        key, results = xxh3_64_intdigest(raw), self._results
        if key not in results:
            if len(results) > 256:
                results = self._results = {}
            results[key] = self._work_out(parse(raw))
        return results[key]


tools_in = Remembered(provider_tools)


class Reading(Struct):
    """What a reply has said so far about its cost."""

    parts: list[Usage] = []
    extras: list[Usage] = []  # billed, but not among the call's token counts
    final: bool = False  # `parts` is the whole usage
    ended: bool = False  # the event that closes the answer has come
    model: str = ""
    variant: str | None = None
    us_only: bool = False
    cost_usd: float | None = None  # the provider's own figure
    reply_id: str = ""
    partial: bool = False  # the count of input or of output was left out
    running: bool = False  # a background call that the provider is still working on
    action: Action | None = None
    carried: Json = {}  # the protocol's own, between events


class Prompt(Struct, frozen=True):
    """A library call: plain text in the roles `user` and `assistant`."""

    system: str
    messages: Sequence[tuple[str, str]]
    max_tokens: int


class Said(Struct, frozen=True):
    text: str = ""
    stop_reason: str | None = None


class WireProtocol(ABC):
    name: ClassVar[str]
    # Only events that hold this are parsed. In a JSON string its quotes would be escaped.
    usage_marker: ClassVar[bytes] = b'"usage"'
    end_marker: ClassVar[bytes] = b"[DONE]"  # in the closing event, if `usage_marker` may not be
    cap_fields: ClassVar[tuple[str, ...]] = ()
    ping: ClassVar[bytes] = b": keep-alive\n\n"

    @abstractmethod
    def facts(self, body: bytes, path: str) -> Facts:
        """Raises ValueError if the body is not this protocol's JSON."""

    @abstractmethod
    def read(self, payload: bytes, reading: Reading) -> bool:
        """Take usage from a whole reply or one event. Returns True if it carries nothing else."""

    def first_with_usage(self, block: bytes) -> int:
        """Where in a block of events to start looking for `usage_marker`; -1 for nowhere."""
        return block.find(self.usage_marker)

    def conclude(self, reading: Reading) -> None:  # noqa: B027
        """Work out what `read` left until the last event."""

    def ends(self, block: bytes, reading: Reading) -> bool:
        """Whether a client may stop reading after this block of events."""
        return reading.ended

    def capped(self, body: bytes, cap: int, field: str) -> Json:
        """The top-level fields that set the output cap. `field` is for a request that names none."""
        return {field: cap}

    def is_prelude(self, event: Envelope) -> bool:
        """Whether the event has nothing of the answer, so that the stream may yet turn out to be a refusal."""
        return False

    def error(self, status: int, kind: ErrorKind, message: str) -> Json:
        return {"error": {"message": message, "type": kind, "param": None, "code": kind}}

    def overflow_error(self, tokens: int, limit: int, message: str) -> Json:
        """The error that makes this protocol's agents shorten their history."""
        text = f"This model's maximum context length is {limit} tokens, and the prompt has {tokens}. {message}"
        error = {"message": text, "type": "invalid_request_error", "code": "context_length_exceeded"}
        return {"error": {**error, "param": "messages"}}

    def stream_error(self, error: Json) -> bytes:
        """An error envelope as the event that ends a stream."""
        return sse.event(error)


class Conversational(WireProtocol):
    """A protocol in which the library can ask for text."""

    @abstractmethod
    def compose(self, prompt: Prompt, model: str, *, stream: bool, cap_field: str) -> tuple[str, Json]:
        """The path and the body."""

    @abstractmethod
    def said(self, payload: Json) -> Said | None:
        """The text in a whole reply or one event; None if it is neither."""
