"""One call on its way through the engine, its permission to be sent, and its bill."""

from collections.abc import Callable

from msgspec import Struct

from ..core.admission import Quote
from ..core.events import Hold
from ..core.loops import Observation
from ..core.memory import Action
from ..core.money import Nanos
from ..core.steps import Trail
from ..core.trips import Caller
from ..core.usage import Usage


class Call(Struct, eq=False):
    caller: Caller
    trail: Trail | None
    arrived: float
    wake: Callable[[], None]  # safe from any thread
    observation: Observation | None = None
    screened: bool = False  # the loop rules judge a call once, as it arrives
    reason: str | None = None  # why the first tier didn't answer
    ticket: "Ticket | None" = None  # the latest


class Bill(Struct):
    cost: Nanos
    model: str | None = None
    usage: Usage | None = None
    estimated: bool = False
    began: bool = False  # an answer started to come
    whole: bool = False
    kept_as: tuple[int, ...] = ()  # the keys under which later requests may continue this reply
    action: Action | None = None


class Ticket(Struct, eq=False):
    """An admitted attempt. It ends exactly once: settled, released, or left to a background call."""

    hold: Hold
    quote: Quote
    caller: Caller
    observation: Observation | None
    reason: str | None
    cap: int | None  # set where the output cap was lowered
    sent: bool = False  # the provider may be charging for it
    ended: bool = False
    bill: Bill | None = None
