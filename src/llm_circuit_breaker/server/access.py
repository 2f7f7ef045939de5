"""Who may use the two ports. A browser must not be turned against them by another site."""

import hmac
import ipaddress
import os
from functools import lru_cache
from urllib.parse import urlsplit

from multidict import MultiMapping

from ..core.errors import ConfigError
from ..engine.config import Config
from ..engine.network import is_loopback

TOKEN_HEADER = "x-llm-cb-token"


class Access:
    def __init__(self, config: Config, listen_host: str) -> None:
        self._hosts = frozenset(_hostname(host) for host in config.allowed_hosts)
        self.token: str | None = None
        if config.admin_token_env is not None:
            self.token = os.environ.get(config.admin_token_env, "").strip()
            if not self.token:
                raise ConfigError("The variable that `admin_token_env` names is not set")
            if not (self.token.isascii() and self.token.isprintable()):
                raise ConfigError("The token that `admin_token_env` names must be printable ASCII, to fit in a header")
        elif not is_loopback(listen_host) and not config.trusted_network:
            raise ConfigError(
                f"Listening on {listen_host} would let others spend your keys. Set `admin_token_env` to the "
                "name of a variable that holds a token, or `trusted_network: true`"
            )

    def refusal(
        self, headers: MultiMapping[str], token: str | None = None, *, linkable: bool = False
    ) -> tuple[int, str] | None:
        """A status and a message, unless the request may go on.

        `token` is one that came outside our header. Other sites may link to what is `linkable`.
        """
        host, origin = headers.get("host", ""), headers.get("origin")
        # A browser sends no Origin for an image or a link, but still says where it came from.
        embedded = not linkable and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if embedded or (origin is not None and origin.partition("://")[2] != host):
            return 403, "llm-cb takes no requests from other sites' pages."
        if self.token is not None:
            given = token or headers.get(TOKEN_HEADER, "")
            if not (given.isascii() and hmac.compare_digest(given, self.token)):
                return 401, f"llm-cb needs its token, in the {TOKEN_HEADER} header."
        elif host and not _is_address(host) and _hostname(host) not in self._hosts:
            # Another site can point its own name at this machine.
            return 403, "llm-cb doesn't answer to this host name. Add it to allowed_hosts."
        return None


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(_hostname(host))
    except ValueError:
        return is_loopback(_hostname(host))
    return True
