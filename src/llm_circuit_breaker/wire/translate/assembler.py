"""Reads a tier's Chat reply, streamed or whole, and repairs the usual faults of small models and their servers.

Text is handed on as it comes. Tool calls are kept until the end, as only a whole call can be checked.
"""

from typing import Literal

from msgspec import Struct

from ...core.usage import Usage
from ..chat import text_said
from ..openai_usage import usage_of
from ..values import Json, as_dict, as_text, dicts, encode
from .reading import MALFORMED, arguments_in

Stop = Literal["stop", "length", "tool_calls", "content_filter"]

_THINK, _END_THINK = "<think>", "</think>"
_CUT_SHORT = ("length", "model_length", "max_tokens")
_FAILED = ("error", "abort", "insufficient_system_resource")
_MAX_CALLS = 1000


class BadReply(Exception):
    """The message is in our own words."""


class Call(Struct):
    name: str
    arguments: Json
    text: str  # the arguments as JSON


class Answer(Struct):
    text: str
    calls: list[Call]
    stop: Stop
    usage: Usage
    reasoning_tokens: int = 0


class _Draft(Struct):
    index: object
    id: str
    name: str = ""
    arguments: list[str] = []


class Assembler:
    def __init__(self) -> None:
        self.finish_reason = ""
        self.understood = False
        self._usage: Json = {}
        self._text: list[str] = []
        self._drafts: list[_Draft] = []
        self._opening = _Opening()

    def feed(self, chunk: object) -> str:
        """Takes a chunk or a whole completion, and returns the text that may go to the caller now."""
        if not isinstance(chunk, dict):
            raise BadReply("its reply is not Chat")
        if "usage" in chunk or "x_groq" in chunk:
            self._usage = as_dict(chunk.get("usage") or as_dict(chunk.get("x_groq")).get("usage")) or self._usage
        choice = (dicts(chunk.get("choices")) or [{}])[0]
        if chunk.get("error") or chunk.get("object") == "error" or choice.get("finish_reason") in _FAILED:
            raise BadReply("an error in mid-stream")
        self.finish_reason = as_text(choice.get("finish_reason")) or self.finish_reason
        said = choice.get("delta") or choice.get("message")
        if not isinstance(said, dict):
            return ""
        self.understood = True
        if calls := said.get("tool_calls"):
            for position, call in enumerate(dicts(calls)):
                self._draft(call, is_whole=not choice.get("delta"), follows=position > 0)
        text = text_said(said)
        if text and not self._text:
            text = self._opening.feed(text)
        if text:
            self._text.append(text)
        return text

    def answer(self, likely_input_tokens: int) -> Answer:
        """Its text may go on beyond what `feed` returned."""
        cut_short = self.finish_reason in _CUT_SHORT
        calls = [_call(draft) for draft in self._drafts]
        if cut_short and calls and (MALFORMED in calls[-1].arguments or not self._drafts[-1].arguments):
            calls.pop()  # half a call must not be run
        elif calls:
            cut_short = False
        if not all(call.name for call in calls):
            raise BadReply("it called a tool without a name")
        stop: Stop = "content_filter" if self.finish_reason == "content_filter" else "stop"
        stop = "length" if cut_short else "tool_calls" if calls else stop
        text = "".join(self._text) or (self._opening.rest() if stop == "stop" else "")
        # Agents plan their context by these counts, so a guess serves them better than 0.
        usage = usage_of(self._usage)
        usage.input_tokens = usage.input_tokens or likely_input_tokens
        usage.cache_read_tokens = min(usage.cache_read_tokens, usage.input_tokens)
        usage.cache_write_tokens = min(usage.cache_write_tokens, usage.input_tokens - usage.cache_read_tokens)
        if not self._usage:
            usage.output_tokens = (len(text) + sum(len(call.text) for call in calls)) // 4 + 1
        reasoning = as_dict(self._usage.get("completion_tokens_details")).get("reasoning_tokens")
        return Answer(text, calls, stop, usage, reasoning if isinstance(reasoning, int) else 0)

    def _draft(self, call: Json, *, is_whole: bool, follows: bool) -> None:
        function = as_dict(call.get("function"))
        index, call_id, name = call.get("index"), as_text(call.get("id")), as_text(function.get("name"))
        arguments = function.get("arguments")
        piece = arguments if isinstance(arguments, str) else "" if arguments is None else encode(arguments).decode()
        draft = next((each for each in reversed(self._drafts) if index in (None, each.index)), None)
        # Some servers put every call at index 0, and some repeat the name or the id in each piece.
        if draft is not None and name and draft.name:
            renamed = name != draft.name or (call_id and draft.id and call_id != draft.id)
            if renamed or follows or (piece.lstrip().startswith("{") and _is_complete(draft)):
                draft = None
        if draft is None or is_whole:
            if len(self._drafts) >= _MAX_CALLS:
                raise BadReply(f"it made over {_MAX_CALLS} tool calls")
            self._drafts.append(draft := _Draft(index, call_id))
        draft.name = draft.name or name
        if piece:
            draft.arguments.append(piece)


def _is_complete(draft: _Draft) -> bool:
    closed = bool(draft.arguments) and draft.arguments[-1].rstrip().endswith("}")
    return closed and MALFORMED not in _call(draft).arguments


def _call(draft: _Draft) -> Call:
    text = "".join(draft.arguments)
    arguments = arguments_in(text)
    as_written = text.startswith("{") and MALFORMED not in arguments and text.isprintable()
    return Call(draft.name, arguments, text if as_written else encode(arguments).decode())


class _Opening:
    """Holds back the start of a text while it may be only blanks, or thinking in tags."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._tail = ""  # enough of the end to find a tag that comes in pieces
        self._thinking = self._thought = False

    def feed(self, text: str) -> str:
        self._held.append(text)
        self._tail = self._tail + text if self._thinking else (self._tail + text).lstrip()
        if not self._thinking:
            if _THINK.startswith(self._tail):
                return ""
            if not self._tail.startswith(_THINK) or self._thought:
                return self._tail if self._thought else "".join(self._held)
            self._thinking = True
        _, closed, after = self._tail.partition(_END_THINK)
        if not closed:
            self._tail = self._tail[-len(_END_THINK) :]
            return ""
        self._held, self._tail, self._thinking, self._thought = [], "", False, True
        return self.feed(after)

    def rest(self) -> str:
        """A tag that never closed may have held the answer."""
        return "".join(self._held).strip()
