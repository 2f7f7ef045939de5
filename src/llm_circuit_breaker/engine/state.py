"""Opens the ledger and its store, and keeps them sound over time."""

import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..core.errors import ConfigError
from ..core.events import State
from ..core.memory import Memory
from ..core.names import digest
from ..store.bookkeeper import Bookkeeper, describe_unreadable
from ..store.files import read_cache, write_atomically
from ..store.journal import Journal, encode
from ..store.ledger import Ledger
from ..store.problems import Problems
from ..store.protocol import FORMAT_VERSION, Store
from ..store.sqlite import SqliteStore

_ONLY_LEDGER = "ledger"


class _LastKnown(Struct, array_like=True):
    """Kept beside the ledger where the store is remote, so that an outage at start loses nothing."""

    version: int
    account: str
    store: str
    state: State


def open_store(url: str | None, ledger: Ledger) -> Store:
    if url is None:
        return SqliteStore(ledger.beside(".db"))
    if not url.startswith(("redis", "valkey", "unix://")):
        raise ConfigError("`store_url` must start with redis:// or rediss://, or be left out")
    try:
        from ..store.redis import RedisStore
    except ModuleNotFoundError:
        raise ConfigError("`store_url` needs the redis extra: install llm-cb[redis]") from None
    return RedisStore(url)


class SharedState:
    def __init__(
        self,
        ledger_path: Path,
        store: Store | str | None,
        owner: str,
        clock: Callable[[], float],
        problems: Problems,
    ) -> None:
        if ledger_path.is_dir():
            raise ConfigError(f"The ledger must be a file, and {ledger_path} is a folder")
        with suppress(OSError):  # reported when a line can't be written
            ledger_path.parent.mkdir(parents=True, exist_ok=True)
        self.ledger = Ledger(ledger_path)
        self.store = open_store(store, self.ledger) if store is None or isinstance(store, str) else store
        self._last_known = self.ledger.beside(".shared")
        self._saved_at_record = -1
        account, known = self._recall() if self.store.remote else (_ONLY_LEDGER, None)
        self.journal = Journal(self.store, owner, clock, problems, known)
        self.bookkeeper = Bookkeeper(self.ledger, self.journal, account, problems)
        if self.journal.found_empty and not self.store.remote and any(line.id for line in self.ledger.last_lines(8)):
            problems.report(
                "store lost",
                f"The store {self.store.description} was missing or damaged, and was rebuilt from the ledger. "
                "Any trip that it held is gone.",
            )
        if unreadable := self.journal.book.tally(account).unreadable:
            problems.report("ledger lines", describe_unreadable(self.ledger, unreadable))
        self.bookkeeper.follow()

    def save_last_known(self) -> None:
        state = self.journal.book.state
        if self.store.remote and state.records != self._saved_at_record:
            self._saved_at_record = state.records
            state = replace(state, memory=Memory())
            known = _LastKnown(FORMAT_VERSION, self.bookkeeper.account, self.store.description, state)
            with suppress(OSError):
                write_atomically(self._last_known, encode(known))

    def _recall(self) -> tuple[str, State | None]:
        """The name under which this ledger counts in a shared store, and what that store last held."""
        known = read_cache(self._last_known, _LastKnown)
        if known is None:
            return f"{digest(socket.gethostname(), uuid.getnode(), str(self.ledger.path)):016x}", None
        return known.account, known.state if known.store == self.store.description else None
