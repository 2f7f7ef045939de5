"""An output cap that we set must not turn a good request into an error.

No price list gives a model's ceiling or its name for the cap, and a refusal is free, so we learn from those.
"""

import re

from msgspec import Struct

from ...core.admission import USEFUL_CAP

_NAMES_THE_CAP = re.compile(r"max.?(?:output|completion|new)?.?tokens|output tokens|in the (?:output|completion)")
_UNKNOWN_NAME = re.compile(r"unsupported param|not supported|unknown|unrecognized|extra.{0,12}(?:forbidden|permitted)")
_NUMBER = re.compile(r"(?<![\w.-])\d[\d,]{2,8}(?![\w-])")
_SMALLEST_CEILING = 1000


class CapStyle(Struct, frozen=True):
    field: str
    ceiling: int | None = None
    renamed: bool = False
    refused: bool = False  # under every name
    lasting: bool = True  # true of the model, and not only of this prompt


# By provider address and model. Only a style that went on to get an answer is kept.
learned: dict[tuple[str, str], CapStyle] = {}
refuse_usage_option: set[tuple[str, str]] = set()  # the other field that we add: `stream_options`


def after_refusal(style: CapStyle, fields: tuple[str, ...], cap: int, message: str) -> CapStyle | None:
    """What to try next; None if the cap was not the trouble."""
    message = message.lower()
    if not _NAMES_THE_CAP.search(message):
        return None
    numbers = [int(number.replace(",", "")) for number in _NUMBER.findall(message)]
    ceilings = [number for number in numbers if _SMALLEST_CEILING <= number < cap]
    if ceilings and "context" not in message:
        ceiling = max(ceilings) - ("(exclusive)" in message)
        return CapStyle(style.field, ceiling, style.renamed)
    if _UNKNOWN_NAME.search(message):
        others = [field for field in fields if field != style.field]
        if others and not style.renamed:
            return CapStyle(others[0], style.ceiling, renamed=True)
        return None if style.refused else CapStyle(style.field, refused=True)
    return CapStyle(style.field, USEFUL_CAP, style.renamed, lasting=False) if cap > USEFUL_CAP else None
