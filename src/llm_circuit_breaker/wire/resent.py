"""Reads a request without going over the history that an earlier one already held.

An agent resends all its messages on every turn. A body that begins with the same bytes as an earlier one has that
run of messages cut out before it is decoded. The result is the same either way, and no text is kept.
"""

import re
import secrets
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from .attachments import Extras, Scanner
from .history import Messages
from .values import BAD_JSON, encode

_WORTH_SKIPPING = 16_384  # bytes; fewer are decoded as quickly as they are recognised
_UNSETTLED = 4  # the newest messages, which clients rewrite as they move their cache marks
_MAX_RUNS = 64
_EDGE_BYTES = 4096
_SEPARATOR = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
_STAND_IN = Raw(encode(secrets.token_hex(16)))

_Request = TypeVar("_Request", bound=Struct)


class History(Struct):
    messages: Messages
    digests: bytes  # of each message
    extras: Extras

    def prompt_digest(self, *setting: bytes | Raw) -> int:
        """`setting` is whatever else makes one prompt differ from another: model, system prompt, tools."""
        return xxh3_64_intdigest(_digests(setting) + self.digests)


class _Run(Struct, frozen=True, eq=False):
    """The first messages of an earlier body."""

    bounds: "array[int]"  # where the first begins, then where each ends
    digests: bytes
    extras: Extras
    edge: int  # a hash of its last bytes, which rules out most bodies cheaply
    prefix: int  # a hash of the body up to its end


class HistoryReader(Generic[_Request]):
    """Safe to share between threads: a race only forgets a run."""

    def __init__(self, kind: type[_Request], field: str, scanner: Scanner) -> None:
        self._decode, self._field, self._scanner = msgspec.json.Decoder(kind).decode, field, scanner
        self._runs: list[_Run] = []  # newest first

    def read(self, body: bytes) -> tuple[_Request, History]:
        """Raises ValueError if the body is not that kind of request."""
        is_long = len(body) > _WORTH_SKIPPING
        if is_long and (run := self._recognise(body)) and (request := self._decode_around(body, run)):
            rest = getattr(request, self._field)[1:]
            self._remember(body, run, rest)
            extras = self._scanner.scan(rest, run.extras)
            return request, History(_Resumed(body, run.bounds, rest), run.digests + _digests(rest), extras)
        request = self._decode(body)
        messages = _listed(getattr(request, self._field))
        if is_long:
            self._remember(body, None, messages)
        return request, History(messages, _digests(messages), self._scanner.scan(messages))

    def _recognise(self, body: bytes) -> _Run | None:
        view = memoryview(body)
        for run in self._runs:
            end = run.bounds[-1]
            if _edge(view, end) == run.edge and xxh3_64_intdigest(view[:end]) == run.prefix:
                return run
        return None

    def _decode_around(self, body: bytes, run: _Run) -> _Request | None:
        """None unless the run turns out to open the history: a later field of the same name would win."""
        view = memoryview(body)
        try:
            request = self._decode(b"".join((view[: run.bounds[0]], _STAND_IN, view[run.bounds[-1] :])))
        except BAD_JSON:
            return None
        return request if _listed(getattr(request, self._field))[:1] == [_STAND_IN] else None

    def _remember(self, body: bytes, run: _Run | None, rest: list[Raw]) -> None:
        """In place of `run`, keep one that also has the settled messages among those after it."""
        settled = rest[:-_UNSETTLED]
        if sum(map(len, settled)) < _WORTH_SKIPPING:
            return
        if run is None:
            start = body.find(settled[0])
            bounds, following = array("q", (start, start + len(settled[0]))), settled[1:]
        else:
            bounds, following = run.bounds, settled
        separator = _SEPARATOR.match(body, bounds[-1])
        if separator is None or not body.startswith(separator[0].join([b"", *following]), bounds[-1]):
            return  # unevenly spaced, so where each message lies is unknown
        gap = len(separator[0])
        bounds = bounds[:-1] + array("q", accumulate([gap + len(each) for each in following], initial=bounds[-1]))
        view, end = memoryview(body), bounds[-1]
        longer = _Run(
            bounds,
            (run.digests if run else b"") + _digests(settled),
            self._scanner.scan(settled, run.extras if run else None),
            _edge(view, end),
            xxh3_64_intdigest(view[:end]),
        )
        self._runs = [longer, *[each for each in self._runs if each is not run][: _MAX_RUNS - 1]]


class _Resumed:
    """The messages of a run, cut from the body when asked for, and then the rest."""

    def __init__(self, body: bytes, bounds: "array[int]", rest: list[Raw]) -> None:
        self._body, self._bounds, self._rest, self._skipped = body, bounds, rest, len(bounds) - 1

    def __len__(self) -> int:
        return self._skipped + len(self._rest)

    def __getitem__(self, index: int) -> Raw:
        if index >= self._skipped:
            return self._rest[index - self._skipped]
        return Raw(self._body[self._bounds[index] : self._bounds[index + 1]].lstrip(b", \t\r\n"))


def _edge(view: memoryview, end: int) -> int:
    return xxh3_64_intdigest(view[max(end - _EDGE_BYTES, 0) : end])


def _digests(parts: Sequence[bytes | Raw]) -> bytes:
    return array("Q", map(xxh3_64_intdigest, parts)).tobytes()


def _listed(history: Any) -> list[Raw]:
    """One message may stand alone, as an object or as its text."""
    if isinstance(history, list) or history is None:
        return history or []
    return [Raw(encode({"role": "user", "content": history} if isinstance(history, str) else history))]
