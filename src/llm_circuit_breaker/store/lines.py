"""A ledger's lines, as we write them and as people and other programs do."""

import codecs
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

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
    written: _Timestamp | None = None  # when, if that was later than `ts`


class _BareLine(Struct):
    """A cost counts whatever is wrong with the fields around it."""

    ts: _Timestamp
    cost_usd: _Cost
    tier: object = "unknown"


encode_line = msgspec.json.Encoder().encode
_line_decoder = msgspec.json.Decoder(Line, strict=False)
_decode_bare = msgspec.json.Decoder(_BareLine, strict=False).decode


def parse_block(block: bytes, first_number: int) -> tuple[list[Line], dict[int, str]]:
    """The lines that can be read, and the causes for the others by line number."""
    with suppress(ValueError, RecursionError):
        return _line_decoder.decode_lines(block), {}
    lines, unreadable = [], {}
    for number, text in enumerate(block.splitlines(), first_number):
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
