"""Reading the YAML config as people save it. Nothing doubtful may switch a limit off."""

import os
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from ..core.errors import ConfigError
from ..core.limits import ALL_OFF
from .config import Config, default_config_path, validated
from .providers import Providers

CONFIG_VARIABLE = "LLM_CB_CONFIG"
MAX_CONFIG_BYTES = 1 << 20

# As in RunawayKillSwitch's files, 0 here asks for the default.
_ZERO_IS_DEFAULT = {
    "limits": ("max_spend_per_minute_usd", "max_spend_per_hour_usd", "max_consecutive_identical_prompts"),
    "pricing_matrix": ("default_input_cost_per_m", "default_output_cost_per_m"),
}
_MAY_BE_EMPTY = frozenset(
    {
        *Config.__struct_fields__,
        "providers",
        "models",
        "webhook",
        "apprise",
        "url",
        "allow_unmetered",
        "exempt_tools",
    }
)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            name, place = str(key.value)[:80], f"line {key.start_mark.line + 1}"
            if name in seen:
                raise ConfigError(f"{place}: the key `{name}` is repeated")
            seen.add(name)
            if name in ALL_OFF and value.tag.endswith(":null") and not value.value:
                raise ConfigError(f"{place}: `{name}` has no value. Write a number, or null to turn it off")
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None or key not in _MAY_BE_EMPTY}

    def construct_decimal(self, node: yaml.ScalarNode) -> int | float | str:
        """YAML 1.1 would read 010 as eight and 1:30 as ninety."""
        text = node.value.replace("_", "")
        try:
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        except ValueError:
            return str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)


def config_path_for(chosen: str | os.PathLike[str] | None) -> Path | None:
    """The file to read: the chosen one, else the variable's, else the user's own if there is one."""
    if named := chosen or os.environ.get(CONFIG_VARIABLE):
        return Path(named).expanduser()
    default = default_config_path()
    return default if default.exists() else None


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    config = validated(_without_zeros(_read_yaml(path)), Config, str(path))
    try:
        Providers(config)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if config.ledger_path:
        # Relative to the file, so that every command finds the same ledger from any folder.
        config = replace(config, ledger_path=str(path.parent / Path(config.ledger_path).expanduser()))
    return config


def _read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ConfigError("a config may be 1 MB at most")
        data = yaml.load(content, _Loader)
    except OSError as error:
        raise ConfigError(f"The config {path} can't be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # Not str(error): it quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise ConfigError(f"{path}: line {line} is not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: not plain text at byte {error.position}. Save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None
    return {} if data is None else data


def _without_zeros(data: Any) -> Any:
    for section, keys in _ZERO_IS_DEFAULT.items():
        if isinstance(data, dict) and isinstance(data.get(section), dict):
            for key in keys:
                if data[section].get(key) in (0, "0") and data[section][key] is not False:
                    del data[section][key]
    return data
