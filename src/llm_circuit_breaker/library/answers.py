"""What a tier gives a library call: text, a piece at a time."""

from abc import ABC, abstractmethod


class Answer(ABC):
    stop_reason: str | None = None

    @abstractmethod
    async def next_piece(self) -> str | None:
        """None at the end, by when the call is settled. Raises Failure if the answer breaks off."""

    @abstractmethod
    async def close(self) -> None:
        """Settles the call if it is unfinished."""
