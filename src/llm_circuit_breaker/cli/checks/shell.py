"""The two ports, and whether an agent started from this shell would reach the proxy."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from urllib.parse import urlsplit

from ...engine.network import is_loopback
from ..agents import claude
from ..agents.command import Command, is_on
from ..agents.script import CLOUD_SWITCHES
from ..agents.variables import past_forward_proxy
from ..probes import other_proxy_at
from .finding import Finding

_MAIN_VARIABLES = {"ANTHROPIC_BASE_URL": "", "OPENAI_BASE_URL": "/v1", "GOOGLE_GEMINI_BASE_URL": ""}


class Shell:
    def __init__(self, port: int, admin_port: int, token: str | None) -> None:
        self._port, self._admin_port, self._url = port, admin_port, f"http://127.0.0.1:{port}"
        self._is_proxy = cache(lambda url: other_proxy_at(url) is not None)
        self._token_prefix = f"/token/{token}" if token else ""
        self._env = dict(os.environ)

    def check_ports(self) -> Iterator[Finding]:
        serving = _is_taken(self._port) and self._is_proxy(self._url + self._token_prefix)
        for port, option in ((self._port, "--port"), (self._admin_port, "--admin-port")):
            if not _is_taken(port):
                yield Finding("ok", "Port", f"{port} is free")
            elif serving:
                yield Finding("ok", "Port", f"{port} is in use, and llm-cb is running")
            else:
                fix = f"Stop that program, or give `llm-cb serve` another {option}."
                yield Finding("FAIL", "Port", f"{port} is taken by another program", fix)

    def check_variables(self) -> Iterator[Finding]:
        env = self._env
        ours = [name for name in _MAIN_VARIABLES if self._is_ours(env.get(name, ""))]
        for name, path in _MAIN_VARIABLES.items():
            if name in ours:
                yield self._check_listening(name)
            elif env.get(name) or not ours:
                state = "leads elsewhere" if env.get(name) else "is not set"
                fix = f"Use `llm-cb run`, or with `llm-cb serve`: export {name}={self._url}{path}"
                yield Finding("warn", "Shell", f"{name} {state}, so those calls are not guarded", fix)
        for name in CLOUD_SWITCHES:
            if is_on(env.get(name)):
                yield Finding("FAIL", "Shell", f"{name} sends calls past the proxy", f"unset {name}")
        if ours and (changes := past_forward_proxy(env)) and changes["no_proxy"] not in map(env.get, changes):
            fix = "Add 127.0.0.1 to NO_PROXY."
            yield Finding("warn", "Shell", "a forward proxy may swallow calls to 127.0.0.1", fix)
        if "ANTHROPIC_BASE_URL" in ours:
            yield from self._check_claude()

    def _check_listening(self, name: str) -> Finding:
        port = urlsplit(self._env[name]).port
        if port == self._port and not _is_taken(self._port):
            return Finding(
                "FAIL", "Shell", f"{name} leads to port {port}, where nothing listens", "Run `llm-cb serve`."
            )
        return Finding("ok", "Shell", f"{name} leads to the proxy")

    def _check_claude(self) -> Iterator[Finding]:
        files = claude.settings_env(Command(["claude"], [], self._env, os.getcwd()))
        for path, env in files.items():
            if (url := env.get("ANTHROPIC_BASE_URL")) and not self._is_ours(url):
                fix = "Change it there, or use `llm-cb run -- claude`."
                yield Finding("FAIL", "Shell", f"ANTHROPIC_BASE_URL in {path} beats the variable for Claude Code", fix)
        if not any("ENABLE_TOOL_SEARCH" in env for env in (self._env, *files.values())):
            text = "behind a base URL, Claude Code sends every tool's schema on every turn"
            yield Finding("warn", "Shell", text, "export ENABLE_TOOL_SEARCH=true")

    def _is_ours(self, url: str) -> bool:
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme == "http" and is_loopback(parts.hostname or ""):
                return parts.port == self._port or self._is_proxy(f"http://{parts.netloc}{self._token_prefix}")
        return False


def _is_taken(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return True
    return False
