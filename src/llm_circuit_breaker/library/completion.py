"""One library call from prompt to result. All four `complete` methods drive this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ..core.errors import AllTiersFailed, ConfigError
from ..core.money import to_usd
from ..core.steps import Trail
from ..core.trips import Caller
from ..core.usage import Usage
from ..engine.call import Bill
from ..engine.config import validated
from ..engine.walk import Failure, Leg, Walk
from ..wire.chat import CHAT
from ..wire.protocol import Prompt
from ..wire.values import encode
from .answers import Answer
from .function_leg import FunctionLeg
from .httpx_io import HttpxIo
from .provider_leg import ProviderLeg
from .tiers import ProviderTier, Tier

Messages = Sequence[Mapping[str, Any]]

_LOOP_RULES = frozenset({"identical_prompts", "no_progress"})


@dataclass
class CompletionResult:
    text: str
    tier_used: str
    cost_usd: float
    attempts: list[str] = field(default_factory=list)  # what became of each tier, ending with `tier_used`
    tier_changed: bool = False
    reason: str | None = None  # why the first tier didn't answer
    model: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None  # in the provider's words
    output_cap: int | None = None  # set if `max_tokens` was lowered
    estimated: bool = False


class _TextPart(Struct):
    type: Literal["text"]
    text: str


class _Message(Struct, forbid_unknown_fields=True):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]
    name: str | None = None


class _Arguments(Struct):
    system: str | None
    user: str | None
    max_tokens: Annotated[int, Meta(ge=1, le=10_000_000)]
    messages: list[_Message] | None


def prompt_from(system: str | None, user: str | None, max_tokens: int, messages: Messages | None) -> Prompt:
    arguments = {"system": system, "user": user, "max_tokens": max_tokens, "messages": messages}
    given = validated(arguments, _Arguments, "complete")
    instructions, turns = [given.system] if given.system else [], []
    for message in given.messages or ():
        content = message.content
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        if message.role in ("system", "developer"):
            instructions.append(text)
        else:
            turns.append((message.role, _encodable(text)))
    if given.user is not None:
        turns.append(("user", _encodable(given.user)))
    if not turns:
        raise ConfigError("complete: give `user`, or `messages` with a user's turn")
    return Prompt(_encodable("\n\n".join(instructions)), turns, given.max_tokens)


def _encodable(text: str) -> str:
    """A lone surrogate, as in a badly named file, can't be sent as UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


class Completion:
    def __init__(self, io: HttpxIo, tiers: Sequence[Tier], prompt: Prompt, caller: Caller, *, stream: bool) -> None:
        if not tiers:
            raise ConfigError("`tiers` is empty: give the breaker at least one, or use its http_client()")
        self.result: CompletionResult | None = None
        self._io, self._tiers, self._prompt, self._caller, self._stream = io, tiers, prompt, caller, stream
        self._answer: Answer | None = None
        self._pieces: list[str] = []
        self._closed = False

    async def whole(self) -> CompletionResult:
        while await self.next_piece() is not None:
            pass
        assert self.result is not None
        return self.result

    async def next_piece(self) -> str | None:
        if self._closed:
            return None
        try:
            if self._answer is None:
                self._answer = await self._begin()
            piece = await self._answer.next_piece()
        except Failure as failure:
            await self.close()
            # Another tier's answer can't be joined to the text already given.
            attempts = [*self._walk.attempts[:-1], f"{self._walk.attempts[-1]} (failed: {failure})"]
            raise AllTiersFailed(f"llm-cb: the answer broke off: {attempts[-1]}", attempts) from failure.__cause__
        except BaseException:
            await self.close()
            raise
        if piece is None:
            await self.close()
        else:
            self._pieces.append(piece)
        return piece

    async def close(self) -> None:
        """Stop the answer if it is still coming. `result` then holds what came, and what was booked."""
        if not self._closed:
            self._closed = True
            if self._answer is not None:
                await self._answer.close()
                self.result = self._result(self._answer)

    def drop(self) -> None:
        """For a finalizer, which can't wait for anything."""
        if self._answer is not None and not self._closed and (ticket := self._walk.call.ticket) is not None:
            self._io.engine.abandon_soon(ticket)

    async def _begin(self) -> Answer:
        walk = self._walk = Walk(self._io, self._caller, self._trail())
        legs: list[Leg[Answer]] = [
            ProviderLeg(self._io, tier, self._prompt, stream=self._stream)
            if isinstance(tier, ProviderTier) and tier.is_unchanged
            else FunctionLeg(self._io, walk.call, tier, self._prompt, stream=self._stream)
            for tier in self._tiers
        ]
        answer = await walk.answer(legs)
        if answer is None:
            raise walk.refusal() from next((failure.__cause__ for _, failure in walk.failures[-1:]), None)
        return answer

    def _trail(self) -> Trail | None:
        if _LOOP_RULES.isdisjoint(self._io.engine.rules.in_force):
            return None
        path, body = CHAT.compose(self._prompt, self._tiers[0].name, stream=False, cap_field="max_tokens")
        return CHAT.facts(encode(body), path).trail

    def _result(self, answer: Answer) -> CompletionResult:
        walk, ticket = self._walk, self._walk.call.ticket
        assert ticket is not None
        bill = ticket.bill or Bill(0)
        return CompletionResult(
            self._pieces[0] if len(self._pieces) == 1 else "".join(self._pieces),
            ticket.hold.tier,
            to_usd(bill.cost),
            walk.attempts,
            walk.on_fallback,
            ticket.reason,
            bill.model or ticket.hold.model or None,
            bill.usage,
            answer.stop_reason,
            ticket.cap,
            bill.estimated,
        )
