"""Real servers for the tests that need one. Where one is absent the test skips, except in CI, where it fails."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from .background import eventually, free_port

SMALL_MODEL = "smol"
MODEL_FOLDER_VARIABLE = "LLM_CB_TEST_MODEL"  # HuggingFaceTB/SmolLM2-135M-Instruct; see docs/development.md


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must have it")
    pytest.skip(reason)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} is not installed")


def answers(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url).status_code == 200
    return False


@contextmanager
def running(command, log_path, **options):
    with Path(log_path).open("ab") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(30)


@contextmanager
def real_ollama(folder):
    """Yields the address of an Ollama that serves SMALL_MODEL, with its files in `folder`."""
    ollama = program("ollama")
    weights = os.environ.get(MODEL_FOLDER_VARIABLE) or missing(f"{MODEL_FOLDER_VARIABLE} names no model folder")
    url = f"http://127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(
        f"FROM {weights}\n"
        'TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}'
        '<|im_start|>assistant\n"""\nPARAMETER stop <|im_end|>\nPARAMETER temperature 0\n'
    )
    with running([ollama, "serve"], folder / "ollama.log", env=env):
        eventually(lambda: answers(url), 60)
        subprocess.run([ollama, "create", SMALL_MODEL], cwd=folder, env=env, check=True, capture_output=True)
        yield url
