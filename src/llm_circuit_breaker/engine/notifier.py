"""Delivers notices off the call path."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .config import Notifications
from .notices import Notice


class Notifier:
    def __init__(self, settings: Notifications, callback: Callable[[Notice], object] | None = None) -> None:
        self.settings, self._callback = settings, callback
        self._worker = ThreadPoolExecutor(1, "llm-cb notices")

    def send(self, notice: Notice) -> None:
        if self._callback is not None:
            self._worker.submit(self._callback, notice)

    def close(self) -> None:
        """Wait for what is still to be delivered."""
        self._worker.submit(lambda: None).result()
