"""Under load, runs the engine calls of one turn of the event loop together.

They then share one commit to the store, and the same code stays in the processor's cache from call to
call. Together that takes a quarter off the cost of a small call.
"""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ..engine.engine import Engine

_LARGEST = 64  # other processes wait while a batch holds the store

_Job = tuple[Callable[..., Any], tuple[Any, ...], asyncio.Future[Any]]


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._jobs: list[_Job] = []
        self.requests = 0  # in progress

    @property
    def wanted(self) -> bool:
        """A lone request has no company to wait for. Always while jobs wait, so that they keep their order."""
        return bool(self._jobs) or (self.requests > 1 and not self._engine.state.store.remote)

    def submit(self, method: Callable[..., Any], args: tuple[Any, ...]) -> "asyncio.Future[Any]":
        """The job runs even if its future is cancelled."""
        loop = asyncio.get_running_loop()
        if not self._jobs:
            loop.call_soon(loop.call_soon, self._run)  # the extra turn gathers those that are a step behind
        future = loop.create_future()
        self._jobs.append((method, args, future))
        return future

    def _run(self) -> None:
        jobs, self._jobs = self._jobs[:_LARGEST], self._jobs[_LARGEST:]
        if self._jobs:
            asyncio.get_running_loop().call_soon(self._run)
        # The callers resume on a later turn of the loop, so after the commit.
        with self._engine.one_commit() if len(jobs) > 1 else nullcontext():
            for method, args, future in jobs:
                try:
                    result = method(*args)
                except Exception as error:
                    if not future.done():
                        future.set_exception(error)
                else:
                    if not future.done():
                        future.set_result(result)
