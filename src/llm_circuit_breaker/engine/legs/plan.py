"""The legs of a relayed call: the provider that the caller asked for, then each fallback."""

from collections.abc import Sequence

from ...wire.chat import CHAT
from ...wire.messages import MESSAGES
from ...wire.responses import RESPONSES
from ...wire.translate import Origin
from ..io import Io, Reply
from ..providers import Target
from ..walk import Leg
from . import kept
from .direct import DirectLeg
from .home import ResumingLeg
from .hub import HubLeg
from .native import NativeLeg
from .request import Request

_OLLAMA_PORT = ":11434"  # under any name, its `/v1` routes would cut a long prompt


def legs_for(io: Io, wanted: Target, request: Request, path: str, fallbacks: Sequence[Target]) -> list[Leg[Reply]]:
    """For a conversation, which any tier may take."""
    if request.protocol is RESPONSES:
        request = kept.written_out(request, path)
    origin = Origin(request.protocol, path, wanted.provider.name)
    legs: list[Leg[Reply]]
    if wanted.provider.name == "ollama" or (wanted.local and wanted.provider.origin.endswith(_OLLAMA_PORT)):
        legs = [HubLeg(io, wanted, request, origin, wanted=True)]
    else:
        legs = [(ResumingLeg if request.protocol is MESSAGES else DirectLeg)(io, wanted, request, relayed=True)]
    for target in fallbacks:
        legs.append((NativeLeg if _takes_as_it_is(target, request, origin) else HubLeg)(io, target, request, origin))
    return legs


def _takes_as_it_is(target: Target, request: Request, origin: Origin) -> bool:
    if target.local or target.provider.name == "ollama" or request.facts.background:
        return False  # a background call would be stored under a key with which the caller can't poll
    if request.protocol is CHAT:
        return target.provider.name == origin.provider  # each provider has a dialect
    return target.provider.speaks(request.protocol)
