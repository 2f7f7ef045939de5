"""Translation between a caller's protocol and OpenAI Chat, the hub that every fallback speaks."""

from ..protocol import WireProtocol
from ..values import Json
from .base import Translation, Untranslatable
from .chat import ChatTranslation

__all__ = ["Translation", "Untranslatable", "translation_for"]

_TRANSLATIONS: dict[str, type[Translation]] = {"chat": ChatTranslation}


def translation_for(protocol: WireProtocol, request: Json, path: str) -> Translation:
    """Raises Untranslatable if Chat can't express the request."""
    if protocol.name not in _TRANSLATIONS:
        raise Untranslatable(f"{protocol.name} is not translated")
    return _TRANSLATIONS[protocol.name](request, path)
