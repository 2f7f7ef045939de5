"""Gemini CLI. It follows the variable, but only when its settings say to log in with an API key."""

import re
from pathlib import Path

from msgspec.structs import replace

from .command import Command, Unguardable, upward
from .files import text_of
from .upstreams import Upstreams
from .variables import first_env_file, pointing

_LOGIN = re.compile(r'^(?!\s*//).*"selectedType"\s*:\s*"([\w-]+)"', re.MULTILINE)  # its JSON may have comments


def point(command: Command, upstreams: Upstreams, _: Path) -> Command:
    home = Path(command.env.get("GEMINI_CLI_HOME") or command.home)
    files = [place / ".gemini/settings.json" for place in (home, Path(command.cwd))]
    # A project's settings count only where the folder is trusted, so both files must agree.
    logins = {login for path in files for login in _LOGIN.findall(text_of(path))}
    if logins != {"gemini-api-key"} and not command.flag("--version", "-v", "--help", "-h"):
        raise Unguardable(
            "gemini",
            "only its calls with an API key can be routed. "
            f'Set GEMINI_API_KEY, and security.auth.selectedType to "gemini-api-key" in {files[0]}',
        )
    candidates = (place / name for place in (*upward(Path(command.cwd)), home) for name in (".gemini/.env", ".env"))
    env_file = first_env_file(candidates, command.env)
    if "GOOGLE_GEMINI_BASE_URL" in env_file.doubtful:
        raise Unguardable("gemini", env_file.doubt("GOOGLE_GEMINI_BASE_URL"))
    return replace(command, env=command.env | pointing(command.env, upstreams, env_file))
