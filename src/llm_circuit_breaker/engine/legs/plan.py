"""The legs of a relayed call: the provider that the caller asked for, then each fallback."""

from collections.abc import Sequence

from msgspec.structs import replace

from ...wire.callers import key_in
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
from .own_server import OwnServerLeg
from .request import Request


def legs_for(io: Io, wanted: Target, request: Request, path: str, fallbacks: Sequence[Target]) -> list[Leg[Reply]]:
    """For a conversation, which any tier may take."""
    if request.protocol is RESPONSES:
        request = kept.written_out(request, path)
    origin = Origin(request.protocol, path, wanted.provider.name)
    legs, key = [_asked_for(io, wanted, request, origin, fallbacks)], key_in(request.headers)
    for tier in fallbacks:
        if not (_same_model(tier, wanted) and tier.key in (None, key)):  # under another key it is worth trying
            legs.append((NativeLeg if _takes_as_it_is(tier, request, origin) else HubLeg)(io, tier, request, origin))
    return legs


def _asked_for(io: Io, wanted: Target, request: Request, origin: Origin, fallbacks: Sequence[Target]) -> Leg[Reply]:
    direct = (ResumingLeg if request.protocol is MESSAGES else DirectLeg)(io, wanted, request, relayed=True)
    if not (wanted.local or wanted.provider.name == "ollama"):
        return direct
    # A rebuilt call needs the caller's key, and the bound on its context if the model is also a tier.
    configured = next((tier for tier in fallbacks if _same_model(tier, wanted)), wanted)
    target = replace(configured, key=key_in(request.headers) or None)
    rebuilt = HubLeg(io, target, request, origin, wanted=True)
    return rebuilt if wanted.provider.name == "ollama" else OwnServerLeg(io, target, direct, rebuilt)


def _same_model(tier: Target, wanted: Target) -> bool:
    return tier.model == wanted.model and tier.provider == wanted.provider


def _takes_as_it_is(target: Target, request: Request, origin: Origin) -> bool:
    if target.local or target.provider.name == "ollama" or request.facts.background:
        return False  # a background call would be stored under a key with which the caller can't poll
    if request.protocol is CHAT:
        return target.provider.name == origin.provider  # each provider has a dialect
    return target.provider.speaks(request.protocol)
