"""Prepares every command of a run: the first, the agents that it starts by name, and runs inside this one."""

import asyncio
import hmac
import json
import os
import secrets
import shlex
import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ...core.errors import ConfigError
from ...store.problems import log
from ..agents.command import Command, Env
from ..agents.files import FOLDER_PREFIX
from ..agents.pointer import AGENTS, Pointer, command_of
from ..agents.upstreams import Upstreams
from . import shim

_LONGEST_QUESTION = 1 << 24


class OuterRun(Struct, frozen=True):
    """The run that this one was started inside."""

    address: str
    proxy_url: str
    ledger: str

    @classmethod
    def find(cls) -> "OuterRun | None":
        address = os.environ.get(shim.RUN_VARIABLE)
        return cls(address, **_ask(address, {})) if address else None

    def point(self, command: Command) -> Command:
        return command_of(**_ask(self.address, {"argv": command.argv, "env": command.env, "cwd": command.cwd}))


class Launcher:
    def __init__(self, upstreams: Upstreams, folder: Path, ledger: str, outer: OuterRun | None) -> None:
        self._pointer, self._folder, self._outer = Pointer(upstreams, folder), folder, outer
        self._about = {"proxy_url": upstreams.proxy_url, "ledger": ledger}
        self._secret, self._address = secrets.token_hex(16), ""

    async def listen(self) -> asyncio.Server:
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=_LONGEST_QUESTION)
        self._address = f"{server.sockets[0].getsockname()[1]}:{self._secret}"
        return server

    def first(self, command: Command) -> Command:
        path = _real_path(command.env)
        command = self._pointed(replace(command, env=command.env | {"PATH": path}))
        program = shutil.which(command.argv[0], path=path) or command.argv[0]
        shims = [self._write_shim(name) for name in AGENTS if sys.platform != "win32" and shutil.which(name, path=path)]
        env = command.env | {"PATH": os.pathsep.join([*shims, path]), shim.RUN_VARIABLE: self._address}
        if command.argv[0] in AGENTS:  # already pointed, so not through its shim
            return replace(command, program=[program], env=env)
        return replace(command, env=env)

    def _pointed(self, command: Command) -> Command:
        command = self._pointer.as_the_user_had_it(command)
        return self._pointer.point(self._outer.point(command) if self._outer else command)

    def _through_shim(self, asked: Command) -> Command:
        program = shutil.which(asked.name, path=_real_path(asked.env))
        if program is None:
            raise ConfigError(f"{asked.name}: command not found")
        command = self._pointed(replace(asked, program=[program]))
        ours = (str(self._folder), self._about["proxy_url"])
        if command.args != asked.args and not any(mark in arg for mark in ours for arg in asked.args):
            return command
        # This may be a wrapper that calls the next program of its own name, and would come back here for ever.
        entries = (each for each in command.env["PATH"].split(os.pathsep) if each != str(self._folder / asked.name))
        return replace(command, env=command.env | {"PATH": os.pathsep.join(entries)})

    def _write_shim(self, name: str) -> str:
        file = self._folder / name / name
        file.parent.mkdir()
        start = shlex.join([sys.executable, "-I", "-S", shim.__file__, name])
        file.write_text(f'#!/bin/sh\nexport {shim.RUN_VARIABLE}={self._address}\nexec {start} "$@"\n')
        file.chmod(0o700)
        if not os.access(file, os.X_OK):
            log.warning("TMPDIR allows no programs, so %s is not guarded if a script starts it. Set another.", name)
        return str(file.parent)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ValueError, KeyError, TypeError, ConnectionError):
            question = json.loads(await reader.readline())
            if hmac.compare_digest(question["secret"], self._secret):
                writer.write(json.dumps(await asyncio.to_thread(self._answer, question)).encode() + b"\n")
                await writer.drain()

    def _answer(self, question: dict[str, Any]) -> dict[str, Any]:
        if "argv" not in question:
            return self._about
        command = command_of(question["argv"], question["env"], question["cwd"])
        try:
            command = self._through_shim(command) if question.get("shim") else self._pointed(command)
        except ConfigError as error:
            log.warning("%s", error)
            return {"error": str(error)}
        return {"argv": command.argv, "env": command.env, "cwd": command.cwd}


def _ask(address: str, question: dict[str, Any]) -> dict[str, Any]:
    answer = shim.ask(address, question)
    if "error" in answer:
        raise ConfigError(answer["error"])
    return answer


def _real_path(env: Env) -> str:
    """Without the shims of any run."""
    entries = env.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(each for each in entries if not Path(each).parent.name.startswith(FOLDER_PREFIX))
