"""The bytes of a Chat reply. Servers stream when not asked to, and the reverse, so the bytes decide which it is."""

from .. import sse
from ..codecs import TooLarge, decoder_for
from ..failures import ProviderError, envelope_of, error_in_event
from ..meter import MAX_REPLY_BYTES
from .assembler import Answer, Assembler, BadReply
from .reading import loose_json


class ChatReply:
    def __init__(self, encoding: str | None = None) -> None:
        self.closed = False  # nothing more belongs to it
        self.error: ProviderError | None = None
        self._decoder, self._assembler = decoder_for(encoding), Assembler()
        self._framer: sse.Framer | None = None
        self._body = bytearray()
        self._size = 0

    @property
    def finished(self) -> bool:
        """The model has said all that it had to say."""
        return self.closed or bool(self._assembler.finish_reason)

    def feed(self, chunk: bytes) -> str:
        """Takes the next bytes, empty at the end, and returns the text in them. Raises BadReply."""
        if not chunk:
            return self._take_rest()
        return "".join(map(self._take, self._decoder.feed(chunk) if self._decoder else [chunk]))

    def answer(self, likely_input_tokens: int) -> Answer:
        if not self._assembler.understood:
            raise BadReply("its reply holds no answer")
        if not self.finished:
            raise BadReply("the stream ended early")
        return self._assembler.answer(likely_input_tokens)

    def _take(self, data: bytes) -> str:
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            raise TooLarge
        if self._framer is None:
            data = data if self._body else data.lstrip()
            if self._body or data[:1] in (b"", b"{"):
                self._body += data
                return ""
            self._framer = sse.Framer()
        return self._take_events(self._framer.feed(data))

    def _take_rest(self) -> str:
        if self._framer is not None:
            return self._take_events(self._framer.rest())
        text = self._take_payload(bytes(self._body))
        self.closed = True
        return text

    def _take_events(self, block: bytes) -> str:
        pieces = []
        for payload in sse.payloads(block):
            self.closed |= payload == b"[DONE]"
            if not self.closed:
                pieces.append(self._take_payload(payload))
        return "".join(pieces)

    def _take_payload(self, payload: bytes) -> str:
        try:
            return self._assembler.feed(loose_json(payload))
        except BadReply:
            self.error = error_in_event(envelope_of(payload))
            raise
