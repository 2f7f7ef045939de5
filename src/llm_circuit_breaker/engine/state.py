"""Opens the ledger and its store, and keeps them sound over time."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..core.errors import ConfigError
from ..core.money import dollars, to_nanos
from ..store.bookkeeper import Bookkeeper
from ..store.journal import Journal
from ..store.last_known import LastKnown
from ..store.ledger import Ledger
from ..store.problems import Problems, log
from ..store.protocol import Store
from ..store.redis_url import RedisUrl
from ..store.sqlite import SqliteStore

_ONLY_LEDGER = "ledger"


def open_store(url: str | None, ledger: Ledger) -> Store:
    if url is None:
        return SqliteStore(ledger.beside(".db"))
    address = RedisUrl(url)
    try:
        from ..store.redis import RedisStore
    except ModuleNotFoundError:
        raise ConfigError("`store_url` needs the redis extra: install llm-cb[redis]") from None
    return RedisStore(address)


class SharedState:
    def __init__(
        self,
        ledger_path: Path,
        store: Store | str | None,
        owner: str,
        clock: Callable[[], float],
        problems: Problems,
    ) -> None:
        with suppress(OSError):  # reported when a line can't be written
            if ledger_path.is_dir():
                raise ConfigError(f"The ledger must be a file, and {ledger_path} is a folder")
            ledger_path.parent.mkdir(parents=True, exist_ok=True)
        self.ledger, self._problems = Ledger(ledger_path), problems
        self.store = open_store(store, self.ledger) if store is None or isinstance(store, str) else store
        self.journal = Journal(self.store, self.ledger, _ONLY_LEDGER, owner, clock, problems)
        self.bookkeeper = Bookkeeper(self.journal, problems)
        self._last_known = LastKnown(self.journal) if self.store.remote else None
        try:
            self._open()
        except ConfigError:
            self.store.close()
            raise
        self._fresh_start = self._latest_fresh_start()

    def review(self) -> None:
        """Take in what others did, mend the ledger, and bring the warnings up to date."""
        self.journal.sync()
        self.bookkeeper.review()
        if (fresh_start := self._latest_fresh_start()) != self._fresh_start:
            self._fresh_start = fresh_start
            self._problems.resolve("ledger changed")
            self._problems.resolve("store lost")

    def save_last_known(self) -> None:
        if self._last_known is not None:
            self._last_known.save()

    def close(self) -> None:
        self.bookkeeper.retry_unwritten()
        if lines := self.bookkeeper.unwritten:
            log.warning(
                "The ledger %s lacks %d calls that cost %s. %s",
                self.ledger.path,
                len(lines),
                dollars(to_nanos(sum(line.cost_usd for line in lines))),
                "The store counts them." if self.journal.healthy else "The next process will not know of them.",
            )
        self.save_last_known()
        self.store.close()

    def _open(self) -> None:
        # Read first: another process that starts now may fill both the store and the ledger.
        had_store = not self.store.remote and any(line.id for line in self.ledger.last_lines(8))
        if self._last_known is None:
            self.journal.open()
        else:
            self._last_known.open_journal()
        if self.store.was_damaged or (had_store and self.journal.found_empty):
            self._problems.report(
                "store lost",
                f"The store {self.store.description} was missing or damaged, and was rebuilt from the ledger. "
                "A trip that it held may be gone.",
            )
        with suppress(OSError):  # the review reports it
            self.bookkeeper.catch_up()
        self.bookkeeper.review()

    def _latest_fresh_start(self) -> tuple[float, float]:
        """A reset also dismisses the warnings about what is past."""
        return self.journal.book.state.reset_at, self.journal.book.state.cleared_at
