"""Reading the YAML config as people save it. Nothing doubtful may switch a limit off."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from ..core.errors import ConfigError
from ..core.limits import ALL_OFF
from ..core.names import clean_name
from .config import Config, default_config_path, user_path, validated
from .providers import Providers

CONFIG_VARIABLE = "LLM_CB_CONFIG"
DEFAULTS_VARIABLE = "LLM_CB_DEFAULTS"  # YAML for what the file leaves out, as a deployment's addresses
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
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None) is not None:
            raise ConfigError(f"line {event.start_mark.line + 1}: put a value that starts with ! in quotes")
        return super().compose_node(parent, index)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys are checked as they were typed, before any `<<` adds more."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, value in node.value:
            name, place = key.value, f"line {key.start_mark.line + 1}"
            if not isinstance(name, str):
                raise ConfigError(f"{place}: a key must be a plain name")
            if name in seen:
                raise ConfigError(f"{place}: the key `{clean_name(name)}` is repeated")
            seen.add(name)
            if name in ALL_OFF and value.tag.endswith(":null") and not value.value:
                raise ConfigError(f"{place}: `{name}` has no value. Write a number, or null to turn it off")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None or key not in _MAY_BE_EMPTY}

    def construct_decimal(self, node: yaml.ScalarNode) -> int | float | str:
        """YAML 1.1 would read 010 as eight and 1:30 as ninety."""
        text = node.value.replace("_", "")
        try:
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        except ValueError:
            return str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)  # a name may look like a date
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)


def config_path_for(chosen: str | os.PathLike[str] | None) -> Path | None:
    """The file to read: the chosen one, else the variable's, else the user's own if there is one."""
    if named := chosen or os.environ.get(CONFIG_VARIABLE):
        return user_path(named)
    default = default_config_path()
    return default if default.exists() else None


def load_config(path: Path | None) -> Config:
    data = {} if path is None else _without_zeros(_parse(_read(path), str(path)))
    if defaults := os.environ.get(DEFAULTS_VARIABLE):
        beneath = _without_zeros(_parse(os.fsencode(defaults), DEFAULTS_VARIABLE))
        validated(beneath, Config, DEFAULTS_VARIABLE)
        data = _layered(beneath, data)
    source = str(path or DEFAULTS_VARIABLE)
    config = validated(data, Config, source)
    try:
        Providers(config)
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None
    if config.ledger_path and path is not None:
        # Relative to the file, so that every command finds the same ledger from any folder.
        config = replace(config, ledger_path=str(path.parent / user_path(config.ledger_path)))
    return config


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"The config {path} can't be read: {error.strerror}") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path}: a config may be 1 MB at most")
    return content


def _parse(content: bytes, source: str) -> Any:
    try:
        data = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        # Not str(error): it quotes the line, which may hold a secret.
        raise ConfigError(f"{source}: {_explained(error, content)}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{source}: not plain text at byte {error.position}. Save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{source}: it is nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    return {} if data is None else data


def _explained(error: yaml.MarkedYAMLError, content: bytes) -> str:
    if pasted := re.search(rb"(?m)(^ *|:)\xc2\xa0", content):
        line = content.count(b"\n", 0, pasted.end()) + 1
        return f"line {line} has a no-break space, as text copied from a web page may. Type a plain space"
    cause = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else error.problem
    return f"line {error.problem_mark.line + 1 if error.problem_mark else '?'} is not valid YAML: {cause}"


def _layered(beneath: Any, above: Any) -> Any:
    if isinstance(beneath, dict) and isinstance(above, dict):
        return beneath | {key: _layered(beneath.get(key), value) for key, value in above.items()}
    return above


def _without_zeros(data: Any) -> Any:
    for section, keys in _ZERO_IS_DEFAULT.items():
        if isinstance(data, dict) and isinstance(data.get(section), dict):
            for key in keys:
                value = data[section].get(key)
                if isinstance(value, int | float | str) and re.fullmatch(r"0+(\.0*)?", str(value)):
                    del data[section][key]
    return data
