"""The agents' settings files, which we read, and the private ones that we write in their place."""

import io
import os
import tempfile
from pathlib import Path

from .command import Env

FOLDER_PREFIX = "llm-cb-run-"  # of the temporary folder that lasts as long as a run


def text_of(path: Path) -> str:
    """Empty for a file that the agent couldn't read either."""
    try:
        return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    except (OSError, ValueError):
        return ""


def variables_in(env_file: Path) -> Env:
    if not (text := text_of(env_file)):
        return {}
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}


def write_private(folder: Path, suffix: str, text: str) -> str:
    """Settings can hold keys, so they never go on a command line, which other users can read."""
    descriptor, path = tempfile.mkstemp(suffix, dir=folder)
    with os.fdopen(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
    return path
