"""Which requests cost money, by method and path. A POST that is not listed here is taken to be paid."""

import posixpath
import re
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from .chat import CHAT
from .gemini import GEMINI
from .media import EMBEDDINGS, GEMINI_EMBEDDINGS, IMAGES, SPEECH, TRANSCRIPTION
from .messages import MESSAGES
from .protocol import WireProtocol
from .responses import RESPONSES


class Kind(Enum):
    METERED = auto()
    FREE = auto()
    TOKEN_COUNT = auto()  # free
    STORED_REPLY = auto()  # free, but may bring the usage of a background call
    UNPRICED = auto()


class Route(Struct, frozen=True):
    kind: Kind
    protocol: WireProtocol  # for errors, also where nothing is metered
    can_fail_over: bool = False
    home: str | None = None  # the provider that the path alone points to


_CONVERSATIONS = [
    (r"(?:^|/v\d\w*)/messages", MESSAGES),
    (r"/chat/completions", CHAT),
    (r"/responses", RESPONSES),
    (r":(?:generateContent|streamGenerateContent)", GEMINI),
]
_OTHER_METERED = [
    (r"/completions", CHAT),
    (r"/responses/compact", RESPONSES),
    (r"/embeddings", EMBEDDINGS),
    (r":(?:embedContent|batchEmbedContents)", GEMINI_EMBEDDINGS),
    (r"/images/(?:generations|edits|variations)", IMAGES),
    (r"/audio/speech", SPEECH),
    (r"/audio/(?:transcriptions|translations)", TRANSCRIPTION),
]
_GEMINI_PATH = re.compile(r"/v1(?:beta|alpha)/|/models/[^/:]+:[a-z]+[A-Z]\w+$")
_TOKEN_COUNT = re.compile(r"(?:/messages/count_tokens|/responses/input_tokens|:countTokens)$")
_STORED_REPLY = re.compile(r"/responses/[^/]+(?:/cancel)?$")
_FREE_POST = re.compile(
    r"""(?: [/:]cancel | /moderations | /tokenize(?:-text)? | /api/show | /api/event_logging/.+
      | (?:^|/v\d\w*) / (?: files | uploads(?:/[^/]+/(?:parts|complete))? | conversations(?:/[^/]+(?:/items)?)?
                          | chat/completions/[^/]+ | skills(?:/[^/]+/versions)? )
    )$""",
    re.VERBOSE,
)


@lru_cache(maxsize=512)
def route_of(method: str, path: str) -> Route:
    """`path` has no query, and may carry any provider's prefix."""
    path = posixpath.normpath(unquote(path))
    route = _classified(method, path)
    if route.protocol is MESSAGES:
        return replace(route, home="anthropic")
    return replace(route, home="gemini") if _GEMINI_PATH.search(path) else route


def _classified(method: str, path: str) -> Route:
    if method == "POST":
        for patterns in (_CONVERSATIONS, _OTHER_METERED):
            for pattern, protocol in patterns:
                if re.search(pattern + "$", path):
                    return Route(Kind.METERED, protocol, patterns is _CONVERSATIONS)
    if _TOKEN_COUNT.search(path):
        return Route(Kind.TOKEN_COUNT, _family(path))
    if _STORED_REPLY.search(path) and (method == "GET" or path.endswith("/cancel")):
        return Route(Kind.STORED_REPLY, RESPONSES)
    free = method in ("GET", "HEAD", "OPTIONS", "DELETE") or _FREE_POST.search(path)
    return Route(Kind.FREE if free else Kind.UNPRICED, _family(path))


def is_listed(path: str, patterns: Iterable[str]) -> bool:
    """A pattern covers a path and all below it, whatever the provider's prefix and version."""
    path = _unversioned(posixpath.normpath(unquote(path)))
    return any(fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in map(_unversioned, patterns))


def _unversioned(path: str) -> str:
    return re.sub(r"^.*?/v\d\w*/", "", f"/{path}").strip("/")


def _family(path: str) -> WireProtocol:
    if _GEMINI_PATH.search(path) and "/openai/" not in path:
        return GEMINI
    if re.search(r"(?:^|/v1)/(?:messages|complete)(?:/|$)", path):
        return MESSAGES
    return RESPONSES if "/responses" in path else CHAT
