"""Streams of text. Nothing is sent until the first piece is asked for."""

from typing import Self

from .completion import Completion, CompletionResult
from .httpx_io import run_now


class _Stream:
    def __init__(self, completion: Completion) -> None:
        self._completion = completion

    @property
    def result(self) -> CompletionResult | None:
        """Set once the stream has ended or been closed."""
        return self._completion.result

    def __del__(self) -> None:
        self._completion.drop()


class CompletionStream(_Stream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        piece = run_now(self._completion.next_piece())
        if piece is None:
            raise StopIteration
        return piece

    def close(self) -> None:
        run_now(self._completion.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCompletionStream(_Stream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        piece = await self._completion.next_piece()
        if piece is None:
            raise StopAsyncIteration
        return piece

    async def aclose(self) -> None:
        await self._completion.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
