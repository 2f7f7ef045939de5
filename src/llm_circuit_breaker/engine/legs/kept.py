"""Responses that a fallback wrote and the caller takes to be stored.

The provider has never heard of them, so a request that names one gets its content written out instead. They are
kept in this process's memory alone, and the oldest go first.
"""

import threading

from msgspec.structs import replace

from ...core.names import digest
from ...wire.translate import Translation, Untranslatable
from ...wire.translate.responses import ResponsesTranslation, input_items
from ...wire.values import Json, as_dict, as_text, decode, encode, parse, with_fields
from .request import Request, read_request

_MAX_BYTES = 32 << 20
_MAX_ENTRIES = 4096

_items: dict[int, bytes] = {}  # by the digest of an id: all that a response continues, or one item
_lock = threading.Lock()


def keep(translation: Translation) -> None:
    if not isinstance(translation, ResponsesTranslation) or (response := translation.finished) is None:
        return
    output = {item["id"]: {name: value for name, value in item.items() if name != "id"} for item in response["output"]}
    entries = {item_id: [item] for item_id, item in output.items()}
    entries[response["id"]] = [*translation.items, *output.values()]
    with _lock:
        _items.update((digest(name), encode(items)) for name, items in entries.items())
        size = sum(map(len, _items.values()))
        while size > _MAX_BYTES or len(_items) > _MAX_ENTRIES:
            size -= len(_items.pop(next(iter(_items))))


def written_out(request: Request, path: str) -> Request:
    """A Responses request, with what it names of ours put in its place."""
    if not _items or (request.facts.continues not in _items and b'"item_reference"' not in request.plain):
        return request
    fields = as_dict(parse(request.plain))
    try:
        given = input_items(fields)
    except Untranslatable:
        return request
    earlier = _named(fields.get("previous_response_id"))
    stand_ins = [_named(item.get("id")) if item.get("type") == "item_reference" else [] for item in given]
    if not earlier and not any(stand_ins):
        return request
    items = earlier + [each for item, ours in zip(given, stand_ins, strict=True) for each in ours or [item]]
    changes: Json = {"input": items, "previous_response_id": None} if earlier else {"input": items}
    body, facts = read_request(request.protocol, path, with_fields(request.plain, changes))
    return replace(request.rewritten(body), facts=facts)


def _named(name: object) -> list[Json]:
    items: list[Json] = decode(_items.get(digest(as_text(name)), b"[]"))
    return items
