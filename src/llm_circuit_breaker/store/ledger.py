"""The ledger file: one JSON line for each call, only ever appended to."""

import codecs
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace

from ..core.errors import ConfigError
from ..core.tally import Position
from .lines import Line, encode_line, parse_block

MAX_LINE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 20
_CHECKED_BYTES = 64
_REREAD_BYTES_PER_SECOND = 10 << 20  # some file systems change a file's time by themselves
_INODE_MASK = (1 << 63) - 1  # Windows has longer ones than the store can hold
_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class Batch(Struct):
    lines: list[Line]
    unreadable: dict[int, str]  # line number to cause
    end: Position


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = str(path)
        # Appends from several processes are atomic everywhere but on Windows.
        self._append_lock: AbstractContextManager[object] = (
            FileLock(f"{path}.lock") if sys.platform == "win32" else nullcontext()
        )
        self._last_reread: tuple[Position, int, bool] | None = None
        self._next_reread = 0.0
        self._last_written, self._last_tail = (0, -1, 0), b""  # saves reading back our own line

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    def append(self, line: Line, known: Position) -> Position | None:
        """Write `line`. Returns the new position if the line directly follows `known`."""
        data = encode_line(line) + b"\n"
        with self._append_lock:
            file = os.open(self._name, _APPEND, 0o666)
            try:
                status = os.fstat(file)
                tail = self._last_tail
                if (status.st_ino, status.st_size, status.st_mtime_ns) != self._last_written:
                    os.lseek(file, max(status.st_size - _CHECKED_BYTES, 0), os.SEEK_SET)
                    tail = os.read(file, min(status.st_size, _CHECKED_BYTES))
                if tail.rstrip(b" ")[-1:] not in (b"\n", b""):
                    data = b"\n" + data  # leave a torn line on a line of its own
                self._write(file, data)
                after = os.fstat(file)
            finally:
                os.close(file)
        inode, end = status.st_ino & _INODE_MASK, known.offset + len(data)
        if status.st_size != known.offset or after.st_size != end or not _continues(known, inode, tail):
            return None
        self._last_written, self._last_tail = (after.st_ino, end, after.st_mtime_ns), (tail + data)[-_CHECKED_BYTES:]
        lines, digest = known.lines + data.count(b"\n"), crc32(data, known.digest)
        return Position(end, lines, inode, _checksum(self._last_tail), digest, after.st_mtime_ns)

    def size_unless_at(self, known: Position) -> int | None:
        """None if the file is just as it was at `known`. Costs one system call."""
        try:
            status = os.stat(self._name)
        except FileNotFoundError:
            return 0 if known.offset else None
        if status.st_size != known.offset:
            return status.st_size
        same = status.st_ino & _INODE_MASK == known.inode and (
            status.st_mtime_ns == known.modified or not self._edited_in_place(known, status.st_mtime_ns)
        )
        return None if same or not known.offset else status.st_size

    def size_past(self, known: Position) -> int | None:
        """The bytes after `known`, or None if the file is no longer the one that was read."""
        size = self.size_unless_at(known)
        if size is None:
            return 0
        found = self.find(known) if size > known.offset else None
        return size - known.offset if found is not None and (found == known or not known.offset) else None

    def find(self, known: Position) -> Position | None:
        """`known` as a position in this file, if it has the same bytes there. It may be a copy."""
        with suppress(FileNotFoundError), open(self._name, "rb") as file:
            if _checksum(_tail(file, known.offset)) == known.checksum:
                return replace(known, inode=os.fstat(file.fileno()).st_ino & _INODE_MASK)
        return None

    def rotated(self, known: Position) -> "Ledger | None":
        """The file that was read up to `known`, if it is still in the folder under another name."""
        with suppress(OSError), os.scandir(self.path.parent) as entries:
            for entry in entries:
                if entry.inode() & _INODE_MASK == known.inode and entry.name != self.path.name and entry.is_file():
                    renamed = Ledger(Path(entry.path))
                    return renamed if renamed.find(known) == known else None
        return None

    def read(self, start: Position, until: int = sys.maxsize) -> Iterator[Batch]:
        """The lines from `start` to the offset `until`, a block at a time. An unfinished last line is left."""
        with suppress(FileNotFoundError), open(self._name, "rb") as file:
            position = start
            file.seek(start.offset)
            while (left := until - position.offset) > 0:
                block = file.read(min(_BLOCK_BYTES, left))
                block += file.readline(min(MAX_LINE_BYTES, left - len(block)))
                if position.offset == 0 and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise ConfigError(f"The ledger {self.path} is saved as UTF-16. Save it as UTF-8.")
                whole = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                torn = 0 < len(block) - whole < MAX_LINE_BYTES and bool(parse_block(block[whole:], 0)[1])
                if torn:
                    block = block[:whole]
                if block:
                    lines, unreadable = parse_block(block, position.lines + 1)
                    position = _after(file, position, block)
                    yield Batch(lines, unreadable, position)
                if torn or not block:
                    return

    def ids_between(self, start: Position, end: Position) -> Iterator[str]:
        """The ids of the lines that lead from one position to the other, as far as they can still be read."""
        spans = [(start, end.offset)]
        if not start.offset:
            spans = [(Position(inode=end.inode), end.offset)]
        elif start.inode != end.inode:
            spans = [(start, sys.maxsize), (Position(inode=end.inode), end.offset)]
        with suppress(OSError, ConfigError):
            for first, until in spans:
                here = self.find(first)
                ledger = self if here == first else self.rotated(first) or (here and self)
                for batch in ledger.read(first, until) if ledger else ():
                    yield from (line.id for line in batch.lines if line.id)

    def last_lines(self, count: int) -> list[Line]:
        """Up to `count` of the newest lines, oldest first."""
        try:
            with open(self._name, "rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - count * 1024, 0))
                return parse_block(file.read(), 0)[0][-count:]
        except OSError:
            return []

    def _write(self, file: int, data: bytes) -> None:
        written = 0
        try:
            # A line that lacks only its newline counts, so it must not be written again.
            while written < len(data) - 1:
                written += os.write(file, data[written:])
        except OSError:
            # On a full disk, blank out the part that fitted. Truncating could take another process's line.
            with suppress(OSError), open(self._name, "r+b") as in_place:
                in_place.seek(os.lseek(file, 0, os.SEEK_CUR) - written)
                in_place.write(re.sub(rb".", b" ", data[:written]))
            raise

    def _edited_in_place(self, known: Position, modified: int) -> bool:
        """For a file of the right size whose time has changed."""
        if self._last_reread is not None and self._last_reread[:2] == (known, modified):
            return self._last_reread[2]
        if time.monotonic() < self._next_reread:
            return False
        digest = 0
        with suppress(FileNotFoundError), open(self._name, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                if os.fstat(file.fileno()).st_size != known.offset:
                    return False  # an append sets the time just before the size
                digest = crc32(block, digest)
        self._next_reread = time.monotonic() + known.offset // _BLOCK_BYTES * _BLOCK_BYTES / _REREAD_BYTES_PER_SECOND
        self._last_reread = (known, modified, digest != known.digest)
        return digest != known.digest


def _after(file: BinaryIO, before: Position, block: bytes) -> Position:
    offset, status = before.offset + len(block), os.fstat(file.fileno())
    lines, checksum = before.lines + block.count(b"\n"), _checksum(_tail(file, offset))
    return Position(
        offset, lines, status.st_ino & _INODE_MASK, checksum, crc32(block, before.digest), status.st_mtime_ns
    )


def _tail(file: BinaryIO, offset: int) -> bytes:
    file.seek(max(offset - _CHECKED_BYTES, 0))
    return file.read(min(offset, _CHECKED_BYTES))


def _checksum(data: bytes) -> int:
    return crc32(data[-_CHECKED_BYTES:])


def _continues(known: Position, inode: int, tail: bytes) -> bool:
    return known.offset == 0 or (known.inode == inode and known.checksum == _checksum(tail))
