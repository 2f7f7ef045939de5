"""The ways that a notice leaves the process. No address is ever logged or quoted, and no name pings or links."""

import encodings.idna  # noqa: F401  (else the first connection loads it; see `prepare_webhook`)
import logging
import re
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ..core.errors import ConfigError
from ..core.names import digest
from ..wire.failures import error_in_reply
from .config import Webhook
from .network import proxy_for
from .notices import Notice, NoticeKind
from .outbox import Undelivered

if TYPE_CHECKING:
    import apprise
    import httpx2

_TIMEOUTS = dict.fromkeys(("connect", "read", "write", "pool"), 10)
_LONGEST_TEXT = 1900  # Discord takes 2,000
_DISCORD_NO_EMBEDS = 4
_LIVE_TEXT = re.compile(r"@|:(?=//)|(?<=\w)\.(?=[^\W\d]{2})|(?<=\])(?=\()")
_LOOKALIKES = str.maketrans("<>`", "\u2039\u203a'")
_SEVERITIES: dict[NoticeKind, str] = {"trip": "failure", "budget_spent": "failure", "tier_restored": "success"}


def ring_bell(_: Notice) -> None:
    if sys.stderr is not None:  # as under pythonw
        with suppress(OSError, ValueError):
            print("\a", end="", file=sys.stderr, flush=True)


def prepare_webhook(webhook: Webhook) -> None:
    """Checks the address and loads what a delivery needs: a child forked amid an import would hang on it."""
    url = _address(webhook)
    with suppress(Exception):  # a bad forward proxy is reported by each delivery
        _transport_to(url).close()


def _transport_to(url: "httpx2.URL") -> "httpx2.HTTPTransport":
    """Not a client, which logs each URL."""
    import httpx2

    return httpx2.HTTPTransport(proxy=proxy_for(str(url.copy_with(userinfo=b""))))


def _address(webhook: Webhook) -> "httpx2.URL":
    import httpx2

    with suppress(httpx2.InvalidURL, ValueError):
        if (url := httpx2.URL(webhook.url.strip())).host and (url.port or 0) < 1 << 16:
            return url
    raise ConfigError("`notifications.webhook.url` is not a valid URL")


def post_webhook(webhook: Webhook, notice: Notice) -> None:
    import httpx2

    url = _address(webhook)
    request = httpx2.Request(
        "POST",
        url,
        json=_PAYLOADS[webhook.format](notice),
        headers={"user-agent": "llm-cb"},
        extensions={"timeout": _TIMEOUTS},
    )
    if url.userinfo:
        request = next(httpx2.BasicAuth(url.username, url.password).auth_flow(request))
    with _transport_to(url) as transport:
        response = transport.handle_request(request)
        response.close()
    if not response.is_success:
        passing = response.is_server_error or response.status_code in (408, 429)
        wait = error_in_reply(response.status_code, response.headers, b"", time.time()).retry_after
        raise Undelivered(f"HTTP {response.status_code}", final=not passing, retry_after=wait)


def apprise_for(url: str, key: str = "notifications.apprise") -> "apprise.NotifyBase":
    try:
        import apprise
    except ModuleNotFoundError:
        raise ConfigError("`notifications.apprise` needs the apprise extra: install llm-cb[apprise]") from None
    logging.getLogger("apprise").disabled = True  # its messages can quote the URL
    # The service itself: `Apprise.notify` uses a thread pool, which takes no work once the process is exiting.
    service = apprise.Apprise.instantiate(url)
    if service is None:
        raise ConfigError(f"`{key}` is not a URL that Apprise knows")
    return service


def tell_apprise(url: str, notice: Notice) -> None:
    from apprise import NotifyFormat, NotifyType

    text, severity = _inert(notice.message), NotifyType(_SEVERITIES.get(notice.kind, "warning"))
    if not apprise_for(url).notify(body=text, title="llm-cb", notify_type=severity, body_format=NotifyFormat.TEXT):
        raise Undelivered("the service did not take it")


def _inert(text: str) -> str:
    """Reads the same, but a zero-width space breaks each mention and address."""
    return _LIVE_TEXT.sub("\\g<0>\u200b", text.translate(_LOOKALIKES))[:_LONGEST_TEXT]


def _slack(notice: Notice) -> dict[str, Any]:
    text = f"llm-cb: {_inert(notice.message)}".replace("&", "&amp;")
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _discord(notice: Notice) -> dict[str, Any]:
    content = f"llm-cb\n```\n{_inert(notice.message)}\n```"
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": _DISCORD_NO_EMBEDS}


def _summary(notice: Notice) -> dict[str, Any]:
    """With the chat services' fields too: RunawayKillSwitch's configs pair their URLs with this format."""
    return {
        "id": f"{digest(notice.kind, notice.at, notice.message):016x}",
        "event": notice.kind,
        "message": notice.message,
        "reason": notice.details.get("reason") or notice.message,
        "timestamp": datetime.fromtimestamp(notice.at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "details": notice.details,
        **_slack(notice),
        **_discord(notice),
    }


_PAYLOADS = {"json_summary": _summary, "slack": _slack, "discord": _discord}
