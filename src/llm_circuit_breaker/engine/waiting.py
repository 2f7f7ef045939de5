"""Calls that wait for other calls' holds to clear, first come first served."""

from collections.abc import Iterable

from ..core.events import Queued
from .call import Call

# Between processes the order is kept only to this many seconds, so that they need not take turns.
_FAIRNESS = 1.0
_QUEUED_LIFE = 3.0


class WaitingRoom:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._queue_of: dict[Call, str] = {}  # in order of arrival

    def __len__(self) -> int:
        return len(self._queue_of)

    def blocked_in(self, call: Call, queues: tuple[str, ...], elsewhere: Iterable[Queued], now: float) -> str | None:
        """The queue in which an earlier call is waiting, if any."""
        for waiter, queue in self._queue_of.items():
            if waiter is call:
                break
            if queue in queues:
                return queue
        for other in elsewhere:
            earlier = other.since < call.arrived - _FAIRNESS and now - other.at < _QUEUED_LIFE
            if earlier and other.owner != self._owner and other.queue in queues:
                return other.queue
        return None

    def enter(self, call: Call, queue: str) -> bool:
        """Returns whether the call is first in its queue."""
        moved = self._queue_of.get(call, queue) != queue
        self._queue_of[call] = queue
        if moved:
            self.wake()
        return self.blocked_in(call, (queue,), (), 0) is None

    def notice(self, call: Call, known: Queued | None, now: float) -> Queued | None:
        """What to tell other processes about a call that is first in its queue."""
        if now - call.arrived < _FAIRNESS or (known is not None and now - known.at < _FAIRNESS):
            return None
        return Queued(self._owner, self._queue_of[call], call.arrived, now)

    def leave(self, call: Call) -> None:
        if self._queue_of.pop(call, None) is not None:
            self.wake()

    def wake(self) -> None:
        woken = set()
        for waiter, queue in self._queue_of.items():
            if queue not in woken:
                woken.add(queue)
                waiter.wake()
