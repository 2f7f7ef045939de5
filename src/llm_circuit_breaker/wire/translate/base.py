"""The shape of one call's translation."""

from abc import ABC, abstractmethod

from ..values import Json


class Untranslatable(Exception):
    """Chat can't express the request. The message says why, and quotes no prompt text."""


class Translation(ABC):
    request: Json  # for Chat, without `model`

    @abstractmethod
    def __init__(self, request: Json, path: str) -> None: ...

    @abstractmethod
    def whole(self, completion: Json) -> bytes:
        """The caller's reply to a request that was not streamed."""

    @abstractmethod
    def chunk(self, chunk: Json) -> bytes:
        """The caller's events for one Chat chunk; possibly none."""

    @abstractmethod
    def end(self) -> bytes:
        """The events that close the caller's stream."""
