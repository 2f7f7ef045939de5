"""Asks whether an address that the user gave is an llm-cb proxy."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

_WAIT_SECONDS = 3


def other_proxy_at(url: str) -> list[str] | None:
    """The providers that it sends elsewhere than to their own addresses; None if no llm-cb answers. Sends no key."""
    parts = urlsplit(url)
    try:
        with closing(HTTPConnection(parts.hostname or "", parts.port or 80, timeout=_WAIT_SECONDS)) as connection:
            connection.request("GET", f"{parts.path}/")
            headers = connection.getresponse().headers
    except (OSError, HTTPException, ValueError):
        return None
    return headers.get("x-llm-cb-rerouted", "").split(",") if headers.get("x-llm-cb") == "proxy" else None
