"""A Chat request to a local server or to Ollama, checked against what the server says it can do.

A server that refuses a long prompt is left to judge it. For one that would cut it, our estimate decides.
"""

from msgspec.structs import replace

from ...core.admission import Quote
from ...wire.failures import Cause, ProviderError
from ...wire.local_servers import Traits
from ...wire.sizes import fewest_tokens, likely_tokens, most_tokens
from ...wire.translate.dialects import parts_in
from ...wire.values import Json, as_dict, as_text, dicts, parse
from ..call import Ticket
from ..io import Outbound, Reply
from ..walk import Failure
from . import ollama
from .fallback import FallbackLeg, change_fields, note_left_out
from .probe import traits_of


class LocalLeg(FallbackLeg):
    _traits = Traits()
    _unenforced = False

    async def quote(self) -> Quote:
        traits = self._traits = await traits_of(self.io, self.target)
        if traits.remote:
            self.target, self.local = replace(self.target, provider=replace(self.target.provider, local=False)), False
        request = as_dict(parse(self.request.plain))
        self._check_abilities(request)
        self._check_size()
        if changes := self._for_server(request):
            change_fields(self, changes)
        return await super().quote()

    async def open(self, ticket: Ticket, *, last: bool) -> Reply:
        note_left_out(ticket, ["tool_choice"] if self._unenforced else [])
        return await super().open(ticket, last=last)

    async def send(self, outbound: Outbound) -> Reply:
        if self._traits.server != "ollama":
            return await super().send(outbound)
        return await ollama.send(self.io, self.target, self._traits, self.request.facts, outbound)

    def failure(self, error: ProviderError, reply: Reply) -> Failure:
        if error.cause is not Cause.TOO_LONG:
            return super().failure(error, reply)
        limit = error.limit or self._traits.context
        if self._traits.server == "ollama":
            limit = ollama.window_of(self.io, self.target, self._traits).limit
        failure = self._too_long(error.tokens, limit)
        failure.reply = reply
        return failure

    def _check_abilities(self, request: Json) -> None:
        traits, images = self._traits, parts_in(request, "image_url")
        if traits.tools is False and request.get("tools") and request.get("tool_choice") != "none":
            raise Failure(Cause.UNFIT, "the model doesn't support tools")
        if traits.images is False and images:
            raise Failure(Cause.UNFIT, "the model doesn't support images")
        if traits.server == "ollama" and not all(part["image_url"]["url"].startswith("data:") for part in images):
            raise Failure(Cause.UNFIT, "Ollama doesn't fetch images")

    def _check_size(self) -> None:
        traits, bound, facts = self._traits, self.target.max_context, self.request.facts
        if traits.server == "lm-studio" and traits.context and most_tokens(facts) > traits.context:
            raise self._too_long(most_tokens(facts), traits.context)
        if traits.server != "ollama" and bound and likely_tokens(facts) > bound:
            raise self._too_long(None, bound)

    def _for_server(self, request: Json) -> Json:
        traits, facts, changes = self._traits, self.request.facts, {}
        choice = request.get("tool_choice")
        self._unenforced = traits.server == "ollama" and choice not in (None, "auto", "none")
        if isinstance(choice, dict) and traits.server in ("ollama", "llama-server", "lm-studio"):
            # They can't be told which tool to call, so that one alone is offered.
            name = as_text(choice["function"]["name"])
            tools = [tool for tool in dicts(request["tools"]) if tool["function"]["name"] == name]
            changes = {"tools": tools, "tool_choice": "required"}
        # vLLM refuses a cap that its context can't hold. Without one it writes until that is full.
        if traits.server == "vllm" and (facts.cap or 0) + fewest_tokens(facts) > (traits.context or 0):
            return changes | {"max_tokens": None}
        return changes

    def _too_long(self, tokens: int | None, limit: int | None) -> Failure:
        """Agents work out from these two numbers how much to drop."""
        tokens = tokens or likely_tokens(self.request.facts)
        limit = limit or tokens * 3 // 4
        failure = Failure(Cause.TOO_LONG, f"it holds {limit} tokens")
        failure.overflow = (max(tokens, limit + 1), limit)
        return failure
