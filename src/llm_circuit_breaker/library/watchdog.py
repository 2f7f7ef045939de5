"""Ends blocking reads that pass their deadline.

httpx2 fixes a body's time-out at its first read, so a deadline for the start of an answer alone is kept by
shutting the socket from another thread.
"""

import os
import socket
import threading
import time
from contextlib import suppress

import httpx2

_POLL_SECONDS = 0.1

_deadlines: dict[httpx2.Response, float] = {}
_thread: threading.Thread | None = None


def watch(response: httpx2.Response, due: float) -> None:
    """Until `forget`. `due` is by `time.monotonic`."""
    global _thread
    _deadlines[response] = due
    if _thread is None or not _thread.is_alive():
        _thread = threading.Thread(target=_patrol, name="llm-cb deadlines", daemon=True)
        _thread.start()


def forget(response: httpx2.Response) -> None:
    _deadlines.pop(response, None)


def _patrol() -> None:
    while True:
        time.sleep(_POLL_SECONDS if _deadlines else 10 * _POLL_SECONDS)
        for response, due in _deadlines.copy().items():
            if time.monotonic() >= due and _deadlines.pop(response, None) is not None:
                with suppress(OSError):
                    response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_deadlines.clear)  # those sockets are the parent's
