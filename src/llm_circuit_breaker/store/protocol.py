"""What a store must do. It is an ordered log of opaque records, and knows no rule of the product."""

from typing import Protocol

from ..core.errors import ConfigError

FORMAT_VERSION = 1


class StoreError(Exception):
    """The store can't be used just now."""


class LostPlace(Exception):
    """The last record that this reader saw is gone: trimmed, rolled back or deleted. Load again."""


def refuse_newer(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise ConfigError(f"The store {what} was written by a newer llm-cb. Upgrade this one.")


class Store(Protocol):
    """A store remembers how far its one reader has got. Calls are serialised by the caller."""

    description: str  # safe to show: no password
    remote: bool  # calls wait on a network, and several ledgers share it
    clock_offset: float  # the store's time less this machine's
    was_damaged: bool  # contents that couldn't be read have been thrown away

    def load(self) -> tuple[bytes | None, list[bytes]]:
        """The latest snapshot, if any, and every record after it.

        Raises ConfigError for what waiting won't mend: a wrong password, a newer format.
        """

    def exchange(self, record: bytes | None) -> list[bytes]:
        """Atomically append `record`, if given, and return what others appended since the last call.

        Raises LostPlace without appending.
        """

    def begin_group(self) -> None:
        """From now until `end_group`, appends may be made visible together. Neither call raises."""

    def end_group(self) -> None:
        """If the group is lost, the next `exchange` raises LostPlace."""

    def compact(self, snapshot: bytes) -> None:
        """Keep `snapshot` as the state at the reader's place, and drop records before the previous one."""

    def reachable(self) -> bool:
        """Whether it would take a record now. The one call that may run alongside the others."""

    def discard(self) -> None:
        """Throw away contents that can't be read."""

    def close(self) -> None:
        """Let go of connections. The reader's place is lost, and a later `load` opens them again."""
