"""Chat to Chat."""

from .. import sse
from ..values import Json, encode
from .base import Translation


class ChatTranslation(Translation):
    def __init__(self, request: Json, path: str) -> None:
        self.request = request

    def whole(self, completion: Json) -> bytes:
        return encode(completion)

    def chunk(self, chunk: Json) -> bytes:
        return sse.event(chunk)

    def end(self) -> bytes:
        return b"data: [DONE]\n\n"
