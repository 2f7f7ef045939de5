"""Reads usage from a reply's bytes as they pass, without holding them up."""

from ..core.usage import tokens_in
from . import sse
from .codecs import TooLarge, Undecodable, decoder_for
from .failures import ProviderError, envelope_of, error_in_event
from .protocol import Reading, WireProtocol
from .values import BAD_JSON, with_whole_characters

MAX_REPLY_BYTES = 256 << 20

# For a stream that reports no usage: about what an event carries, and what its envelope takes.
_TOKENS_PER_EVENT = 3
_EVENT_OVERHEAD = 300
_EMPTY_BYTES, _EMPTY_EVENTS = 700, 5  # what a reply with no answer in it may take
_SAMPLE_BYTES = 2048  # of each block, to count its events by


class Meter:
    """Feed it every chunk, then `finish`. A reply that it can't read leaves `reading` incomplete."""

    def __init__(
        self, protocol: WireProtocol, content_type: str, encoding: str | None, *, hide_usage: bool = False
    ) -> None:
        self.reading = Reading()
        self.is_events = "event-stream" in content_type.lower()
        self.rewrites = hide_usage and self.is_events  # then it gives decoded, whole events
        self.opened = False  # the answer proper has begun
        self.ended = False
        self.error: ProviderError | None = None  # it came in place of the answer, unless `opened`
        self._protocol = protocol
        self._decoder = decoder_for(encoding)
        self._framer = sse.Framer() if self.is_events else None
        self._readable = not content_type.startswith(("audio/", "image/", "video/"))
        self._body: list[bytes] = []
        self._last_block = b""
        self._between_events = False
        self._size = self._events = 0

    def feed(self, chunk: bytes) -> bytes:
        """Returns the bytes to pass on."""
        # Nearly every chunk of a live stream is one whole event with nothing in it to read.
        if self._between_events and len(chunk) < 2 * _EVENT_OVERHEAD and chunk.endswith(b"\n\n"):
            protocol = self._protocol
            if protocol.usage_marker not in chunk and protocol.end_marker not in chunk:
                self._size += len(chunk)
                self._events += 1
                self._last_block = chunk
                return chunk
        if not self._readable:
            return chunk
        try:
            if self._decoder is None:
                kept = self._take(chunk)
                self._between_events = self.opened and self._framer is not None and self._framer.is_empty
            else:
                kept = b"".join([self._take(piece) for piece in self._decoder.feed(chunk)])
        except (Undecodable, TooLarge):
            if self.rewrites:
                raise
            self._readable, self.opened, self._body = False, True, []
            return chunk
        return kept if self.rewrites else chunk

    def finish(self) -> bytes:
        """Returns any bytes that were held back."""
        reading, body, self._body = self.reading, b"".join(self._body), []
        rest = b""
        if self._framer is not None:
            rest = self._read_events(self._framer.rest())
        elif body:
            self._read(body)
            if not reading.parts and body.lstrip().startswith((b"data:", b"event:")):
                self._read_events(body)  # a stream labelled as JSON
                self.is_events, body = True, b""
        self._protocol.conclude(reading)
        if body and reading.parts:
            reading.final = True
        if not reading.final and self.error is None:
            errors = (error_in_event(envelope_of(last)) for last in [body, *sse.payloads(self._last_block)])
            self.error = next(filter(None, errors), None)
        self.opened |= bool(body) and self.error is None
        return rest if self.rewrites else b""

    @property
    def came_whole(self) -> bool:
        """A stream that stops without its closing event was cut, however cleanly its connection closed."""
        return self.opened and (not self.is_events or self.ended or self.reading.final)

    def looks_empty(self) -> bool:
        envelope = _EMPTY_EVENTS * _EVENT_OVERHEAD if self.is_events else _EMPTY_BYTES
        return self._size <= envelope and self._events <= _EMPTY_EVENTS

    def output_seen(self) -> int:
        """A high estimate of the tokens that have passed."""
        return self._events * _TOKENS_PER_EVENT + tokens_in(max(self._size - self._events * _EVENT_OVERHEAD, 0))

    def _take(self, data: bytes) -> bytes:
        self._size += len(data)
        if self._framer is not None:
            return self._read_events(self._framer.feed(data))
        if self._size > MAX_REPLY_BYTES:
            raise TooLarge
        self._body.append(data)
        return b""

    def _read_events(self, block: bytes) -> bytes:
        if not block:
            return block
        protocol = self._protocol
        self._events += block.count(b"data:", 0, _SAMPLE_BYTES) * (len(block) // _SAMPLE_BYTES or 1)
        self._last_block = block
        if not self.opened and self.error is None:
            self._read_opening(block)
        hidden = []
        if (first := protocol.first_with_usage(block)) >= 0:
            spans = sse.spans(block, protocol.usage_marker, first)
            hidden = [(start, end) for start, end in spans if self._read(sse.data_of(block[start:end]))]
        if protocol.ends(block, self.reading):
            self.ended = True
        if not self.rewrites:
            return b""
        for start, end in reversed(hidden):
            block = block[:start] + block[end:]
        return block

    def _read_opening(self, block: bytes) -> None:
        for event in map(envelope_of, sse.payloads(block)):
            self.error = error_in_event(event)
            self.opened = self.error is None and not self._protocol.is_prelude(event)
            if self.opened or self.error is not None:
                return

    def _read(self, payload: bytes) -> bool:
        try:
            return self._protocol.read(payload, self.reading)
        except BAD_JSON:
            mended = with_whole_characters(payload)
            return mended != payload and self._read(mended)
