"""Sends work to a gateway. Every reply is checked, so that a refusal can't pass for speed."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import uvloop

from .gateways import KEY, Gateway
from .traffic import Work


@dataclass
class Sample:
    cpu_ms: float = 0  # of the gateway, for each call
    round_trips: list[float] = field(default_factory=list)  # in ms
    first_chunks: list[float] = field(default_factory=list)

    @property
    def p50(self) -> float:
        return statistics.median(self.round_trips)

    @property
    def p99(self) -> float:
        return sorted(self.round_trips)[int(len(self.round_trips) * 0.99)]

    @property
    def first_chunk(self) -> float:
        return statistics.median(self.first_chunks)


class _Connection(asyncio.Protocol):
    """Just enough HTTP to know when a reply has ended, so that the load takes little of the machine."""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def send(self, request: bytes) -> "asyncio.Future[bytearray]":
        self._reply, self._body_at, self._length = bytearray(), 0, -1
        self._done: asyncio.Future[bytearray] = asyncio.get_running_loop().create_future()
        self.sent_at, self.first_chunk_at = time.perf_counter(), 0.0
        self.transport.write(request)
        return self._done

    def data_received(self, data: bytes) -> None:
        reply = self._reply
        reply += data
        if not self._body_at:
            head, ended, _ = bytes(reply[:8192]).lower().partition(b"\r\n\r\n")
            if not ended:
                return
            self._body_at = len(head) + 4
            self._length = int(head.partition(b"\ncontent-length:")[2].partition(b"\r")[0] or -1)
        if not self.first_chunk_at and len(reply) > self._body_at:
            self.first_chunk_at = time.perf_counter()
        if len(reply) - self._body_at == self._length or (self._length < 0 and reply.endswith(b"\r\n0\r\n\r\n")):
            self._done.set_result(reply)

    def connection_lost(self, error: Exception | None) -> None:
        if not self._done.done():
            self._done.set_exception(ConnectionError("the gateway hung up"))


async def _drive(gateway: Gateway, work: Work, connections: int, seconds: float) -> Sample:
    agents, sample = [work.requests(gateway.model, n / connections) for n in range(connections)], Sample()
    head = (
        f"POST {gateway.prefix}{work.path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {KEY}\r\n"
        "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    ).encode()

    async def client(requests: Iterator[bytes]) -> None:
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", gateway.port)
        while time.perf_counter() < deadline:
            body = next(requests)
            reply = await connection.send(head % len(body) + body)
            sample.round_trips.append((time.perf_counter() - connection.sent_at) * 1000)
            sample.first_chunks.append((connection.first_chunk_at - connection.sent_at) * 1000)
            if not reply.startswith(b"HTTP/1.1 200") or reply.rfind(work.marker) < 0:
                raise RuntimeError(f"{gateway.name} answered {bytes(reply[:15])!r} ... {bytes(reply[-600:])!r}")
        connection.transport.close()

    before, deadline = gateway.cpu_seconds(), time.perf_counter() + seconds
    await asyncio.gather(*map(client, agents))
    sample.cpu_ms = (gateway.cpu_seconds() - before) * 1000 / len(sample.round_trips)
    return sample


def measure(gateway: Gateway, work: Work, seconds: float, connections: int | None = None) -> Sample:
    """After a short warm-up."""
    uvloop.run(_drive(gateway, work, connections or work.connections, min(seconds / 4, 0.5)))
    return uvloop.run(_drive(gateway, work, connections or work.connections, seconds))
