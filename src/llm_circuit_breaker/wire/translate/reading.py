"""Reading what is to be translated. Here a value of the wrong type is an error, since skipping it would lose it."""

import gc
import json
import re
from typing import Any

from ..values import BAD_JSON, Json, as_strict_json, decode

MAX_DEPTH = 100
MALFORMED = "malformed_arguments"


class Untranslatable(Exception):
    """Chat can't express the request. The message says why, and quotes no prompt text."""


def objects(value: object, what: str) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise Untranslatable(f"its {what} are not a list of objects")
    return value


def string(value: object, what: str = "text") -> str:
    if value is not None and not isinstance(value, str):
        raise Untranslatable(f"its {what} is not a string")
    return value or ""


def blocks(content: object) -> list[Json]:
    """Content in either of its forms: a string, or a list of parts."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content, "content parts")


def label(name: object) -> str:
    """The name of a type or a field, if it is safe to put in a header and the ledger."""
    return name if isinstance(name, str) and re.fullmatch(r"[\w./:+-]{1,48}", name, re.ASCII) else "unknown"


def loose_json(data: bytes | str) -> Any:
    """Also takes a raw line break in a string, or half an emoji. None if it isn't JSON or is nested too deeply."""
    try:
        value = decode(data)
    except BAD_JSON:
        try:
            value = decode(as_strict_json(json.loads(data, strict=False)))
        except BAD_JSON:
            return None
    level = [value]
    for _ in range(MAX_DEPTH):
        if not (level := gc.get_referents(*level)):  # all that these lists and objects hold, in one call
            return value
    return None


def arguments_in(text: str) -> Json:
    """A call's arguments as the object that every protocol needs.

    What can't be read is kept under a name that no tool takes, so the tool refuses and the model tries again.
    """
    value = loose_json(text.strip().removeprefix("```json").strip("`") or "{}")
    if isinstance(value, str):
        value = loose_json(value)  # encoded twice
    return value if isinstance(value, dict) else {MALFORMED: text}
