"""Small side files that are replaced whole."""

import os
import secrets
from pathlib import Path
from typing import TypeVar

import msgspec

_T = TypeVar("_T")


def write_atomically(path: Path, data: bytes) -> None:
    scratch = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        scratch.write_bytes(data)
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def read_cache(path: Path, kind: type[_T]) -> _T | None:
    """None if the file is missing or damaged: a cache can always be made again."""
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError):
        return None
