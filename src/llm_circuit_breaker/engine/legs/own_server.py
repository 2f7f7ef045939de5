"""A local server that the caller asked for, which may be Ollama under any name and on any port."""

from ...core.admission import Quote
from ..call import Ticket
from ..io import Io, Reply
from ..providers import Target
from ..walk import Leg
from .direct import DirectLeg
from .hub import HubLeg
from .probe import traits_of


class OwnServerLeg(Leg[Reply]):
    """Ollama's `/v1` routes would cut a long prompt, so its calls are rebuilt. Any other server gets the bytes."""

    def __init__(self, io: Io, target: Target, direct: DirectLeg, rebuilt: HubLeg) -> None:
        self._io, self._target, self._rebuilt = io, target, rebuilt
        self._leg: Leg[Reply] = direct
        self.name, self.local, self.health_keys = direct.name, direct.local, direct.health_keys

    async def quote(self) -> Quote:
        if (await traits_of(self._io, self._target)).server == "ollama":
            self._leg = self._rebuilt
        quote = await self._leg.quote()
        self.name, self.local, self.relayed = self._leg.name, quote.local, self._leg.relayed
        return quote

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        return await self._leg.open(ticket, last=last)
