"""`llm-cb run` as a user starts it, with every provider a mock."""

import os
import subprocess
import sys

import yaml

from .proxy import COMMAND, MODEL, settings

# ASK_FUNCTION gives a script `ask(base)`, which makes one call that costs $0.03 and returns its status.
ASK_FUNCTION = f"""
import itertools, json, os, sys, urllib.error, urllib.request
numbers = itertools.count()
def ask(base, path="/chat/completions", key="made-up", **fields):
    turn = {{"role": "user", "content": f"Question {{os.getpid()}} {{next(numbers)}}"}}
    body = json.dumps({{"model": "{MODEL}", "max_tokens": 2000, "messages": [turn], **fields}}).encode()
    headers = {{"content-type": "application/json", "authorization": "Bearer " + key}}
    try:
        with urllib.request.urlopen(urllib.request.Request(base + path, body, headers)) as reply:
            reply.read()
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code
OPENAI = os.environ.get("OPENAI_BASE_URL")
"""


def python(code):
    return [sys.executable, "-c", ASK_FUNCTION + code]


class Runs:
    def __init__(self, folder, provider, ledger):
        self._provider, self.ledger = provider, ledger
        self.config_path, self.programs, self.temporary = folder / "llm-cb.yaml", folder / "bin", folder / "tmp"
        self.programs.mkdir()
        self.temporary.mkdir()
        # Nothing of this machine's, such as its own agents, is on the PATH.
        self.env = {"HOME": os.environ["HOME"], "PATH": str(self.programs), "TMPDIR": str(self.temporary)}
        self.configure()

    def configure(self, local_url=None, **options):
        self.config_path.write_text(yaml.safe_dump(settings(self._provider.url, local_url, **options)))

    def install(self, name, code):
        """A Python program on the PATH."""
        path = self.programs / name
        path.write_text(f"#!{sys.executable}\n{ASK_FUNCTION}{code}")
        path.chmod(0o755)
        return path

    def argv(self, command, *options):
        ours = ["run", "--config", self.config_path, "--ledger", self.ledger, *options]
        return list(map(str, [*COMMAND, *ours, "--", *command]))

    def run(self, command, *options, env=None, input=""):
        return subprocess.run(
            self.argv(command, *options),
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def start(self, command, *options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(self.argv(command, *options), env=self.env, text=True, start_new_session=True, **pipes)
