"""Asks a local server about a model, and keeps the answer for a minute."""

from contextlib import suppress
from weakref import WeakKeyDictionary

from ...wire.failures import Cause
from ...wire.local_servers import Traits, from_llama_props, from_lm_studio, from_model_list, from_ollama_show
from ...wire.values import Json, as_dict, encode, parse
from ..engine import Engine
from ..io import Broken, Io, Outbound, TransportError
from ..providers import Provider, Target
from ..walk import Failure
from .direct import MAX_ERROR_BYTES
from .request import own_headers

_FRESH_SECONDS = 60  # a server may be restarted with another model or context
_PATIENCE = 15
_MAX_MODELS = 256

_known: WeakKeyDictionary[Engine, dict[tuple[Provider, str], tuple[float, Traits]]] = WeakKeyDictionary()


async def traits_of(io: Io, target: Target) -> Traits:
    """Raises Failure if the server can't be reached."""
    known, key, now = _known.setdefault(io.engine, {}), (target.provider, target.model), io.engine.now()
    if key in known and now < known[key][0]:
        return known[key][1]
    traits = Traits("ollama") if target.provider.name == "ollama" else known.get(key, (0, Traits()))[1]
    try:
        if target.provider.name != "ollama":
            with suppress(Broken, TimeoutError):  # some answer one request at a time, and are merely busy
                traits = await _identify(io, target)
        if traits.server == "ollama":
            with suppress(Broken, TimeoutError):
                show = await _ask(io, target, target.provider.url("/api/show"), {"model": target.model})
                traits = from_ollama_show(show)
    except (TransportError, TimeoutError) as error:
        failure = Failure(Cause.DOWN, str(error) or "it doesn't answer")
        failure.whole_provider = True
        raise failure from None
    if traits.context is not None or traits.server is None:  # else the model may be there in a moment
        if len(known) >= _MAX_MODELS:
            known.clear()
        known[key] = (now + _FRESH_SECONDS, traits)
    return traits


async def _identify(io: Io, target: Target) -> Traits:
    provider = target.provider
    for url, read in (
        (provider.url("/v1/models"), from_model_list),
        (f"{provider.origin}{provider.root}/props", from_llama_props),
        (provider.url("/api/v0/models"), from_lm_studio),
    ):
        if traits := read(await _ask(io, target, url), target.model):
            return traits
    return Traits()


async def _ask(io: Io, target: Target, url: str, body: Json | None = None) -> Json:
    """Empty if the server has no such route or model; the call itself will then say what is wrong."""
    patience = min(_PATIENCE, io.engine.config.routing.first_byte_timeout_s)
    outbound = Outbound("POST" if body else "GET", url, own_headers(target), body and encode(body), patience)
    async with io.deadline(patience):
        reply = await io.send(outbound)
        content = await reply.whole(MAX_ERROR_BYTES)
    return as_dict(parse(content)) if reply.status == 200 else {}
