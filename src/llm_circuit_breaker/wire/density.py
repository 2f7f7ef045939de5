"""Text that takes more tokens for its size than English or code, and the tokens to add for it."""

import string

from ..core.usage import tokens_in

_LOWERCASE = string.ascii_lowercase.encode()
_PUNCTUATION = string.punctuation.encode().translate(None, b'"\\')  # those two are mostly JSON's own
_NOT_MARKS = bytes(range(256)).translate(None, (string.digits + string.ascii_uppercase).encode() + _PUNCTUATION)
# The shares that code and prose stay under.
_USUAL_DIGITS_AND_CAPITALS = 0.1  # numbers, hex, base64
_USUAL_PUNCTUATION = 0.18  # tables of flags, minified code
_USUAL_LOWERCASE = 0.9  # gene sequences
_TOKENS_FOR_EACH = 2  # one also splits the text around it
# A model's sealed thoughts look like base64, but are billed as the words that they stand for.
_SEALED = (b'ignature":', b'"encrypted_content"', b'.encrypted"', b'"redacted_thinking"')

# Tenths of a token for a character, by its first byte in UTF-8: about 1 a byte in all, but for the common scripts.
_TENTHS = {
    **dict.fromkeys(range(0xC0, 0xE0), 14),
    **dict.fromkeys(range(0xE0, 0xF0), 20),
    **dict.fromkeys(range(0xF0, 0x100), 27),
    **dict.fromkeys(range(0xD0, 0xD2), 2),  # Cyrillic
    **dict.fromkeys(range(0xE3, 0xEE), 6),  # Chinese, Japanese, Korean
}
_TENTHS_OF = bytes(_TENTHS.get(byte, 0) for byte in range(256))
_NOT_FIRST_BYTES = bytes(range(0xC0))
_ESCAPE_TENTHS = 8  # with its six bytes, about as much as the dearest character


def extra_tokens(json_text: bytes) -> tuple[int, int]:
    """For what every tokenizer cuts small, and for scripts that one spells byte by byte and another knows well."""
    size, dense = len(json_text), 0
    tenths = 0 if json_text.isascii() else sum(json_text.translate(_TENTHS_OF, _NOT_FIRST_BYTES))
    if surplus := _surplus(json_text):
        escapes = json_text.count(b"\\u")  # their digits stand for letters
        tenths += escapes * _ESCAPE_TENTHS
        if not any(mark in json_text for mark in _SEALED):
            dense = min(max(surplus - 4 * escapes, 0) * _TOKENS_FOR_EACH, size - tokens_in(size))
    return dense, tenths // 10


def most_tokens_in(json_text: bytes) -> int:
    return tokens_in(len(json_text)) + sum(extra_tokens(json_text))


def _surplus(text: bytes) -> int:
    """The characters beyond the usual share of their kind."""
    size, marks = len(text), text.translate(None, _NOT_MARKS)
    numbers = len(marks.translate(None, _PUNCTUATION))
    surplus = max(numbers - size * _USUAL_DIGITS_AND_CAPITALS, 0)
    surplus += max(len(marks) - numbers - size * _USUAL_PUNCTUATION, 0)
    if size - len(marks) > size * _USUAL_LOWERCASE:  # else a second pass can find nothing
        surplus += max(size - len(text.translate(None, _LOWERCASE)) - size * _USUAL_LOWERCASE, 0)
    return int(surplus)
