"""The ledger file: one JSON line for each call, only ever appended to."""

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, BinaryIO
from zlib import crc32

import msgspec
from filelock import FileLock
from msgspec import Meta, Struct

from ..core.errors import ConfigError
from ..core.tally import Position

MAX_LINE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 20
_CHECKED_BYTES = 64
_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)

_Timestamp = Annotated[float, Meta(ge=0, le=1e11)]
_Cost = Annotated[float, Meta(ge=0, le=1e6)]


class Line(Struct, omit_defaults=True, kw_only=True, gc=False):
    ts: _Timestamp
    tier: str
    cost_usd: _Cost
    model: str | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    run: str | None = None
    reason: str | None = None
    output_cap: int | None = None
    estimated: bool = False
    id: str | None = None  # the hold that this line settles


class _BareLine(Struct):
    """A cost counts whatever is wrong with the fields around it."""

    ts: _Timestamp
    cost_usd: _Cost
    tier: object = "unknown"


class Batch(Struct):
    lines: list[Line]
    unreadable: dict[int, str]  # line number to cause
    end: Position


_encode = msgspec.json.Encoder().encode
_line_decoder = msgspec.json.Decoder(Line, strict=False)
_decode_bare = msgspec.json.Decoder(_BareLine, strict=False).decode


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = str(path)
        # Appends from several processes are atomic everywhere but on Windows.
        self._append_lock: AbstractContextManager[object] = (
            FileLock(f"{path}.lock") if sys.platform == "win32" else nullcontext()
        )

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    def append(self, line: Line, known: Position) -> Position | None:
        """Write `line`. Returns the new position if the line directly follows `known`."""
        data = _encode(line) + b"\n"
        with self._append_lock:
            file = os.open(self._name, _APPEND, 0o666)
            try:
                status = os.fstat(file)
                os.lseek(file, max(status.st_size - _CHECKED_BYTES, 0), os.SEEK_SET)
                tail = os.read(file, min(status.st_size, _CHECKED_BYTES))
                if tail and not tail.endswith(b"\n"):
                    data = b"\n" + data  # leave a torn line on a line of its own
                if (written := os.write(file, data)) < len(data):
                    os.write(file, data[written:])  # raises the reason, such as a full disk
                end = os.lseek(file, 0, os.SEEK_CUR)
            finally:
                os.close(file)
        if end - len(data) == known.offset == status.st_size and _continues(known, status.st_ino, tail):
            return Position(end, known.lines + data.count(b"\n"), status.st_ino, _checksum(tail + data))
        return None

    def size_past(self, known: Position) -> int | None:
        """The bytes after `known`, or None if the file is no longer the one that was read."""
        try:
            status = os.stat(self._name)
            if status.st_size == known.offset and (status.st_ino == known.inode or not known.offset):
                return 0
            with open(self._name, "rb") as file:
                same = _continues(known, status.st_ino, _tail(file, known.offset))
        except FileNotFoundError:
            return None if known.offset else 0
        return status.st_size - known.offset if same and status.st_size >= known.offset else None

    def read(self, start: Position) -> Iterator[Batch]:
        """The lines after `start`, a block at a time. A last line that is still being written is left."""
        with suppress(FileNotFoundError), open(self._name, "rb") as file:
            inode, position = os.fstat(file.fileno()).st_ino, start
            file.seek(start.offset)
            while block := file.read(_BLOCK_BYTES) + file.readline(MAX_LINE_BYTES):
                if position.offset == 0 and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise ConfigError(f"The ledger {self.path} is saved as UTF-16. Save it as UTF-8.")
                whole = block.rfind(b"\n") + 1
                fragment = block[whole:]
                torn = 0 < len(fragment) < MAX_LINE_BYTES and isinstance(_parse(fragment), str)
                if torn:
                    block = block[:whole]
                if block:
                    lines, unreadable = _parse_block(block, position.lines + 1)
                    offset = position.offset + len(block)
                    checksum = _checksum(_tail(file, offset))
                    position = Position(offset, position.lines + block.count(b"\n"), inode, checksum)
                    yield Batch(lines, unreadable, position)
                if torn:
                    return

    def last_lines(self, count: int) -> list[Line]:
        """Up to `count` of the newest lines, oldest first."""
        try:
            with open(self._name, "rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - count * 1024, 0))
                return _parse_block(file.read(), 0)[0][-count:]
        except OSError:
            return []


def _tail(file: BinaryIO, offset: int) -> bytes:
    file.seek(max(offset - _CHECKED_BYTES, 0))
    return file.read(min(offset, _CHECKED_BYTES))


def _checksum(data: bytes) -> int:
    return crc32(data[-_CHECKED_BYTES:])


def _continues(known: Position, inode: int, tail: bytes) -> bool:
    return known.offset == 0 or (known.inode == inode and known.checksum == _checksum(tail))


def _parse_block(block: bytes, first_number: int) -> tuple[list[Line], dict[int, str]]:
    with suppress(ValueError, RecursionError):
        return _line_decoder.decode_lines(block), {}
    lines, unreadable = [], {}
    for number, text in enumerate(block.split(b"\n"), first_number):
        if text.removeprefix(codecs.BOM_UTF8).strip():
            parsed = _parse(text)
            if isinstance(parsed, str):
                unreadable[number] = parsed
            else:
                lines.append(parsed)
    return lines, unreadable


def _parse(data: bytes) -> Line | str:
    """The line, or why it can't be read."""
    text = data.decode("utf-8-sig", errors="replace")
    with suppress(ValueError, RecursionError):
        return _line_decoder.decode(text)
    try:
        bare = _decode_bare(text)
    except (ValueError, RecursionError) as error:
        return str(error).replace("$.", "")
    return Line(ts=bare.ts, tier=str(bare.tier), cost_usd=bare.cost_usd)
