"""Names that callers choose (models, runs, tools, conversations), and hashes of their text."""

from xxhash import xxh3_64_intdigest

MAX_NAME_LENGTH = 200


def clean_name(name: str) -> str:
    """Bounded and free of control characters, so that it can't forge a log line or drive a terminal."""
    name = name[:MAX_NAME_LENGTH]
    return name if name.isprintable() else "".join(c if c.isprintable() else "?" for c in name)


def digest(*parts: object) -> int:
    """A 64-bit hash that is the same in every process."""
    return xxh3_64_intdigest(repr(parts).encode())
