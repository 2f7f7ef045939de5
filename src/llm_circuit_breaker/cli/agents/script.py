"""Any command that is not a known agent. It gets the variables."""

import re
from pathlib import Path

from msgspec.structs import replace

from . import claude
from .command import Command, Unguardable, is_on
from .files import text_of
from .upstreams import Upstreams
from .variables import nearest_env_file, pointing

CLOUD_SWITCHES = (*claude.CLOUD_SWITCHES, "GOOGLE_GENAI_USE_VERTEXAI")
_LARGEST_SCRIPT = 1 << 18
_AGENT_OFF_PATH = re.compile(
    r"^[^#\n]*?(?:\b(?:npx|bunx|dlx|uvx|pipx)\b.*?[ /]|(?:^|[ \t;&|(\"'])[~.$/]\S*/)"
    r"(claude|codex|aider)(?:-code|-chat)?(?:@\S+)?[\"']?[ \t]+[-\"'a-z]",
    re.MULTILINE,
)


def point(command: Command, upstreams: Upstreams, _: Path) -> Command:
    for name in CLOUD_SWITCHES:
        if is_on(command.env.get(name)):
            raise Unguardable(command.name, f"{name} sends calls past the proxy. Unset it for this command")
    env_file = nearest_env_file(command)
    if env_file.doubtful:
        raise Unguardable(command.name, env_file.doubt(env_file.doubtful[0]))
    return replace(command, env=command.env | pointing(command.env, upstreams, env_file))


def warning(command: Command) -> str | None:
    """What can be seen in advance of calls that may get past us."""
    if command.name in ("docker", "podman", "ssh", "sudo"):
        return f"{command.name} doesn't pass variables on, so what it starts is not guarded. Use llm-cb run inside it."
    texts = command.argv + [text_of(path) for word in command.argv[:3] if _is_script(path := Path(command.cwd, word))]
    if found := next(filter(None, map(_AGENT_OFF_PATH.search, texts)), None):
        return (
            f"{command.name} seems to start {found[1]} by a path or a launcher, where it may not be guarded. "
            f"Have it call plain `{found[1]}`, or put llm-cb run on that line."
        )
    return None


def _is_script(path: Path) -> bool:
    try:
        return path.suffix in ("", ".sh", ".bash", ".zsh") and path.stat().st_size < _LARGEST_SCRIPT
    except (OSError, ValueError):
        return False
