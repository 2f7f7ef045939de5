"""Images, documents, audio and video in a prompt count by their kind, not by their length in base64."""

import base64
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from ..core.usage import tokens_in
from .density import extra_tokens
from .values import Json, as_dict, as_text, either, encode, parse

IMAGE_TOKENS = 5_000
_PAGE_TOKENS = 4_000  # a page is billed as its text and as a picture
_MAX_PAGES = 1_000
# Allowances for what the provider fetches, whose size no request shows.
_REMOTE_DOCUMENT_TOKENS = 50_000
_REMOTE_RECORDING_TOKENS = 100_000
_MAX_REMEMBERED = 20_000

_PDF_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")
_KINDS = {
    "image": "image/",
    "image_url": "image/",
    "input_image": "image/",
    "computer_screenshot": "image/",
    "document": "",
    "document_url": "",
    "file": "",
    "input_file": "",
    "input_audio": "audio/",
    "audio_url": "audio/",
    "video_url": "video/",
}


class Extras(Struct, gc=False):
    """What a part of a request adds to the estimate made from its size."""

    tokens: int = 0  # negative where base64 is longer than its content is dear
    script_tokens: int = 0
    allowance: int = 0
    images: int = 0
    audio: bool = False
    long_cache: bool = False


class Scanner:
    """Parses only the parts of a request that hold one of `markers`.

    An agent resends its history on every turn, and hashing a part is much quicker than searching it,
    so findings are remembered by hash.
    """

    def __init__(self, *markers: bytes) -> None:
        self._markers = markers
        self._found: dict[int, Extras | None] = {}

    def scan(self, parts: Iterable[Raw], earlier: Extras | None = None) -> Extras:
        """Added to what `earlier` parts held."""
        total, found = Extras() if earlier is None else replace(earlier), self._found
        if len(found) > _MAX_REMEMBERED:
            found = self._found = {}
        for part in parts:
            key = xxh3_64_intdigest(part)
            extras = found[key] if key in found else found.setdefault(key, self._examine(bytes(part)))
            if extras is not None:
                total.tokens += extras.tokens
                total.script_tokens += extras.script_tokens
                total.allowance += extras.allowance
                total.images += extras.images
                total.audio |= extras.audio
                total.long_cache |= extras.long_cache
        return total

    def _examine(self, part: bytes) -> Extras | None:
        for marker in self._markers:
            if marker in part:
                break
        else:
            dense, script = extra_tokens(part)
            return Extras(dense, script) if dense or script else None
        extras, texts, has_media = Extras(), [], False
        pending: list[Any] = [parse(part)]
        while pending:
            value = pending.pop()
            if isinstance(value, list):
                pending += value
            elif isinstance(value, str):
                texts.append(value)
            elif isinstance(value, dict):
                extras.long_cache |= as_dict(value.get("cache_control")).get("ttl") == "1h"
                if attachment := _attachment(value):
                    has_media = True
                    _count(extras, *attachment)
                elif value.get("type") != "tool_use":  # arguments are text, whatever they look like
                    pending += (inner for key, inner in value.items() if key not in ("args", "response"))
        dense, extras.script_tokens = extra_tokens(encode(texts) if has_media else part)
        extras.tokens += dense
        return extras


def _attachment(block: Json) -> tuple[str, str] | None:
    """The media type and the base64 content, which is empty for a reference."""
    if inner := as_dict(either(block, "inlineData", "inline_data") or either(block, "fileData", "file_data")):
        media_type = as_text(either(inner, "mimeType", "mime_type"))
        if not media_type and "youtu" in as_text(either(inner, "fileUri", "file_uri")):
            media_type = "video/"
        return media_type, as_text(inner.get("data"))
    kind = as_text(block.get("type"))
    if kind not in _KINDS:
        return None
    inner = as_dict(block.get("source") or block.get(kind)) or block
    if inner.get("type") in ("text", "content"):
        return None
    places = (inner.get(key) for key in ("data", "file_data", "url", "image_url", kind))
    content = next(filter(None, map(as_text, places)), "")
    if content.startswith("data:"):
        return content[5:200].partition(",")[0], content  # the header is too short to matter, and a copy is dear
    return as_text(inner.get("media_type")) or _KINDS[kind], "" if "://" in content[:12] else content


def _count(extras: Extras, media_type: str, content: str) -> None:
    size = len(content) * 3 // 4
    extras.tokens -= tokens_in(len(content))
    recording = media_type.startswith(("audio/", "video/"))
    extras.audio |= recording
    if media_type.startswith("image/"):
        extras.tokens += IMAGE_TOKENS
        extras.images += 1
    elif not content:
        extras.allowance += _REMOTE_RECORDING_TOKENS if recording else _REMOTE_DOCUMENT_TOKENS
    elif recording:
        # 32 tokens a second of speech at 16 kbit/s; 300 a second of video at 50 kbit/s.
        extras.tokens += size // (60 if media_type.startswith("audio/") else 20) + 300
    elif (start := content.find("JVBER", 0, 200)) >= 0:
        extras.tokens += min(_pages(content[start:]) or size // 3000 + 1, _MAX_PAGES) * _PAGE_TOKENS
    else:
        extras.tokens += size  # a text file, which may be all numbers


def _pages(pdf: str) -> int:
    """0 where the page tree is compressed."""
    try:
        return len(_PDF_PAGE.findall(base64.urlsafe_b64decode(pdf + "==")))
    except ValueError:
        return 0
