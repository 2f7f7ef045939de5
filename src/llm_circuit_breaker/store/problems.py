"""Things that the user should know of: logged once, and shown in status while they last."""

import logging

log = logging.getLogger("llm_circuit_breaker")

_MAX_PROBLEMS = 200


class Problems:
    def __init__(self) -> None:
        self._messages: dict[str, str] = {}

    def report(self, key: str, message: str) -> None:
        if key not in self._messages:
            if len(self._messages) >= _MAX_PROBLEMS:
                del self._messages[next(iter(self._messages))]
            log.warning("%s", message)
        self._messages[key] = message

    def resolve(self, key: str, message: str | None = None) -> None:
        if self._messages.pop(key, None) is not None and message is not None:
            log.warning("%s", message)

    def messages(self) -> list[str]:
        return list(self._messages.values())
