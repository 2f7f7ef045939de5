"""Reading `store_url`. It may hold a password, so no message quotes any of it."""

import re
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from ..core.errors import ConfigError

_SCHEMES = {"redis": "redis", "valkey": "redis", "rediss": "rediss", "valkeys": "rediss", "unix": "unix"}
_OPTIONS = ("budget", "db", "username", "password", "socket_timeout", "socket_connect_timeout")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")


class RedisUrl:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            has_address = bool(parts.hostname) and parts.port != 0
        except ValueError:
            raise _malformed() from None
        scheme = _SCHEMES.get(parts.scheme)
        if scheme is None:
            raise ConfigError("`store_url` must start with redis:// or rediss://, or be left out")
        well_formed = parts.path if scheme == "unix" else has_address and re.fullmatch(r"/?\d*", parts.path)
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        if not well_formed or parts.fragment or "@" in "".join(options):
            raise _malformed()
        allowed = _OPTIONS + (_TLS_OPTIONS if scheme == "rediss" else ())
        if not set(options) <= set(allowed):
            raise ConfigError(f"`store_url` has an unknown option. A {scheme}:// address takes {', '.join(allowed)}")
        shown = urlencode([(name, options[name]) for name in ("db", "budget") if name in options])
        budget = options.pop("budget", None)
        if budget is not None and not re.fullmatch(r"[\w.-]{1,64}", budget):
            raise ConfigError("`store_url`: `budget` must be up to 64 letters, digits, dots and dashes")
        self.for_client = f"{scheme}://{parts.netloc}{parts.path}?{urlencode(options)}"
        self.description = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}{shown and '?'}{shown}"
        self.key_prefix = "{llm-cb}" if budget is None else f"{{llm-cb:{budget}}}"  # braces: one Cluster slot
        self._password = unquote(parts.password or "") or options.get("password")

    def scrubbed(self, message: str) -> str:
        """A server may echo a command that it doesn't know."""
        return message.replace(self._password, "***") if self._password else message


def _malformed() -> ConfigError:
    return ConfigError(
        "`store_url` must look like redis://[user:password@]host[:port][/db]. "
        "In a password, write / as %2F, ? as %3F and # as %23"
    )
