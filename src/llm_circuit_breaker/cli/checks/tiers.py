"""Whether each fallback could take over an agent's work."""

from ...engine.engine import Engine
from ...engine.io import Io
from ...engine.legs.ollama import window_of
from ...engine.legs.probe import traits_of
from ...engine.providers import Target
from ...engine.walk import Failure
from ...server.upstream import AiohttpIo, open_session
from .finding import Finding

_AGENT_CONTEXT = 32_000  # a coding agent's instructions and tools take up to half of this


async def check_tiers(engine: Engine, targets: list[Target]) -> list[Finding]:
    findings = []
    async with open_session() as session:
        for target in targets:
            if target.local:
                findings += await _check_local(AiohttpIo(engine, session), target)
            else:
                findings.append(Finding("ok", "Fallback", f"{target.name} is paid, and was not contacted"))
    return findings


async def _check_local(io: Io, target: Target) -> list[Finding]:
    name, is_ollama = target.name, target.provider.name == "ollama"
    try:
        traits = await traits_of(io, target)
    except Failure as failure:
        place = target.provider.origin.rpartition("@")[2]
        fix = f"Start it{' with `ollama serve`' if is_ollama else ''}, or correct its base_url."
        return [Finding("FAIL", "Fallback", f"{name} doesn't answer at {place}: {failure}", fix)]
    if traits.server == "ollama" and traits.context is None:
        return [Finding("FAIL", "Fallback", f"{name}: Ollama has no such model", f"Run `ollama pull {target.model}`.")]
    if traits.remote:
        return [Finding("FAIL", "Fallback", f"{name} runs in Ollama's paid cloud", "Choose a model that runs here.")]
    context = window_of(io, target, traits).limit if traits.server == "ollama" else traits.context or target.max_context
    size = "an unknown context" if context is None else f"a context of {context:,} tokens"
    tools = {True: "takes tools", False: "takes no tools", None: "doesn't say if it takes tools"}[traits.tools]
    findings = [Finding("ok", "Fallback", f"{name} answers, has {size}, and {tools}")]
    if context is None:
        findings.append(Finding("warn", "Fallback", f"{name} may cut long prompts", "Set the tier's max_context."))
    elif context < _AGENT_CONTEXT:
        fix = f"Choose a model, a max_context or a server setting with {_AGENT_CONTEXT:,} tokens or more."
        findings.append(Finding("warn", "Fallback", f"{name} has too little context for a coding agent", fix))
    if traits.tools is False:
        fix = "Choose a model whose template has tools."
        findings.append(Finding("warn", "Fallback", f"{name} will be skipped for calls with tools", fix))
    return findings
