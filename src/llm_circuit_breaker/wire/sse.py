"""Server-sent events: cutting a byte stream at event boundaries, and finding events without parsing all."""

import re
from collections.abc import Iterator

from .codecs import TooLarge
from .values import Json, encode

MAX_EVENT_BYTES = 64 << 20

_BOUNDARY = re.compile(rb"\n\r?\n")


class Framer:
    """Takes chunks cut anywhere and gives blocks of whole events, byte for byte."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        partial = self._partial
        if not partial and chunk.endswith((b"\n\n", b"\n\r\n")):
            return chunk
        searched = max(len(partial) - 2, 0)
        partial += chunk
        end = _after_last_boundary(partial, searched, len(partial))
        block = bytes(partial[:end])
        del partial[:end]
        if len(partial) > MAX_EVENT_BYTES:
            partial.clear()
            raise TooLarge
        return block

    @property
    def is_empty(self) -> bool:
        return not self._partial

    def rest(self) -> bytes:
        """What followed the last boundary. Some servers leave off the final blank line."""
        rest = bytes(self._partial)
        self._partial.clear()
        return rest


def spans(block: bytes, marker: bytes, first: int = 0) -> Iterator[tuple[int, int]]:
    """Where the events that contain `marker`, at `first` or later, start and end."""
    end = 0
    while (found := block.find(marker, max(first, end))) >= 0:
        start = _after_last_boundary(block, end, found) or end
        boundary = _BOUNDARY.search(block, found)
        end = boundary.end() if boundary else len(block)
        yield start, end


def data_of(event: bytes) -> bytes:
    return b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")]).strip()


def payloads(block: bytes) -> Iterator[bytes]:
    """The data of each event that has any."""
    start = 0
    for boundary in _BOUNDARY.finditer(block):
        if data := data_of(block[start : boundary.start()]):
            yield data
        start = boundary.end()
    if start < len(block) and (data := data_of(block[start:])):
        yield data


def event(data: Json, name: str | None = None) -> bytes:
    head = b"event: %b\n" % name.encode() if name else b""
    return b"%bdata: %b\n\n" % (head, encode(data))


def _after_last_boundary(data: bytes | bytearray, start: int, stop: int) -> int:
    """0 if there is none."""
    plain = data.rfind(b"\n\n", start, stop)
    crlf = data.rfind(b"\n\r\n", max(start, plain), stop)
    return crlf + 3 if crlf >= 0 else plain + 2 if plain >= 0 else 0
