"""Recognises the agent in a command line, and has its module point it at the proxy."""

import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from . import aider, claude, codex, gemini, script
from .command import Command, Env
from .upstreams import Upstreams
from .variables import BASE_URLS

AGENTS: dict[str, Callable[[Command, Upstreams, Path], Command]] = {
    "claude": claude.point,
    "codex": codex.point,
    "aider": aider.point,
    "gemini": gemini.point,
}
_AGENT = re.compile(
    r"(claude|codex|aider|gemini)(?:-code|-chat|-cli|\.main)?(?:(?:@|==)\S+|\.(?:exe|cmd|bat|js))?", re.IGNORECASE
)
_LAUNCHER = re.compile(
    r"(?:npx|npm|pnpm|pnpx|yarn|bunx?|node|uvx?|pipx|poetry|python[\d.]*|env|timeout|time|nice|nohup|caffeinate)"
    r"(?:\.exe|\.cmd)?"
)
_LAUNCHER_WORD = re.compile(r"-.*|[\d.]+[smhd]?|run|exec|dlx|tool|x")
_NAMES_A_PACKAGE = ("--from", "--with", "--package", "-p", "--spec", "--python")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)


class Pointer:
    def __init__(self, upstreams: Upstreams, folder: Path) -> None:
        self._upstreams, self._folder = upstreams, folder
        self._replaced: dict[tuple[str, str], str | None] = {}

    def point(self, command: Command) -> Command:
        """Raises ConfigError if the command would get past the proxy."""
        pointed = AGENTS.get(agent_of(command) or "", script.point)(command, self._upstreams, self._folder)
        for name in BASE_URLS.keys() & pointed.env.keys():
            self._replaced.setdefault((name, pointed.env[name]), command.env.get(name))
        return pointed

    def as_the_user_had_it(self, command: Command) -> Command:
        """For an agent that a script starts: what suited the script, such as a URL from .env, may not suit it."""
        env = {name: self._replaced.get((name, value), value) for name, value in command.env.items()}
        return replace(command, env={name: value for name, value in env.items() if value is not None})


def agent_of(command: Command) -> str | None:
    return _agent_named(command.program[-1])


def command_of(argv: list[str], env: Env, cwd: str) -> Command:
    """Looks through launchers, as in `npx -y @openai/codex exec` and `env A=1 timeout 1h aider`."""
    if Path(argv[0]).name == "env":
        place = 1
        while place < len(argv) - 1 and (assignment := _ASSIGNMENT.fullmatch(argv[place])):
            env, place = env | {assignment[1]: assignment[2]}, place + 1
        # Left in the command line, they would undo ours.
        argv = argv[place:] if argv[place:] and not argv[place].startswith("-") else [argv[0], *argv[place:]]
    for place, word in enumerate(argv):
        if place and argv[place - 1] in _NAMES_A_PACKAGE:
            continue
        if _agent_named(word):
            # npm would take our options for its own.
            end = place + 1 + (argv[place + 1 : place + 2] == ["--"] and Path(argv[0]).stem == "npm")
            return Command([*argv[:place], *argv[place + 1 : end], word], argv[end:], env, cwd)
        if not (_LAUNCHER.fullmatch(Path(word).name) or (place and _LAUNCHER_WORD.fullmatch(word))):
            break
    return Command(argv[:1], argv[1:], env, cwd)


def _agent_named(word: str) -> str | None:
    found = _AGENT.fullmatch(Path(word).name)
    return found[1].lower() if found else None
