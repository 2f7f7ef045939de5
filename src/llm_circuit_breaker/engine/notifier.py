"""Delivers notices off the call path. Each destination has its own outbox, so a slow one delays no other."""

import asyncio
import atexit
import inspect
import weakref
from collections.abc import Callable, Iterator
from functools import partial

from ..core.errors import ConfigError
from ..store.problems import log
from . import upkeep
from .channels import apprise_for, post_webhook, prepare_webhook, ring_bell, tell_apprise
from .config import Notifications
from .notices import Notice
from .outbox import Deliver, Outbox

_notifiers: "weakref.WeakSet[Notifier]" = weakref.WeakSet()


def check_notifications(settings: Notifications) -> None:
    """Raises ConfigError now, rather than when the first notice is lost."""
    if settings.webhook.enabled:
        prepare_webhook(settings.webhook)
    for number, url in enumerate(settings.apprise):
        apprise_for(url, f"notifications.apprise[{number}]")


class Notifier:
    def __init__(self, settings: Notifications, callback: Callable[[Notice], object] | None = None) -> None:
        if callback is not None and not callable(callback):
            raise ConfigError("`on_event` must be a function that takes a Notice")
        check_notifications(settings)
        self.settings, self._callback = settings, callback
        self._outboxes: dict[str, Outbox] = {}

    def send(self, notice: Notice) -> None:
        """Returns at once."""
        _notifiers.add(self)
        for name, deliver in self._destinations():
            self._outboxes.setdefault(name, Outbox(name)).put(deliver, notice)

    def close(self) -> None:
        """Wait a few seconds at most for what is still to be delivered."""
        _notifiers.discard(self)
        for name, outbox in list(self._outboxes.items()):
            if not outbox.finish():
                log.warning("Gave up waiting for a notice to reach %s.", name)

    def _destinations(self) -> Iterator[tuple[str, Deliver]]:
        settings = self.settings
        if settings.system_bell:
            yield "the terminal", ring_bell
        if self._callback is not None:
            yield "on_event", partial(_call, self._callback)
        if settings.webhook.enabled:
            yield "the webhook", partial(post_webhook, settings.webhook)
        for number, url in enumerate(settings.apprise):
            yield f"apprise[{number}]", partial(tell_apprise, url)


def _call(callback: Callable[[Notice], object], notice: Notice) -> None:
    try:
        if inspect.iscoroutine(result := callback(notice)):
            asyncio.run(result)
    except BaseException:  # even sys.exit would only end this thread, and with it later notices
        log.exception("The on_event callback failed.")


@atexit.register
def _finish_at_exit() -> None:
    upkeep.close_all()  # booking the calls still in flight can raise a last notice
    for notifier in list(_notifiers):
        notifier.close()
