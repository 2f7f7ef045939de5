"""Codex. It ignores the variables, and takes its provider from config.toml, a profile and `-c`."""

import json
import re
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...wire.values import as_dict, as_text, parse
from .command import Command, Unguardable
from .files import text_of
from .upstreams import Upstreams
from .variables import nearest_env_file, pointing

SYSTEM_FOLDER = Path("/etc/codex")
_LOCAL_PROVIDERS = ("ollama", "lmstudio")
_CALLS_NO_MODEL = ("login", "logout", "--version", "-V", "--help", "-h")

Settings = dict[str, Any]


def point(command: Command, upstreams: Upstreams, _: Path) -> Command:
    if flag := command.flag("--cloud", "--remote") or ("cloud" if command.args[:1] == ["cloud"] else None):
        raise Unguardable("codex", f"with {flag} the session runs outside this command")
    settings = _settings(command)
    providers = {name: as_dict(each) for name, each in as_dict(settings.get("model_providers")).items()}
    if not command.flag("--oss", *_CALLS_NO_MODEL):
        _check_provider(command, settings, providers)

    def address(url: object, source: str) -> str:
        theirs = as_text(url)
        return json.dumps(
            upstreams.instead_of(theirs, "openai", f"Codex's {source}") if theirs else f"{upstreams.usual('openai')}/v1"
        )

    # Every provider, since a subagent or a resumed session may use another than the chosen one.
    ours = [f"openai_base_url={address(settings.get('openai_base_url'), 'openai_base_url')}"]
    dotted = []
    for name, provider in providers.items():
        if name != "openai" and not name.startswith("amazon-bedrock"):
            key = f"model_providers.{name}.base_url"
            url = address(provider.get("base_url"), key)
            if "." in name:  # `-c` knows no quoted keys
                dotted.append(f"{json.dumps(name)}={{base_url={url}}}")
            else:
                ours.append(f"{key}={url}")
    if dotted:
        ours.insert(0, f"model_providers={{{','.join(dotted)}}}")
    after_theirs = max((places.stop for _, places in command.options("-c", "--config")), default=0)
    return replace(
        command,
        args=command.args_with([word for setting in ours for word in ("-c", setting)], after_theirs),
        env=command.env | pointing(command.env, upstreams, nearest_env_file(command)),
    )


def _check_provider(command: Command, settings: Settings, providers: dict[str, Settings]) -> None:
    name = as_text(settings.get("model_provider")) or "openai"
    if name == "openai":
        login_picks_host = not settings.get("openai_base_url")
    elif name in providers and not name.startswith("amazon-bedrock"):
        login_picks_host = bool(providers[name].get("requires_openai_auth")) and not providers[name].get("base_url")
    elif name in _LOCAL_PROVIDERS:
        return
    else:
        raise Unguardable("codex", f"its model_provider {name[:80]!r} has no base_url for the proxy to stand in for")
    if login_picks_host and _uses_chatgpt_login(command, settings):
        raise Unguardable(
            "codex",
            "it is logged in with ChatGPT, whose calls the proxy can't route. "
            "Set CODEX_API_KEY for `codex exec`, or use `codex login --with-api-key`",
        )


def _uses_chatgpt_login(command: Command, settings: Settings) -> bool:
    if command.env.get("CODEX_API_KEY") and command.flag("exec", "e", "review"):
        return False
    if settings.get("cli_auth_credentials_store") in ("keyring", "auto"):
        with suppress(OSError):  # a missing program is reported when it is started
            asked = [*command.program, "login", "status"]
            status = subprocess.run(asked, env=command.env, stdin=subprocess.DEVNULL, capture_output=True)
            return b"ChatGPT" in status.stdout + status.stderr
    login = as_dict(parse(text_of(_home(command) / "auth.json").encode()))
    if mode := as_text(login.get("auth_mode")):
        return mode.lower() != "apikey"
    return bool(login.get("tokens")) and not login.get("OPENAI_API_KEY")


def _settings(command: Command) -> Settings:
    """A project's own config.toml is left out, as Codex doesn't let it choose a provider."""
    files = [SYSTEM_FOLDER / "config.toml"]
    if not command.flag("--ignore-user-config"):
        files.append(_home(command) / "config.toml")
    if profile := command.option("-p", "--profile"):
        files.append(_home(command) / f"{profile}.config.toml")
    settings: Settings = {}
    for path in files:
        settings = _merged(settings, _read(path))
    # Older versions keep their profiles inside config.toml.
    settings |= as_dict(as_dict(settings.get("profiles")).get(profile or as_text(settings.get("profile"))))
    for override, _ in command.options("-c", "--config"):
        settings = _merged(settings, _override(override))
    managed = _read(SYSTEM_FOLDER / "managed_config.toml")
    if any(re.fullmatch("openai_base_url|model_providers?", key) for key in managed):
        raise Unguardable("codex", f"{SYSTEM_FOLDER}/managed_config.toml fixes its provider, and nothing overrides it")
    return settings


def _home(command: Command) -> Path:
    return Path(command.cwd, command.env.get("CODEX_HOME") or command.home / ".codex")


def _read(path: Path) -> Settings:
    try:
        return tomllib.loads(text_of(path))
    except tomllib.TOMLDecodeError as error:
        raise Unguardable("codex", f"{path} can't be read as TOML ({error})") from None


def _override(text: str) -> Settings:
    key, _, written = text.partition("=")
    value: Any
    try:
        value = tomllib.loads(f"value={written}")["value"]
    except tomllib.TOMLDecodeError:
        value = written.strip().strip("\"'")
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return dict(value)


def _merged(weaker: Settings, stronger: Settings) -> Settings:
    return weaker | {
        key: _merged(as_dict(weaker.get(key)), value) if isinstance(value, dict) else value
        for key, value in stronger.items()
    }
