"""The default store: a SQLite file beside the ledger, shared by every process that uses that ledger."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from .protocol import FORMAT_VERSION, LostPlace, StoreError, refuse_newer

BUSY_SECONDS = 5
_INDEX_BLOCK = 32_768
_SCHEMA = f"""
    PRAGMA page_size = 1024;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE log (seq INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE snapshot (seq INTEGER NOT NULL, state BLOB);
    INSERT INTO log VALUES (0, x'');
    INSERT INTO snapshot VALUES (0, NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
# A writer that is behind offers NULL, which is ignored. INSERT ... SELECT would build a temporary table each time.
_APPEND_IF_CURRENT = "INSERT OR IGNORE INTO log VALUES (?1 + 1, CASE (SELECT max(seq) FROM log) WHEN ?1 THEN ?2 END)"
_READ_FROM = "SELECT seq, record FROM log WHERE seq >= ? ORDER BY seq"


class SqliteStore:
    remote = False
    clock_offset = 0.0
    was_damaged = False

    def __init__(self, path: Path) -> None:
        self.description = self._path = str(path)
        self._db: sqlite3.Connection | None = None
        self._index = f"{path}-shm"
        self._inode = 0
        self._seq = 0
        self._unwritable: str | None = None

    def load(self) -> tuple[bytes | None, list[bytes]]:
        self._unwritable = None
        try:
            with self._opening_lock():
                try:
                    return self._open_and_read()
                except (sqlite3.DatabaseError, LostPlace) as error:
                    if not _is_damage(error):
                        raise
                    self.discard()
                    return self._open_and_read()
        except (sqlite3.Error, OSError) as error:
            self.close()
            self._unwritable = str(error)
            return self._read_without_writing()

    def exchange(self, record: bytes | None) -> list[bytes]:
        try:
            db = self._db
            if db is None and self._unwritable is not None:
                raise StoreError(self._unwritable)
            if db is None:
                raise LostPlace
            if not db.in_transaction:  # a group is followed by an exchange of its own
                self._mend_index()
                if os.stat(self._path).st_ino != self._inode:
                    raise LostPlace
            if record is None:
                return self._read_new(db)
            if db.execute(_APPEND_IF_CURRENT, (self._seq, record)).rowcount:
                self._seq += 1
                return []
            with _transaction(db, "IMMEDIATE"):
                missed = self._read_new(db)
                db.execute(_APPEND_IF_CURRENT, (self._seq, record))
            self._seq += 1
            return missed
        except (sqlite3.Error, OSError) as error:
            if _is_damage(error):
                raise LostPlace from error
            raise StoreError(str(error)) from error

    def begin_group(self) -> None:
        if self._db is not None:
            self._mend_index()
            with suppress(sqlite3.Error):  # the first append will meet the same error
                self._db.execute("BEGIN IMMEDIATE")

    def end_group(self) -> None:
        if self._db is not None:
            try:
                self._db.commit()
            except sqlite3.Error:
                self.close()

    def compact(self, snapshot: bytes) -> None:
        assert self._db is not None
        try:
            with _transaction(self._db, "IMMEDIATE"):
                (previous,) = self._db.execute("SELECT seq FROM snapshot").fetchone()
                if previous < self._seq:
                    self._db.execute("DELETE FROM log WHERE seq < ?", (previous,))
                    self._db.execute("UPDATE snapshot SET seq = ?, state = ?", (self._seq, snapshot))
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    def reachable(self) -> bool:
        try:
            with self._opening_lock(), closing(self._connect("mode=rw")) as db, _transaction(db, "IMMEDIATE"):
                return True
        except sqlite3.Error as error:
            return _is_damage(error) or not os.path.exists(self._path)
        except OSError:
            return False

    def discard(self) -> None:
        self.was_damaged = True
        self._delete()

    def close(self) -> None:
        if self._db is not None:
            self._mend_index()
            self._db.close()
            self._db = None

    def _mend_index(self) -> None:
        """SQLite maps this file into memory, so touching it after it was cut short would kill the process."""
        try:
            if os.stat(self._index).st_size < _INDEX_BLOCK:
                os.truncate(self._index, 32 * _INDEX_BLOCK)  # SQLite rebuilds an index of zeros
        except OSError:
            pass  # a file that is gone stays mapped

    def _delete(self) -> None:
        self.close()
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.unlink(self._path + suffix)

    def _opening_lock(self) -> FileLock:
        """Whoever may write in the folder may take it."""
        mode = stat.S_IMODE(os.stat(os.path.dirname(self._path)).st_mode) & 0o666 | 0o600
        return FileLock(f"{self._path}-lock", BUSY_SECONDS, mode=mode)

    def _connect(self, options: str) -> sqlite3.Connection:
        uri = f"file:{quote(os.fsencode(self._path))}?{options}"
        return sqlite3.connect(uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)

    def _open_and_read(self) -> tuple[bytes | None, list[bytes]]:
        self.close()
        if not os.path.exists(self._path):
            self._delete()  # a deleted database's side files would be read into the new one
        db = self._db = self._connect("mode=rwc")
        if self._version(db) == 0:
            db.executescript(_SCHEMA)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 8192")
        self._inode = os.stat(self._path).st_ino
        return self._read_all(db)

    def _read_without_writing(self) -> tuple[bytes | None, list[bytes]]:
        """A trip must hold in a read-only folder too. There SQLite can't make the side files that it reads by."""
        for options in ("mode=ro", "immutable=1&mode=ro"):
            with suppress(sqlite3.Error, LostPlace), closing(self._connect(options)) as db:
                self._version(db)
                return self._read_all(db)
        raise StoreError(self._unwritable)

    def _version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        refuse_newer(version, self._path)
        return version

    def _read_all(self, db: sqlite3.Connection) -> tuple[bytes | None, list[bytes]]:
        with _transaction(db, "DEFERRED"):
            row = db.execute("SELECT seq, state FROM snapshot").fetchone()
            if row is None:
                raise LostPlace
            self._seq = row[0]
            return row[1], self._read_new(db)

    def _read_new(self, db: sqlite3.Connection) -> list[bytes]:
        rows = db.execute(_READ_FROM, (self._seq,)).fetchall()
        if not rows or rows[0][0] != self._seq:
            raise LostPlace
        self._seq = rows[-1][0]
        return [record for _, record in rows[1:]]


@contextmanager
def _transaction(db: sqlite3.Connection, kind: str) -> Iterator[None]:
    if db.in_transaction:  # a group's
        yield
        return
    db.execute(f"BEGIN {kind}")
    with db:
        yield


def _is_damage(error: Exception) -> bool:
    """As against a full disk, a missing permission or a lock, where the contents are still good."""
    if isinstance(error, LostPlace | FileNotFoundError):
        return True
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
