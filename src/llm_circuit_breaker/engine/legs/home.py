"""The Anthropic model that the caller asked for, taking up a turn that a fallback began."""

import re

from ...wire.failures import ProviderError
from ...wire.translate.base import OUR_MARK
from ...wire.values import as_dict, as_text, dicts, parse
from ..call import Ticket
from .direct import DirectLeg
from .fallback import change_fields, note_left_out

_WANTS_THINKING = re.compile(r"Expected `?thinking`? or|must start with a thinking block")
_OUR_CALL = f'"toolu_{OUR_MARK}'.encode()


class ResumingLeg(DirectLeg):
    """With thinking on, a model may demand that the turn's first answer has a signed thought, which we can't make."""

    def _adjust(self, ticket: Ticket, error: ProviderError) -> bool:
        if error.status == 400 and _WANTS_THINKING.search(error.message) and _OUR_CALL in self.request.plain:
            fields = as_dict(parse(self.request.plain))
            if "thinking" in fields:
                management = as_dict(fields.get("context_management"))
                edits = [e for e in dicts(management.get("edits")) if "thinking" not in as_text(e.get("type"))]
                change_fields(
                    self, {"thinking": None, "context_management": management | {"edits": edits} if edits else None}
                )
                note_left_out(ticket, ["thinking, for the rest of a turn that another tier began"])
                return True
        return super()._adjust(ticket, error)
