"""The legs of a relayed call: the provider that the caller asked for, then each fallback."""

from collections.abc import Sequence

from ..io import Io, Reply
from ..providers import Target
from ..walk import Leg
from .direct import DirectLeg
from .hub import HubLeg
from .request import Request


def legs_for(io: Io, wanted: Target, request: Request, path: str, fallbacks: Sequence[Target]) -> list[Leg[Reply]]:
    """For a conversation, which any tier may take."""
    first: Leg[Reply]
    if wanted.provider.name == "ollama":
        first = HubLeg(io, wanted, request, path)
    else:
        first = DirectLeg(io, wanted, request, relayed=True)
    return [first, *(HubLeg(io, target, request, path) for target in fallbacks)]
