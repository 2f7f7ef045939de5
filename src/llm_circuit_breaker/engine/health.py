"""A tier that fails rests, and then one call probes it. Each process keeps its own view."""

import threading

from msgspec import Struct

from ..wire.failures import Cause

_FIRST_REST = 30.0
_LONGEST_REST = 300.0
_LONGEST_RETRY_AFTER = 3600.0
_MAX_RESTS = 1000

HealthKey = tuple[object, ...]


class Rest(Struct):
    tier: str
    cause: Cause
    since: float
    until: float
    length: float


class Health:
    def __init__(self) -> None:
        self._rests: dict[HealthKey, Rest] = {}
        self._lock = threading.Lock()

    def rests(self) -> list[Rest]:
        return list(self._rests.values())

    def resting(self, keys: tuple[HealthKey, ...], now: float, probe_for: float | None = None) -> Rest | None:
        """With `probe_for`, a call that finds the rest over becomes the probe, and others keep off that long."""
        if not self._rests:
            return None
        with self._lock:
            rests = [self._rests[key] for key in keys if key in self._rests]
            for rest in rests:
                if now < rest.until:
                    return rest
            if probe_for is not None:
                for rest in rests:
                    rest.until = now + probe_for
        return None

    def failed(
        self, key: HealthKey, tier: str, cause: Cause, retry_after: float | None, sent_at: float, now: float
    ) -> None:
        with self._lock:
            before = self._rests.pop(key, None)
            if retry_after is not None:
                length = min(retry_after, _LONGEST_RETRY_AFTER)
            elif cause is Cause.OUT_OF_QUOTA:
                length = _LONGEST_REST
            elif before is None:
                length = _FIRST_REST
            else:
                # Calls that were in flight together are one failure.
                length = min(max(before.length * (2 if sent_at > before.since else 1), _FIRST_REST), _LONGEST_REST)
            if len(self._rests) >= _MAX_RESTS:
                del self._rests[next(iter(self._rests))]
            self._rests[key] = Rest(tier, cause, now, now + length, length)

    def answered(self, keys: tuple[HealthKey, ...], sent_at: float) -> None:
        if self._rests:
            with self._lock:
                for key in keys:
                    if key in self._rests and sent_at >= self._rests[key].since:
                        del self._rests[key]
