"""The `usage` object that OpenAI's routes, and the providers that copy them, report."""

from ..core.usage import Usage
from .values import Json, as_amount, as_count, as_dict

_XAI_TICKS_PER_USD = 1e10


def usage_of(usage: Json) -> Usage:
    """Chat says prompt and completion where Responses, images and audio say input and output."""
    chat = "prompt_tokens" in usage
    prompt = as_count(usage.get("prompt_tokens" if chat else "input_tokens"))
    output = as_count(usage.get("completion_tokens" if chat else "output_tokens"))
    inputs = as_dict(
        usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or usage.get("input_token_details")
    )
    outputs = as_dict(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    cached = inputs.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("num_cached_tokens")
    # Gemini and xAI count thinking in the total alone.
    found = Usage(prompt, as_count(cached), 0, max(output, as_count(usage.get("total_tokens")) - prompt))
    if inputs:
        found.cache_write_tokens = as_count(inputs.get("cache_write_tokens"))
        found.long_cache_write_tokens = as_count(
            as_dict(inputs.get("cache_write_tokens_details")).get("ttl_12h_tokens")
        )
        found.audio_input_tokens = as_count(inputs.get("audio_tokens"))
        found.image_input_tokens = as_count(inputs.get("image_tokens"))
    if outputs:
        found.audio_output_tokens = as_count(outputs.get("audio_tokens"))
        found.image_output_tokens = as_count(outputs.get("image_tokens"))
    if "server_tool_use_details" in usage:
        found.web_searches = as_count(as_dict(usage["server_tool_use_details"]).get("web_search_requests"))
    return found


def is_partial(usage: Json) -> bool:
    names = ("prompt_tokens", "completion_tokens") if "prompt_tokens" in usage else ("input_tokens", "output_tokens")
    return usage.get(names[0]) is None or usage.get(names[1]) is None


def reported_cost(usage: Json) -> float | None:
    """OpenRouter's and xAI's own figure, in dollars."""
    ticks = usage.get("cost_in_usd_ticks")
    if type(ticks) is int and 0 <= ticks < 1e16:
        return ticks / _XAI_TICKS_PER_USD
    cost = as_amount(usage.get("cost"))
    if cost is not None and usage.get("is_byok") is True:
        # With the user's own upstream key, `cost` is only OpenRouter's fee.
        upstream = as_amount(as_dict(usage.get("cost_details")).get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    return cost
