"""Fingerprints of what an agent did and what came of it, blind to what changes when nothing has."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from .masks import masked
from .memory import Action
from .names import clean_name, digest

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WAIT_WORDS = frozenset({"wait", "await", "sleep", "poll"})
_OUTPUT_READERS = frozenset({"bashoutput", "taskoutput", "agentoutput", "commandstatus"})
_WAIT_ARGUMENTS = re.compile(
    rb'sleep(?<![\w.-]sleep)(?: |",")\d|"action":"(?:poll|wait)"|tools\.(?:write_stdin|wait)\('
)
_LONGEST_WAIT_ARGUMENTS = 400  # a longer text is a script or a file that merely mentions sleeping

_canonical = msgspec.json.Encoder(order="sorted").encode


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: Any


class Step(Struct, frozen=True):
    """A model's turn with the results of its tool calls, or with the user's answer."""

    key: int  # tells this occurrence from every other, and is the same in later requests
    action: Action | None  # None where the provider keeps the model's turn
    results: Sequence[str]
    depth: int  # the messages before the model's turn
    unanswered: bool = False  # one more message in a long run with no model's turn, as in a group chat

    @property
    def outcome(self) -> int:
        return outcome_of(self.results)


class Trail(Struct, frozen=True):
    """What the loop rules need to know of a request."""

    prompt: int  # the same for copies
    opening: int
    depth: int
    steps: Callable[[], Iterator[Step]]  # newest first; reads only as far as it is asked to
    continues: int | None = None  # the earlier reply whose history the provider keeps


def action_of(calls: Sequence[ToolCall], text: str) -> Action:
    if not calls:
        return Action(outcome_of([text]))
    described = sorted((call.name, _canonical(call.arguments)) for call in calls)
    return Action(
        digest([(name, xxh3_64_intdigest(arguments)) for name, arguments in described]),
        tuple(dict.fromkeys(clean_name(name) for name, _ in described)),
        all(_waits(name, arguments) for name, arguments in described),
    )


def outcome_of(texts: Sequence[str]) -> int:
    """The results of parallel calls may come in any order."""
    return digest(sorted(xxh3_64_intdigest(masked(text)) for text in texts))


def _waits(name: str, arguments: bytes) -> bool:
    words = _words(name[-80:])
    if not _WAIT_WORDS.isdisjoint(words) or "".join(words[-2:]) in _OUTPUT_READERS:
        return True
    if words[-2:] == ("write", "stdin"):
        return b'"chars":""' in arguments or b'"chars"' not in arguments
    return len(arguments) <= _LONGEST_WAIT_ARGUMENTS and _WAIT_ARGUMENTS.search(arguments) is not None


@lru_cache(maxsize=256)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))
