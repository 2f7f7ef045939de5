"""Claude Code. The `env` of its settings files beats the shell's variables, and `--settings` beats those files."""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from ...engine.network import is_loopback
from ...wire.values import as_dict, parse
from .command import Command, Env, Unguardable, is_on
from .files import FOLDER_PREFIX, text_of, write_private
from .upstreams import Upstreams
from .variables import nearest_env_file, pointing

CLOUD_SWITCHES = tuple(
    f"CLAUDE_CODE_USE_{cloud}"
    for cloud in ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
)
MANAGED_FOLDER = Path(
    {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)
_URL = "ANTHROPIC_BASE_URL"


def point(command: Command, upstreams: Upstreams, folder: Path) -> Command:
    if flag := command.flag("--bg", "--background", "--cloud", "--environment"):
        raise Unguardable("claude", f"with {flag} the session runs outside this command")
    given = _given_settings(command)
    drop_ins = sorted(MANAGED_FOLDER.glob("managed-settings.d/*.json"))
    managed = _env_of_files([MANAGED_FOLDER / "managed-settings.json", *drop_ins])
    if managed.get(_URL):
        raise Unguardable("claude", f"the managed settings in {MANAGED_FOLDER} fix {_URL}, and nothing overrides them")
    env = command.env | _env_of_files(settings_files(command)) | _env_of(given) | managed
    for name in CLOUD_SWITCHES:
        if is_on(env.get(name)):
            raise Unguardable("claude", f"{name} sends its calls past the proxy. Unset it to use an API key")
    if env.get("ANTHROPIC_UNIX_SOCKET"):
        raise Unguardable("claude", "ANTHROPIC_UNIX_SOCKET sends its calls past the proxy")
    # Claude Code reads no .env, though the scripts that it runs may.
    changes = pointing(env, upstreams, nearest_env_file(command)) | {_URL: pointing(env, upstreams)[_URL]}
    if "ENABLE_TOOL_SEARCH" not in env and _may_search_tools(env.get(_URL, "")):
        changes["ENABLE_TOOL_SEARCH"] = "true"
    settings = write_private(folder, ".json", json.dumps(given | {"env": as_dict(given.get("env")) | changes}))
    return replace(
        command, args=["--settings", settings, *command.args_without("--settings")], env=command.env | changes
    )


def settings_files(command: Command) -> list[Path]:
    """Weakest first."""
    own_folder, project = command.env.get("CLAUDE_CONFIG_DIR"), Path(command.cwd)
    by_source = {
        "user": [Path(own_folder or command.home / ".claude", "settings.json")],
        "project": [project / ".claude/settings.json"],
        "local": [place / ".claude/settings.local.json" for place in (project, command.git_root or project)],
    }
    sources = command.option("--setting-sources")
    chosen = by_source if sources is None else [source.strip() for source in sources.split(",")]
    files = (path for source, paths in by_source.items() if source in chosen for path in paths)
    return [Path(own_folder or command.home, ".claude.json"), *files]


def settings_env(command: Command) -> dict[Path, Env]:
    return {path: _env_of_files([path]) for path in settings_files(command)}


def _given_settings(command: Command) -> dict[str, Any]:
    """Claude Code reads only the last `--settings`, so ours has to carry the user's."""
    value = command.option("--settings")
    # The command that Claude Code prints for resuming names the file of a run that has ended.
    if value is None or (Path(value).parent.name.startswith(FOLDER_PREFIX) and not os.path.exists(value)):
        return {}
    try:
        # Not `text_of`: this may be a pipe.
        settings = json.loads(value if value.lstrip().startswith("{") else Path(command.cwd, value).read_bytes())
    except OSError as error:
        raise Unguardable("claude", f"the file of --settings can't be read ({error.strerror})") from None
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise Unguardable("claude", "its --settings is not a JSON object")
    return settings


def _env_of_files(paths: list[Path]) -> Env:
    settings = (as_dict(parse(text_of(path).encode())) for path in paths)
    return {name: value for each in settings for name, value in _env_of(each).items()}


def _env_of(settings: dict[str, Any]) -> Env:
    return {name: str(value) for name, value in as_dict(settings.get("env")).items() if value is not None}


def _may_search_tools(base_url: str) -> bool:
    """Under any base URL it sends every tool's schema on every turn. Another vendor may need that."""
    host = urlsplit(base_url.strip()).hostname
    return host is None or host == "api.anthropic.com" or is_loopback(host)
