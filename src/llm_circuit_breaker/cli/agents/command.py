"""A command that is about to start, and the reading of its options."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ...core.errors import ConfigError

Env = dict[str, str]


class Unguardable(ConfigError):
    """The command would spend where the proxy can't see it."""

    def __init__(self, program: str, why: str) -> None:
        super().__init__(f"{program} was not started, because it can't be guarded: {why}.")


class Command(Struct, frozen=True):
    program: list[str]  # with its launcher, if any: `npx -y @openai/codex`
    args: list[str]
    env: Env
    cwd: str

    @property
    def argv(self) -> list[str]:
        return self.program + self.args

    @property
    def name(self) -> str:
        return Path(self.program[-1]).name

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    @property
    def git_root(self) -> Path | None:
        return next((folder for folder in upward(Path(self.cwd)) if os.path.exists(folder / ".git")), None)

    @property
    def options_end(self) -> int:
        return self.args.index("--") if "--" in self.args else len(self.args)

    def flag(self, *names: str) -> str | None:
        """The first of these words that is among the options."""
        return next((word for arg in self.args[: self.options_end] if (word := arg.partition("=")[0]) in names), None)

    def option(self, *names: str) -> str | None:
        """The last value given."""
        return next((value for value, _ in reversed(list(self.options(*names)))), None)

    def options(self, *names: str) -> Iterator[tuple[str, range]]:
        """Each value, written as `--name V`, `--name=V` or `-nV`, with the arguments that it takes up."""
        for place, arg in enumerate(self.args[: self.options_end]):
            name, equals, value = arg.partition("=")
            if arg in names and place + 1 < self.options_end:
                yield self.args[place + 1], range(place, place + 2)
            elif equals and name in names:
                yield value, range(place, place + 1)
            elif arg[:2] in names and arg[2:]:
                yield arg[2:], range(place, place + 1)

    def args_without(self, *names: str) -> list[str]:
        taken = {place for _, places in self.options(*names) for place in places}
        return [arg for place, arg in enumerate(self.args) if place not in taken]

    def args_with(self, extra: list[str], place: int) -> list[str]:
        return [*self.args[:place], *extra, *self.args[place:]]


def upward(folder: Path) -> tuple[Path, ...]:
    return (folder, *folder.parents)


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")
