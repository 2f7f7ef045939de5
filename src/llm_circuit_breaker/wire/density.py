"""Numbers, hex and base64 take up to a token for each byte, far more than prose or code."""

import string

from ..core.usage import tokens_in

_NOT_DENSE = bytes(set(range(256)) - set((string.digits + string.ascii_uppercase).encode()))
_USUAL_SHARE = 0.1  # of digits and capitals, in code
_TOKENS_FOR_EACH = 2  # one also splits the text around it
# A model's sealed thoughts look like base64, but are billed as the words that they stand for.
_SEALED = (b'ignature":', b'"encrypted_content"', b'.encrypted"', b'"redacted_thinking"')


def dense_tokens(json_text: bytes) -> int:
    """The tokens to add to the estimate from its size."""
    size = len(json_text)
    surplus = len(json_text.translate(None, _NOT_DENSE)) - int(size * _USUAL_SHARE)
    if surplus <= 0 or any(mark in json_text for mark in _SEALED):
        return 0
    surplus -= 4 * json_text.count(b"\\u")  # the digits of an escaped letter
    return min(max(surplus, 0) * _TOKENS_FOR_EACH, size - tokens_in(size))
