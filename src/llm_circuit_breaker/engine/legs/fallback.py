"""A request that we send in a tier's name. It never waits for ever, and gives up settings that the tier refuses."""

import re

from ...wire.failures import ProviderError
from ...wire.values import Json, as_dict, parse, with_fields
from ..call import Ticket
from ..io import Reply
from .direct import DirectLeg

# Settings that a request can do without, and the words by which a refusal names them. Refusals are free.
_OPTIONAL = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")},
    **{name: name for name in ("parallel_tool_calls", "stream_options", "reasoning_effort")},
    "context_management": "context_management|clear_thinking",
    "stop": "['\"`]stop['\"`]",
    "thinking": r"adaptive thinking|thinking\.(?:type|display|adaptive|enabled)|not support thinking",
    "reasoning": r"reasoning\.(?:effort|summary|context)",
    "output_config": "effort",
}


class FallbackLeg(DirectLeg):
    _last = False

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        self._last = last
        return await super().open(ticket, last=False)

    def _patience(self, ticket: Ticket) -> float:
        """Our pings keep the caller from timing out, so even the last tier needs a limit."""
        return self.io.engine.config.routing.reply_timeout_s if self._last else super()._patience(ticket)

    def _adjust(self, ticket: Ticket, error: ProviderError) -> bool:
        if error.status in (400, 422):
            fields = as_dict(parse(self.request.plain))
            if "format" in as_dict(fields.get("output_config")):
                del fields["output_config"]  # that one is needed
            named = [name for name, words in _OPTIONAL.items() if name in fields and re.search(words, error.message)]
            if named:
                change_fields(self, dict.fromkeys(named))
                note_left_out(ticket, named)
                return True
        return super()._adjust(ticket, error)


def change_fields(leg: DirectLeg, changes: Json) -> None:
    """For the leg's next attempt. The request's facts stay as they were quoted."""
    leg.request = leg.request.rewritten(with_fields(leg.request.plain, changes))


def note_left_out(ticket: Ticket, names: list[str]) -> None:
    if names:
        ticket.reason = "; ".join(filter(None, [ticket.reason, f"{ticket.hold.tier}: left out {', '.join(names)}"]))
