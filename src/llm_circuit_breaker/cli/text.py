"""Plain text for a terminal."""

from ..core.names import clean_name


def printable(text: str) -> str:
    """Free of control characters, at any length."""
    return "".join(map(clean_name, text))
