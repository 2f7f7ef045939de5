"""What a machine keeps beside its ledger when the store is remote.

It has the name under which the ledger counts there, and the state as last known, so that an outage at
start or a store that comes back empty loses nothing.
"""

import socket
import uuid
from contextlib import ExitStack, suppress

from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace

from ..core.events import Recounted, State
from ..core.memory import Memory
from ..core.names import digest
from ..core.tally import Position, Tally
from .files import read_cache, write_atomically
from .journal import Journal, encode
from .protocol import FORMAT_VERSION

_FIRST_START_SECONDS = 10


class _Saved(Struct, array_like=True):
    version: int
    account: str
    home: str  # tells the file from a copy of it, whose ledger must not share the account
    store: str
    clock_offset: float
    stored_records: int
    state: State


class LastKnown:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._path = journal, journal.ledger.beside(".shared")
        self._saved_at = (-1, False)
        self._home = journal.ledger.path.name
        with suppress(OSError):
            self._home += f" in {self._path.parent.stat().st_ino}"

    def open_journal(self) -> None:
        with ExitStack() as stack:
            if not self._path.exists():
                with suppress(OSError):  # containers that start together on one volume must agree on its account
                    stack.enter_context(FileLock(f"{self._path}-lock", _FIRST_START_SECONDS))
            self._open_journal()

    def _open_journal(self) -> None:
        journal, saved = self._journal, read_cache(self._path, _Saved)
        if saved is not None and saved.version != FORMAT_VERSION:
            saved = None
        account = saved.account if saved is not None and saved.home == self._home else None
        journal.account = account or f"{digest(socket.gethostname(), uuid.getnode(), self._path, self._home):016x}"
        earlier = []
        if saved is None or saved.store != journal.store.description:
            journal.open()
        else:
            earlier = [replace(tally) for tally in saved.state.accounts.values()]
            journal.store.clock_offset = saved.clock_offset
            journal.open(saved.state, saved.stored_records)
        if account is None:
            self._recognise_ledger(earlier)
            self.save()

    def save(self) -> None:
        journal, store = self._journal, self._journal.store
        moment = (journal.book.state.records, journal.healthy)
        if moment == self._saved_at and self._path.exists():
            return
        state = replace(journal.book.state, memory=Memory())
        saved = _Saved(
            FORMAT_VERSION,
            journal.account,
            self._home,
            store.description,
            store.clock_offset,
            journal.stored_records,
            state,
        )
        with suppress(OSError):
            write_atomically(self._path, encode(saved))
            self._saved_at = moment

    def _recognise_ledger(self, earlier: list[Tally]) -> None:
        """A ledger that the store has counted under another name must not count again."""
        journal, state = self._journal, self._journal.book.state
        if journal.account in state.accounts:
            return
        copies = []
        for account, tally in [*state.accounts.items(), *((None, tally) for tally in earlier)]:
            with suppress(OSError):
                if tally.position.offset and (here := journal.ledger.find(tally.position)):
                    if account is not None and here == tally.position:
                        journal.account = account
                        return
                    copies.append(Tally(here, latest=tally.latest, inherited_until=tally.latest))
        if copies:
            longest = max(copies, key=lambda tally: tally.position.offset)
            journal.commit([Recounted(journal.account, Position(), longest, [], state.cleared_at, state.windows_from)])
