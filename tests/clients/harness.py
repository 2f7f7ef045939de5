"""Runs the real coding agents where they can reach nothing but loopback. `scripts/real-clients` sets that up.

result = Client("codex", tmp_path).ask(proxy.url, "Say hello.")
"""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.proxy import PRICE

FOLDER_VARIABLE = "LLM_CB_CLIENTS"
KEY = "made-up-key"
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5.5", "gemini": "gemini-2.5-flash", "aider": "gpt-4o"}
MOCK_PRICES = {"models": dict.fromkeys(MODELS.values(), PRICE)}  # a pricing_matrix that matches the mock's bill

_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_COLOR": "1",
}
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY")
_CODEX_QUIET = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeedback.enabled = false\n"
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
}
_AIDER_QUIET = "--no-git --no-check-update --no-analytics --no-show-model-warnings --no-show-release-notes --no-pretty"


def installed():
    """The folder of the script's own copies."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or FOLDER_VARIABLE not in os.environ:
        pytest.fail("real clients run only in a network namespace with loopback alone: use scripts/real-clients")
    return Path(os.environ[FOLDER_VARIABLE])


def shell_call(name, command):
    """The entry of `Answer.tool_calls` that makes this client, on its model in MODELS, run a shell command."""
    return {
        "claude": ("Bash", {"command": command}),
        "codex": ("exec_command", {"cmd": command}),
        "gemini": ("run_shell_command", {"command": command}),
    }[name]


class Client:
    """One user of claude, codex, gemini or aider, with a home and a project of their own under `folder`."""

    def __init__(self, name, folder):
        self.name = name
        self.home, self.project, programs = (folder / name / each for each in ("home", "project", "bin"))
        for each in (self.home / ".codex", self.home / ".gemini", self.home / ".claude", self.project, programs):
            each.mkdir(parents=True)
        (programs / "node").symlink_to(shutil.which("node"))
        (programs / "aider").symlink_to(installed() / "aider/bin/aider")
        for each in ("claude", "codex", "gemini"):
            (programs / each).symlink_to(installed() / "node_modules/.bin" / each)
        (self.home / ".codex/config.toml").write_text(_CODEX_QUIET)
        (self.home / ".gemini/settings.json").write_text(json.dumps(_GEMINI_SETTINGS))
        self.program = str(programs / name)
        self.env = {"HOME": str(self.home), "PATH": f"{programs}:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.env |= _QUIET | dict.fromkeys(_KEY_VARIABLES, KEY)

    def command(self, prompt, *arguments, model=""):
        """One unattended task, in which shell commands are allowed. `model=None` leaves the client's default."""
        model = MODELS[self.name] if model == "" else model
        options = [*(["--model", model] if model else []), *map(str, arguments)]
        return {
            "claude": [self.program, "-p", prompt, "--allowedTools=Bash", *options],
            "codex": [self.program, "exec", "--skip-git-repo-check", "--sandbox=danger-full-access", *options, prompt],
            "gemini": [self.program, "--yolo", "-p", prompt, *options],
            "aider": [self.program, *_AIDER_QUIET.split(), "--yes-always", "--message", prompt, *options],
        }[self.name]

    def ask(self, base_url, prompt, *arguments, model="", env=None, timeout=150):
        """Runs the task against a proxy, set up as docs/clients.md says."""
        pointing = {
            "claude": {"ANTHROPIC_BASE_URL": base_url, "ENABLE_TOOL_SEARCH": "true"},
            "codex": {},
            "gemini": {"GOOGLE_GEMINI_BASE_URL": base_url},
            "aider": {"OPENAI_BASE_URL": f"{base_url}/v1", "ANTHROPIC_BASE_URL": base_url},
        }[self.name]
        if self.name == "codex":
            arguments = ("-c", f'openai_base_url="{base_url}/v1"', *arguments)
        return self.run(self.command(prompt, *arguments, model=model), env=pointing | (env or {}), timeout=timeout)

    def run(self, command, env=None, timeout=150):
        """Any command, as this user. The result's `output` is stdout and stderr together."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.project,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        result.output = result.stdout + result.stderr
        return result
