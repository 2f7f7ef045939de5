"""The proxy's log. A call only leaves its line in a queue, so a slow terminal or a full pipe holds up none."""

import logging
import sys
import threading
import time
from collections import deque
from contextlib import suppress

from ...core.money import dollars, to_nanos
from ...store.lines import Line

_WRITE_EVERY_SECONDS = 0.1
_MOST_UNWRITTEN = 100_000  # beyond this the oldest go; the ledger has every call


class ProxyLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._unwritten: deque[Line | tuple[float, str]] = deque(maxlen=_MOST_UNWRITTEN)
        self.add_call = self._unwritten.append
        self._finished = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, name="llm-cb log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._unwritten.append((record.created, self.format(record)))

    def close(self) -> None:
        self._finished.set()
        self._writer.join(2)
        super().close()

    def _write_until_closed(self) -> None:
        last_round = False
        while not last_round:
            last_round = self._finished.wait(_WRITE_EVERY_SECONDS)
            lines = []
            while self._unwritten:
                entry = self._unwritten.popleft()
                at, text = (entry.ts, describe_call(entry)) if isinstance(entry, Line) else entry
                lines.append(f"{time.strftime('%H:%M:%S', time.localtime(at))} {text}\n")
            if lines:
                with suppress(OSError):
                    print("".join(lines), end="", file=sys.stderr, flush=True)


def describe_call(line: Line) -> str:
    text = f"{line.tier}  {dollars(to_nanos(line.cost_usd))}{' (estimated)' if line.estimated else ''}"
    if line.input_tokens is not None:
        cached = f" ({line.cache_read_tokens:,} cached)" if line.cache_read_tokens else ""
        text += f"  {line.input_tokens:,} in{cached}, {line.output_tokens:,} out"
    if line.output_cap is not None:
        text += f"  output capped at {line.output_cap:,}"
    if line.run is not None:
        text += f"  run {line.run}"
    return text if line.reason is None else f"{text}  because {line.reason}"
