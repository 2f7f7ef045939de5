"""The store for several machines: a Redis or Valkey stream, with a snapshot beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..core.errors import ConfigError
from .protocol import FORMAT_VERSION, LostPlace, StoreError

_TIMEOUT_SECONDS = 2
_KEYS = ["{llm-cb}:log", "{llm-cb}:snapshot"]  # the braces keep them in one Cluster slot

# Replies open with the server's time and the reader's new place.
_READ = """
local function read(place)
    local rows = redis.call('XRANGE', KEYS[1], place, '+')
    if #rows == 0 or rows[1][1] ~= place then return false end
    local now, records = redis.call('TIME'), {}
    for i = 2, #rows do records[i - 1] = rows[i][2][2] end
    return {now[1], now[2], rows[#rows][1], records}
end
"""
_LOAD = f"""{_READ}
if redis.call('EXISTS', KEYS[2]) == 0 then
    redis.call('DEL', KEYS[1])
    redis.call('HSET', KEYS[2], 'version', ARGV[1], 'place', redis.call('XADD', KEYS[1], '*', 'r', ''))
end
local snapshot = redis.call('HMGET', KEYS[2], 'version', 'place', 'state')
return {{snapshot[1], snapshot[3], read(snapshot[2])}}
"""
_EXCHANGE = f"""{_READ}
local reply = read(ARGV[1])
if reply and ARGV[2] ~= '' then reply[3] = redis.call('XADD', KEYS[1], '*', 'r', ARGV[2]) end
return reply
"""
_COMPACT = """
local previous = redis.call('HGET', KEYS[2], 'place')
if previous and #redis.call('XRANGE', KEYS[1], previous, ARGV[1], 'COUNT', 2) == 2 then
    redis.call('HSET', KEYS[2], 'place', ARGV[1], 'state', ARGV[2])
    redis.call('XTRIM', KEYS[1], 'MINID', previous)
end
"""


class RedisStore:
    remote = True

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.description = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.clock_offset = 0.0
        self._place = b""
        self._client = redis.Redis.from_url(
            url, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS, retry=Retry(NoBackoff(), 0)
        )

    def load(self) -> tuple[bytes | None, list[bytes]]:
        version, snapshot, reply = self._run(_LOAD, FORMAT_VERSION)
        if int(version) > FORMAT_VERSION:
            raise ConfigError(f"The store {self.description} was written by a newer llm-cb. Upgrade this one.")
        return snapshot, self._records(reply)

    def exchange(self, record: bytes | None) -> list[bytes]:
        return self._records(self._run(_EXCHANGE, self._place, record or b""))

    def compact(self, snapshot: bytes) -> None:
        self._run(_COMPACT, self._place, snapshot)

    def reachable(self) -> bool:
        try:
            return bool(self._client.ping())
        except redis.RedisError:
            return False

    def discard(self) -> None:
        with _mapping_errors():
            self._client.delete(*_KEYS)

    def close(self) -> None:
        self._client.close()

    def _run(self, script: str, *args: bytes | int) -> Any:
        with _mapping_errors():
            return self._client.register_script(script)(_KEYS, args)

    def _records(self, reply: Any) -> list[bytes]:
        if not reply:
            raise LostPlace
        seconds, microseconds, self._place, records = reply
        self.clock_offset = int(seconds) + int(microseconds) / 1e6 - time.time()
        return list(records)


@contextmanager
def _mapping_errors() -> Iterator[None]:
    try:
        yield
    except (redis.RedisError, OSError) as error:
        raise StoreError(str(error)) from error
