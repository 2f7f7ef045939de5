"""Content-Encoding, undone a piece at a time so that a small body can't expand to fill memory."""

import sys
import zlib
from collections.abc import Iterator

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE = 1 << 18


class Undecodable(Exception):
    pass


class TooLarge(Exception):
    def __str__(self) -> str:
        return "it is too large"


class Decoder:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding.strip().lower()
        self._zlib = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a gzip or a zlib header
        self._zstd = zstd.ZstdDecompressor() if self._encoding == "zstd" else None
        self._brotli = brotli.Decompressor() if self._encoding == "br" else None

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            if self._encoding in ("gzip", "x-gzip", "deflate"):
                yield from self._inflate(data)
            elif self._zstd is not None:
                while data or not (self._zstd.needs_input or self._zstd.eof):
                    if self._zstd.eof:
                        self._zstd = zstd.ZstdDecompressor()
                    yield self._zstd.decompress(data, _PIECE)
                    data = self._zstd.unused_data
            elif self._brotli is not None:
                while piece := self._brotli.process(data, output_buffer_limit=_PIECE):
                    yield piece
                    data = b""
            else:
                raise Undecodable(f"the Content-Encoding {self._encoding[:40]!r} is not supported")
        except (zlib.error, zstd.ZstdError, brotli.error) as error:
            raise Undecodable(f"the body is not valid {self._encoding}") from error

    def _inflate(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._zlib.eof and data:
                self._zlib = zlib.decompressobj(zlib.MAX_WBITS | 32)
            piece = self._zlib.decompress(data, _PIECE)
            yield piece
            data = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if not data and (self._zlib.eof or len(piece) < _PIECE):
                return


def decoder_for(encoding: str | None) -> Decoder | None:
    return Decoder(encoding) if encoding and encoding.lower() != "identity" else None


def decoded(body: bytes, encoding: str | None, limit: int) -> bytes:
    decoder = decoder_for(encoding)
    if decoder is None:
        return body
    whole = bytearray()
    for piece in decoder.feed(body):
        whole += piece
        if len(whole) > limit:
            raise TooLarge
    return bytes(whole)
