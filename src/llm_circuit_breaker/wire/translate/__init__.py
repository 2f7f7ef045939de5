"""Translation between a caller's protocol and OpenAI Chat, the hub that every fallback speaks.

A `Translation` reads the caller's request into a `Conversation` and a `Toolbox`, which make valid Chat. On the way
back an `Assembler` repairs what the tier wrote, and the translation words it in the caller's protocol.
"""

from .base import Origin, Translation
from .chat import ChatTranslation
from .gemini import GeminiTranslation
from .messages import MessagesTranslation
from .reading import Untranslatable, loose_json
from .responses import ResponsesTranslation

__all__ = ["Origin", "Translation", "Untranslatable", "translation_for"]

_TRANSLATIONS: dict[str, type[Translation]] = {
    kind.protocol.name: kind for kind in (ChatTranslation, MessagesTranslation, ResponsesTranslation, GeminiTranslation)
}


def translation_for(origin: Origin, body: bytes, model: str) -> Translation:
    """`model` is the one that will answer. Raises Untranslatable if Chat can't express the request."""
    request = loose_json(body)
    if not isinstance(request, dict):
        raise Untranslatable("it is not a JSON object, or is nested too deeply")
    return _TRANSLATIONS[origin.protocol.name](origin, request, model)
