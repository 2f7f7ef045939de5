"""An engine's life in a process: its background thread, and what happens at a fork and at exit."""

import atexit
import os
import threading
import weakref
from typing import Protocol

from ..store.problems import log

TICK_SECONDS = 1.0


class Kept(Protocol):
    def tick(self) -> None: ...
    def close(self) -> None: ...
    def before_fork(self) -> None: ...
    def after_fork(self, *, in_child: bool) -> None: ...


_engines: weakref.WeakSet[Kept] = weakref.WeakSet()
_forking: list[Kept] = []


def start_ticking(engine: Kept) -> threading.Event:
    """Ticks until the returned event is set or the engine is collected."""
    stop = threading.Event()
    threading.Thread(target=_tick, args=(weakref.ref(engine), stop), name="llm-cb upkeep", daemon=True).start()
    return stop


def watch(engine: Kept) -> None:
    _engines.add(engine)


def _tick(reference: "weakref.ref[Kept]", stop: threading.Event) -> None:
    while not stop.wait(TICK_SECONDS) and (engine := reference()) is not None:
        try:
            engine.tick()
        except Exception:
            log.exception("Upkeep failed, and will be tried again.")
        del engine


def close_all() -> None:
    for engine in list(_engines):
        engine.close()


def _before_fork() -> None:
    _forking[:] = _engines
    for engine in _forking:
        engine.before_fork()


def _after_fork(*, in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child=in_child)


atexit.register(close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
