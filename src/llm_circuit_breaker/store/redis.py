"""The store for several machines: a Redis or Valkey stream, with a snapshot beside it."""

import secrets
import time
from contextlib import suppress
from hashlib import sha1
from typing import Any

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from ..core.errors import ConfigError
from .protocol import FORMAT_VERSION, LostPlace, StoreError, refuse_newer
from .redis_url import RedisUrl

TIMEOUT_SECONDS = 2

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError, ValueError)
_REFUSALS = (exceptions.AuthenticationError, exceptions.NoPermissionError)

# KEYS are the log, the snapshot and a scratch key. `read` gives the time, the reader's new place and the records.
_HELPERS = """
local function rows_between(first, last, ...)
    local rows = redis.pcall('XRANGE', KEYS[1], first, last, ...)
    if rows.err and string.find(rows.err, 'ACL') then error(rows) end
    return rows[1] and rows[1][1] == first and rows
end
local function read(place)
    local rows = rows_between(place, '+')
    if not rows then return false end
    local now, records = redis.call('TIME'), {}
    for i = 2, #rows do records[i - 1] = rows[i][2][2] end
    return {now[1], now[2], rows[#rows][1], records}
end
"""


class _Script:
    def __init__(self, body: str) -> None:
        self.source = _HELPERS + body
        self.sha = sha1(self.source.encode(), usedforsecurity=False).hexdigest()


# A snapshot whose log is gone is still true as far as it goes, so a new log starts from it. Its first id
# is partly random, so that no place in an earlier log exists in it.
_LOAD = _Script("""
local saved = redis.pcall('HMGET', KEYS[2], 'version', 'place', 'state')
local version = tonumber(saved[1])
if version and version > tonumber(ARGV[1]) then return {version, false, false, 0} end
local reply = version and saved[2] and read(saved[2])
if reply then return {version, saved[3], reply, 0} end
local damaged = redis.call('EXISTS', KEYS[1], KEYS[2])
if not version then redis.call('DEL', KEYS[2]) end
redis.call('DEL', KEYS[1])
local now = redis.call('TIME')
local first = string.format('%.0f-%s', now[1] * 1000 + math.floor(now[2] / 1000), ARGV[2])
local place = redis.call('XADD', KEYS[1], first, 'r', '')
redis.call('HSET', KEYS[2], 'version', ARGV[1], 'place', place)
return {tonumber(ARGV[1]), version and saved[3] or false, read(place), damaged}
""")
_EXCHANGE = _Script("""
local reply = redis.pcall('HGET', KEYS[2], 'version') == ARGV[3] and read(ARGV[1])
if reply and ARGV[2] ~= '' then reply[3] = redis.call('XADD', KEYS[1], '*', 'r', ARGV[2]) end
return reply
""")
_COMPACT = _Script("""
local previous = redis.call('HGET', KEYS[2], 'place')
if previous and previous ~= ARGV[1] and rows_between(ARGV[1], ARGV[1])
    and rows_between(previous, ARGV[1], 'COUNT', 1) then
    redis.call('HSET', KEYS[2], 'place', ARGV[1], 'state', ARGV[2])
    redis.call('XTRIM', KEYS[1], 'MINID', previous)
end
""")
_PROBE = _Script("return redis.call('SET', KEYS[3], '', 'PX', 1)")
_DISCARD = _Script("return redis.call('DEL', KEYS[1], KEYS[2])")


class RedisStore:
    remote = True
    was_damaged = False

    def __init__(self, url: RedisUrl) -> None:
        try:
            parse_url(url.for_client)  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise ConfigError(f"`store_url`: {error}") from None
        self._url, self.description = url, url.description
        self._keys = [f"{url.key_prefix}:{name}" for name in ("log", "snapshot", "probe")]
        self.clock_offset = 0.0
        self._place: bytes | None = None
        self._client: Any = None

    def load(self) -> tuple[bytes | None, list[bytes]]:
        sent = time.time()
        try:
            version, snapshot, reply, damaged = self._run(_LOAD, FORMAT_VERSION, secrets.randbits(48))
        except _Refused as error:
            raise ConfigError(
                f"The store {self.description} refused the user name or password in `store_url` ({error})"
            ) from None
        refuse_newer(version, self.description)
        self.was_damaged |= bool(damaged)
        return snapshot or None, self._records(reply, sent)

    def exchange(self, record: bytes | None) -> list[bytes]:
        if self._place is None:
            raise LostPlace
        sent = time.time()
        return self._records(self._run(_EXCHANGE, self._place, record or b"", FORMAT_VERSION), sent)

    def begin_group(self) -> None:
        """Each append stays a round trip of its own, since its answer decides the next."""

    def end_group(self) -> None:
        pass

    def compact(self, snapshot: bytes) -> None:
        assert self._place is not None
        self._run(_COMPACT, self._place, snapshot)

    def reachable(self) -> bool:
        """A server that is out of memory or read-only still answers PING."""
        with suppress(StoreError):
            return bool(self._run(_PROBE))
        return False

    def discard(self) -> None:
        self.was_damaged = True
        self._run(_DISCARD)

    def close(self) -> None:
        client, self._client, self._place = self._client, None, None
        if client is not None:
            client.close()

    def _run(self, script: _Script, *args: bytes | int) -> Any:
        """Never sent twice: after a time-out, nobody knows whether it ran."""
        try:
            client = self._client = self._client or self._connect()
            try:
                return client.evalsha(script.sha, len(self._keys), *self._keys, *args)
            except exceptions.NoScriptError:
                return client.eval(script.source, len(self._keys), *self._keys, *args)
        except _FAILURES as error:
            kind = _Refused if isinstance(error, _REFUSALS) else StoreError
            raise kind(self._url.scrubbed(str(error).partition(" script: ")[0])) from None

    def _connect(self) -> Any:
        options: dict[str, Any] = {
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
        }
        client: Any = redis.Redis.from_url(self._url.for_client, **options)
        with suppress(exceptions.NoPermissionError):
            if client.info("cluster").get("cluster_enabled"):
                client.close()
                return redis.RedisCluster.from_url(self._url.for_client, require_full_coverage=False, **options)
        return client

    def _records(self, reply: Any, sent: float) -> list[bytes]:
        if not reply:
            raise LostPlace
        seconds, microseconds, self._place, records = reply
        # The server read its clock at some moment of the round trip. An offset that fits is left alone.
        server_time = int(seconds) + int(microseconds) / 1e6
        self.clock_offset = min(max(self.clock_offset, server_time - time.time()), server_time - sent)
        return list(records)


class _Refused(StoreError):
    pass
