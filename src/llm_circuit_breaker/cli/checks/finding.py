"""What a check found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str
    fix: str = ""
