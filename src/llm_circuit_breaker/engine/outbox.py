"""Notices on their way to one destination: in order, retried, and never at the expense of a call or an exit."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..store.problems import log
from .notices import Notice

PATIENCE = 5.0  # seconds from the last notice for which a process delays its end
RETRY_DELAYS: Sequence[float] = (0.5, 1, 2, 5, 15, 60, 120)
_LONGEST_DELAY = 300
_MAX_QUEUED = 1000

Deliver = Callable[[Notice], None]


class Undelivered(Exception):
    """The message is in our own words, since an address is a secret."""

    def __init__(self, why: str, *, final: bool = False, retry_after: float | None = None) -> None:
        super().__init__(why)
        self.final, self.retry_after = final, retry_after


class Outbox:
    """Has threads only while it has work."""

    _working: bool
    _keeping: bool

    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._begin_process()

    def put(self, deliver: Deliver, notice: Notice) -> None:
        if self._pid != os.getpid():
            self._begin_process()  # what was queued before a fork is the parent's to send
        with self._changed:
            self._queue.append((deliver, notice))
            self._deadline = time.monotonic() + PATIENCE
            with suppress(RuntimeError):  # no thread can start at exit, and then `finish` delivers
                if not self._working:
                    threading.Thread(
                        target=self._work, args=(RETRY_DELAYS,), name="llm-cb notices", daemon=True
                    ).start()
                    self._working = True
                # Keeps the process alive a little, even a multiprocessing child, which runs no exit hook.
                if not self._keeping:
                    threading.Thread(target=self._keep, name="llm-cb notices keeper", daemon=False).start()
                    self._keeping = True

    def finish(self) -> bool:
        """Wait, within PATIENCE, for what is queued. Returns whether all of it was dealt with."""
        if self._pid != os.getpid():
            return True
        with self._changed:
            if self._working or not self._queue:
                return self._wait()
            self._working = True
        self._work(())
        return True

    def _begin_process(self) -> None:
        self._pid, self._changed = os.getpid(), threading.Condition()
        self._queue: deque[tuple[Deliver, Notice]] = deque(maxlen=_MAX_QUEUED)
        self._working = self._keeping = False
        self._deadline = 0.0

    def _keep(self) -> None:
        with self._changed:
            self._wait()
            self._keeping = False

    def _wait(self) -> bool:
        while self._working and (left := self._deadline - time.monotonic()) > 0:
            self._changed.wait(left)
        return not self._working

    def _work(self, delays: Sequence[float]) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._working = False
                    self._changed.notify_all()
                    return
                deliver, notice = self._queue.popleft()
            self._try(deliver, notice, delays)

    def _try(self, deliver: Deliver, notice: Notice, delays: Sequence[float]) -> None:
        for attempt, delay in enumerate((*delays, None)):
            try:
                return deliver(notice)
            except Exception as error:
                failure = error if isinstance(error, Undelivered) else Undelivered(type(error).__name__)
                if failure.final or delay is None:
                    log.warning("A notice was not delivered to %s (%s).", self._destination, failure)
                    return
                if attempt == 0:
                    log.warning("A notice did not reach %s (%s). Trying again.", self._destination, failure)
                time.sleep(min(max(delay, failure.retry_after or 0), _LONGEST_DELAY))
