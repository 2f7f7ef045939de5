import pytest

from llm_circuit_breaker import ConfigError
from llm_circuit_breaker.engine.config import Config, validated
from llm_circuit_breaker.engine.providers import Providers, provider_at
from llm_circuit_breaker.wire.routes import route_of

CHAT = "/v1/chat/completions"


def providers(**config):
    return Providers(validated(config, Config, "test"))


@pytest.mark.parametrize(
    ("name", "base_url", "path", "url"),
    [
        ("openai", None, "/chat/completions?a=1", "https://api.openai.com/v1/chat/completions?a=1"),
        ("openai", "http://h", CHAT, "http://h/v1/chat/completions"),
        ("openai", " http://h/v1/ ", CHAT, "http://h/v1/chat/completions"),
        ("openai", "http://h/v1/chat/completions", "/v1/responses", "http://h/v1/responses"),
        ("openai", "http://h/backend/codex/responses", "/v1/responses", "http://h/backend/codex/responses"),
        ("openai", "http://h/d/chat/completions?api-version=1", CHAT, "http://h/d/chat/completions?api-version=1"),
        ("zai", "http://h/api/paas/v4", CHAT, "http://h/api/paas/v4/chat/completions"),
        ("anthropic", "http://h/v1/messages", "/v1/messages/count_tokens", "http://h/v1/messages/count_tokens"),
        ("anthropic", "http://h/anthropic", "/v1/messages", "http://h/anthropic/v1/messages"),
        ("deepseek", None, "/anthropic/v1/messages", "https://api.deepseek.com/anthropic/v1/messages"),
        ("deepseek", None, "/beta/completions", "https://api.deepseek.com/beta/completions"),
        ("openrouter", "https://openrouter.ai", CHAT, "https://openrouter.ai/api/v1/chat/completions"),
        ("openrouter", None, "/api/v1/chat/completions", "https://openrouter.ai/api/v1/chat/completions"),
        ("groq", None, CHAT, "https://api.groq.com/openai/v1/chat/completions"),
        ("groq", None, "/openai/v1/models", "https://api.groq.com/openai/v1/models"),
        ("gemini", "http://h/v1beta", "/v1beta/models/m:generateContent", "http://h/v1beta/models/m:generateContent"),
        (
            "gemini",
            "http://h/v1beta/models/m:generateContent",
            "/v1/models/n:countTokens",
            "http://h/v1/models/n:countTokens",
        ),
        ("gemini", "http://h", CHAT, "http://h/v1beta/openai/chat/completions"),
        ("gemini", "http://h", "/upload/v1beta/files", "http://h/upload/v1beta/files"),
        ("ollama", "http://h/v1", "/api/chat", "http://h/api/chat"),
        ("ollama", "http://h/api/generate", "/api/chat", "http://h/api/chat"),
    ],
)
def test_a_base_url_may_be_the_host_the_root_or_the_endpoint(name, base_url, path, url):
    assert provider_at(name, base_url).url(path) == url


@pytest.mark.parametrize(
    ("path", "key", "model", "name"),
    [
        ("/v1/messages", "anything", "deepseek-chat", "anthropic"),
        ("/v1/messages", "sk-or-1", "claude-x", "openrouter"),
        ("/v1beta/models/m:generateContent", "", "m", "gemini"),
        ("/v1beta/openai/chat/completions", "k", "m", "gemini"),
        ("/v1beta/models", "", "", "gemini"),
        (CHAT, "sk-1", "gpt-4o", "openai"),
        (CHAT, "sk-1", "deepseek-chat", "deepseek"),
        (CHAT, "sk-1", "openai/gpt-4o", "openrouter"),
        (CHAT, "sk-or-1", "deepseek-chat", "openrouter"),
        (CHAT, "gsk_1", "openai/gpt-oss-120b", "groq"),
        (CHAT, "sk-proj-1", "deepseek-chat", "openai"),
        (CHAT, "sk-ant-1", "gpt-4o", "anthropic"),
        (CHAT, "AIza1", "gemini-2.5-flash", "gemini"),
        ("/v1/responses", "xai-1", "grok-4", "xai"),
    ],
)
def test_routing(path, key, model, name):
    assert providers().guess(route_of("POST", path), key, model).name == name


def test_a_gateways_key_never_leaves_for_a_public_provider():
    routing = {"default_openai_provider": "office", "providers": {"office": {"base_url": "http://h"}}}
    for model in ("meta/llama", "deepseek-r1", "gpt-4o"):
        assert providers(routing=routing).guess(route_of("POST", CHAT), "office-key", model).name == "office"


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"routing": {"default_openai_provider": "opnai"}}, "routing.default_openai_provider"),
        ({"routing": {"providers": {"mine": {}}}}, "routing.providers.mine.base_url"),
        ({"routing": {"providers": {"mine": {"base_url": "localhost:80"}}}}, "routing.providers.mine.base_url"),
        ({"routing": {"providers": {"mine": {"base_url": "http://h:port"}}}}, "routing.providers.mine.base_url"),
        ({"routing": {"providers": {"mine": {"url": "http://h"}}}}, "routing.providers.mine.url"),
        ({"routing": {"providers": {"v1": {"base_url": "http://h"}}}}, "routing.providers.v1"),
        ({"fallback": [{"provider": "olama", "model": "m"}]}, r"fallback\[0\].provider"),
        ({"fallback": [{"provider": "ollama"}]}, "model"),
        ({"fallback": [{"provider": "groq", "model": "m"}]}, "GROQ_API_KEY is not set"),
        ({"fallback": [{"provider": "groq", "model": "m", "api_key_env": "gsk_secret"}]}, "api_key_env"),
        ({"pricing_matrix": {"models": {"a": {"input_cost_per_m": -1}}}}, "pricing_matrix.models.a.input_cost_per_m"),
    ],
)
def test_a_bad_setting_is_named(config, named):
    with pytest.raises(ConfigError, match=named) as caught:
        providers(**config).fallbacks()
    assert "secret" not in str(caught.value)
