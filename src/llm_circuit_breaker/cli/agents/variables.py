"""The variables from which SDKs, LiteLLM and LangChain take a base URL."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from ...engine.providers import BUILT_IN
from .command import Command, Env, upward
from .files import variables_in
from .upstreams import Upstreams


class Variable(Struct, frozen=True):
    provider: str
    path: str | None  # what its readers expect after the host; None leaves an unset variable unset
    twin: str | None = None  # some clients read both, so ours in one must not hide the user's in the other


BASE_URLS = {
    "ANTHROPIC_BASE_URL": Variable("anthropic", ""),
    "ANTHROPIC_API_BASE": Variable("anthropic", None),
    "ANTHROPIC_API_URL": Variable("anthropic", None),
    "OPENAI_BASE_URL": Variable("openai", "/v1", "OPENAI_API_BASE"),
    "OPENAI_API_BASE": Variable("openai", "/v1", "OPENAI_BASE_URL"),
    "AZURE_OPENAI_ENDPOINT": Variable("openai", None),
    "AZURE_API_BASE": Variable("openai", None),
    "GOOGLE_GEMINI_BASE_URL": Variable("gemini", ""),
    "GEMINI_API_BASE": Variable("gemini", "/v1beta"),
    "DEEPSEEK_API_BASE": Variable("deepseek", "/beta"),
    "DEEPSEEK_BASE_URL": Variable("deepseek", "/v1"),
    "OPENROUTER_API_BASE": Variable("openrouter", "/v1"),
    "OPENROUTER_BASE_URL": Variable("openrouter", "/v1"),
    "GROQ_BASE_URL": Variable("groq", ""),
    "GROQ_API_BASE": Variable("groq", "", "GROQ_BASE_URL"),
    "MISTRAL_API_BASE": Variable("mistral", "/v1"),
    "MISTRAL_AZURE_API_BASE": Variable("mistral", "/v1"),  # the one that LiteLLM's chat calls read, Azure or not
    "MISTRAL_BASE_URL": Variable("mistral", "/v1"),
    "XAI_API_BASE": Variable("xai", "/v1"),
}
_OTHER_KEYS = {"anthropic": ("ANTHROPIC_AUTH_TOKEN",), "gemini": ("GOOGLE_API_KEY",)}
_FORWARD_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


class EnvFile(Struct, frozen=True):
    """The base URLs of a .env that a program may or may not load. A variable that we set would beat them."""

    path: Path | None = None
    urls: Env = {}
    doubtful: tuple[str, ...] = ()  # it's unknown whether the shell's key is meant for this URL

    def doubt(self, name: str) -> str:
        return (
            f"{self.path} sets {name} and this shell has a key for that provider, so it's unclear where the key "
            f"should go. Export {name} with the address that you mean"
        )


def nearest_env_file(command: Command) -> EnvFile:
    """python-dotenv looks upward from the script, and most others in the working folder."""
    scripts = [Path(command.cwd, word) for word in command.argv[:3] if word.endswith(".py")]
    starts = [*(script.parent for script in scripts), Path(command.cwd)]
    return first_env_file((folder / ".env" for start in starts for folder in upward(start)), command.env)


def first_env_file(candidates: Iterable[Path], env: Env) -> EnvFile:
    path = next(filter(os.path.isfile, candidates), None)  # unlike Path's, it bears a folder that we may not enter
    if path is None:
        return EnvFile()
    values = variables_in(path)
    urls, doubtful = {}, []
    for name, variable in BASE_URLS.items():
        url, built_in = values.get(name, ""), BUILT_IN[variable.provider]
        if not url.startswith(("http://", "https://")) or env.get(name) or env.get(variable.twin or name):
            continue
        keys = (built_in.key_variable, *_OTHER_KEYS.get(variable.provider, ()))
        shell_has_own_key = any(env.get(key) and env[key] != values.get(key) for key in keys)
        if not shell_has_own_key or name.startswith("AZURE"):
            urls[name] = url
        elif url.split("/")[2] != urlsplit(built_in.base_url).netloc:
            doubtful.append(name)
    return EnvFile(path, urls, tuple(doubtful))


def pointing(env: Env, upstreams: Upstreams, env_file: EnvFile | None = None) -> Env:
    """The variables to set. Those that are in doubt are left alone."""
    doubtful = env_file.doubtful if env_file else ()
    had = (env_file.urls if env_file else {}) | {name: value for name, value in env.items() if value.strip()}
    changes = past_forward_proxy(env)
    for name, variable in BASE_URLS.items():
        source = name if name in had else variable.twin
        if source in had:
            changes[name] = upstreams.instead_of(had[source], variable.provider, source)
        elif variable.path is not None and name not in doubtful and variable.twin not in doubtful:
            changes[name] = upstreams.usual(variable.provider) + variable.path
    return changes


def past_forward_proxy(env: Env) -> Env:
    if not any(value and name.lower() in _FORWARD_PROXIES for name, value in env.items()):
        return {}
    changes = {}
    for name in ("no_proxy", "NO_PROXY"):
        hosts = env.get(name) or env.get(name.swapcase(), "")
        listed = hosts == "*" or "127.0.0.1" in hosts.split(",")
        changes[name] = hosts if listed else f"{hosts},127.0.0.1".lstrip(",")
    return changes
