"""Takes up a changed config. A file that may be only half there loosens nothing."""

import asyncio
import re
from math import inf
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from ...core.errors import ConfigError
from ...core.limits import ALL_OFF
from ...engine.config import Config, default_config_path, ledger_path_for
from ...engine.config_file import MAX_CONFIG_BYTES, config_path_for
from ...server.service import Service
from ...store.problems import log
from ..options import chosen_config

POLL_SECONDS = 0.25
_PROBLEM, _RESTART = "config", "config restart"


class ConfigWatch:
    def __init__(self, chosen: Path | None, ledger: Path | None, local: str | None) -> None:
        """Made before the config is first read, so that no edit can fall in between."""
        self._path = config_path_for(chosen) or default_config_path()
        self._ledger, self._local = ledger, local
        self._handled = self._last_seen = self._content()

    async def follow(self, service: Service) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                self.look(service)
            except Exception:  # a watch that died would ignore every later edit, and say nothing
                self._handled = self._last_seen
                log.exception("The config was not reloaded, and the old one stays in force.")

    def look(self, service: Service) -> None:
        """An edit counts once the file has been the same at two looks."""
        before, content = self._last_seen, self._content()
        self._last_seen = content
        if content != before or content == self._handled:
            return
        problems, old = service.engine.problems, service.engine.config
        try:
            new = chosen_config(self._path, self._local)
            if self._content() != content:
                return
            self._check_whole(old, new, content or b"")
            service.configure(replace(new, ledger_path=old.ledger_path, store_url=old.store_url))
        except ConfigError as error:
            self._handled = content
            problems.resolve(_PROBLEM)
            problems.report(_PROBLEM, f"The config was not reloaded, and the old one stays in force. {error}")
            return
        self._handled = content
        problems.resolve(_PROBLEM)
        problems.resolve(_RESTART)
        log.info("Reloaded the config %s: %s.", self._path, ", ".join(_changes(old, new)) or "nothing changed")
        if ledger_path_for(old, self._ledger) != ledger_path_for(new, self._ledger) or old.store_url != new.store_url:
            problems.report(_RESTART, "A changed ledger_path or store_url takes effect only after a restart.")

    def _content(self) -> bytes | None:
        try:
            if not self._path.is_file():  # a pipe can be read only once
                return None
            with self._path.open("rb") as file:
                return file.read(MAX_CONFIG_BYTES + 1)
        except OSError:
            return None

    def _check_whole(self, old: Config, new: Config, content: bytes) -> None:
        """What a cut file lacks goes back to its default, and still loads."""
        words = re.sub(r"(?m)(?:^|\s)#.*", "", content.replace(b"\0", b"").decode(errors="ignore"))
        if not words.strip() and self._handled is not None:
            raise ConfigError(f"{self._path} is empty.")
        lost = [
            key
            for key in ALL_OFF
            if key not in words and _bound(getattr(new.limits, key)) > _bound(getattr(old.limits, key))
        ]
        lost += [
            f"routing.providers.{name}.base_url"
            for name, provider in old.routing.providers.items()
            if provider.base_url and not getattr(new.routing.providers.get(name), "base_url", None)
        ]
        if old.admin_token_env and "admin_token_env" not in words:
            lost.append("admin_token_env")
        if lost:
            raise ConfigError(
                f"{self._path} no longer has `{lost[0]}`, as if it were cut short. "
                "Write the value that you want, or restart to drop it."
            )


def _bound(limit: float | None) -> float:
    return inf if limit is None else limit


def _changes(old: Config, new: Config) -> list[str]:
    """Limits with their values; the rest by name alone, since a URL may hold a secret."""
    was = asdict(old.limits)
    limits = [
        f"{key} {_shown(was[key])} -> {_shown(value)}" for key, value in asdict(new.limits).items() if value != was[key]
    ]
    sections = (key for key in Config.__struct_fields__ if key not in ("limits", "ledger_path", "store_url"))
    return limits + [f"{key} changed" for key in sections if getattr(old, key) != getattr(new, key)]


def _shown(value: Any) -> str:
    return "null" if value is None else str(list(value) if isinstance(value, tuple) else value).removesuffix(".0")
