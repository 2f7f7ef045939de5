"""aider. Its .env files beat the shell's variables, `--env-file` is the last of them, and `--set-env` beats all."""

import json
import re
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from ...engine.providers import BUILT_IN
from ...wire.values import as_dict, parse
from .command import Command, Env, Unguardable
from .files import text_of, variables_in, write_private
from .upstreams import Upstreams
from .variables import pointing

_ROUTED_OR_LOCAL = (*BUILT_IN, "azure", "ollama_chat", "lm_studio", "hosted_vllm", "llamafile")
_BEDROCK_MODEL = re.compile(r"(?:\w+\.)?(?:anthropic|amazon|meta)\.")
_OWN_API_BASE = re.compile(r"^[^#\n]*\bapi_base\b", re.MULTILINE)


def point(command: Command, upstreams: Upstreams, folder: Path) -> Command:
    places = [command.home, command.git_root or Path(command.cwd), Path(command.cwd)]
    config = _config(command, places)

    def setting(name: str, env: Env) -> Any:
        return command.option(f"--{name}") or env.get(f"AIDER_{name.upper().replace('-', '_')}") or config.get(name)

    chosen = command.option("--env-file", "--env") or setting("env-file", command.env) or places[1] / ".env"
    last_file = Path(command.cwd, str(chosen))
    env = dict(command.env)
    for path in (command.home / ".aider/oauth-keys.env", *(place / ".env" for place in places), last_file):
        env |= variables_in(path)
    on_command_line = [entry for entry, _ in command.options("--set-env")]
    assignments = on_command_line or _entries(setting("set-env", env))
    assigned = {name.strip(): value.strip() for name, _, value in (entry.partition("=") for entry in assignments)}
    env |= assigned
    if api_base := setting("openai-api-base", env):
        env["OPENAI_API_BASE"] = str(api_base)

    for role in ("model", "weak-model", "editor-model"):
        _check_model(str(setting(role, env) or ""))
    settings_files = [place / ".aider.model.settings.yml" for place in places]
    for path in (*settings_files, Path(command.cwd, str(setting("model-settings-file", env) or ""))):
        if _OWN_API_BASE.search(text_of(path)):
            raise Unguardable("aider", f"{path} gives a model its own api_base. Set OPENAI_API_BASE instead")

    changes = pointing(env, upstreams)
    lines = [text_of(last_file), *(f"{name}={json.dumps(value)}" for name, value in changes.items())]
    corrections = [f"{name}={value}" for name, value in changes.items() if name in assigned]
    extra = []
    if on_command_line:
        extra = [f"--set-env={entry}" for entry in corrections]
    elif corrections:  # one --set-env would make aider drop the whole list of its config
        lines.append(f"AIDER_SET_ENV={json.dumps(json.dumps(assignments + corrections), ensure_ascii=False)}")
    extra += ["--env-file", write_private(folder, ".env", "\n".join(lines) + "\n")]
    return replace(command, args=command.args_with(extra, command.options_end), env=command.env | changes)


def _config(command: Command, places: list[Path]) -> dict[str, Any]:
    files = [place / ".aider.conf.yml" for place in places]
    config: dict[str, Any] = {}
    for path in (*files, Path(command.cwd, command.option("-c", "--config") or "")):
        try:
            config |= as_dict(yaml.safe_load(text_of(path)))
        except yaml.YAMLError:
            raise Unguardable("aider", f"{path} is not valid YAML") from None
    return config


def _entries(value: Any) -> list[str]:
    """A list option, from the config or from a variable."""
    if isinstance(value, str) and value.startswith("["):
        value = parse(value.encode()) or [entry.strip() for entry in value.strip("[]").split(",")]
    return list(map(str, value if isinstance(value, list) else [value] if value else []))


def _check_model(model: str) -> None:
    provider, slash, _ = model.partition("/")
    if (slash and provider not in _ROUTED_OR_LOCAL) or _BEDROCK_MODEL.match(model):
        raise Unguardable(
            "aider",
            f"it would call {model[:80]!r} past the proxy. If that provider speaks OpenAI's protocol, "
            "set OPENAI_API_BASE to it and use openai/MODEL",
        )
