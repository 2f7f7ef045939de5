"""What a local server says of a model: how much it can read, and whether it takes tools and images."""

import re
from typing import Literal

from msgspec import Struct

from .values import Json, as_count, as_dict, as_list, as_text, dicts


class Traits(Struct, frozen=True):
    """None stands for what the server doesn't tell."""

    server: Literal["ollama", "llama-server", "lm-studio", "vllm"] | None = None
    context: int | None = None  # Ollama: the most that it can be asked for. The others: the one in force.
    tools: bool | None = None
    images: bool | None = None
    thinks: bool = False
    remote: bool = False  # Ollama passes it on to a paid service
    usual_context: int | None = None  # from its Modelfile


def from_ollama_show(show: Json) -> Traits:
    sizes = (
        size for key, size in as_dict(show.get("model_info")).items() if re.fullmatch(r"[^.]+\.context_length", key)
    )
    usual = re.search(r"^num_ctx +(\d{1,9})", as_text(show.get("parameters")), re.MULTILINE)
    can = as_list(show.get("capabilities"))
    return Traits(
        "ollama",
        as_count(next(sizes, 0)) or None,
        "tools" in can if can else None,
        "vision" in can if can else None,
        "thinking" in can,
        bool(show.get("remote_host") or show.get("remote_model")),
        int(usual[1]) if usual else None,
    )


def from_llama_props(props: Json, model: str) -> Traits | None:
    settings = as_dict(props.get("default_generation_settings"))
    if not settings:
        return None
    tools = as_dict(props.get("chat_template_caps")).get("supports_tools")
    images = as_dict(props.get("modalities")).get("vision")
    return Traits("llama-server", as_count(settings.get("n_ctx")) or None, _told(tools), _told(images))


def from_lm_studio(listing: Json, model: str) -> Traits | None:
    """It gives every model some way to call tools."""
    entry = _entry(listing, model)
    if "state" not in entry:
        return None
    return Traits("lm-studio", as_count(entry.get("loaded_context_length")) or None, images=entry.get("type") == "vlm")


def from_model_list(listing: Json, model: str) -> Traits | None:
    if any(map(_is_ollamas, dicts(listing.get("data")))):
        return Traits("ollama")  # under another name in the config
    context = as_count(_entry(listing, model).get("max_model_len"))
    return Traits("vllm", context) if context else None


def _is_ollamas(entry: Json) -> bool:
    """Ollama's models are `NAMESPACE/name:tag`, and it gives the namespace as the owner."""
    owner, name = entry.get("owned_by"), f"/{entry.get('id')}"
    return owner == "library" or (":" in name and owner == name.split("/")[-2] != "")


def _entry(listing: Json, model: str) -> Json:
    return next((entry for entry in dicts(listing.get("data")) if entry.get("id") == model), {})


def _told(value: object) -> bool | None:
    return value if isinstance(value, bool) else None
