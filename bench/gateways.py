"""Installs and starts each gateway in front of the mock provider."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs
import psutil
import yaml

from llm_circuit_breaker.engine.providers import BUILT_IN
from tests.support.background import eventually, free_port
from tests.support.servers import running

ROOT = Path(__file__).parent.parent
PEERS = Path(os.environ.get("LLM_CB_BENCH_PEERS") or platformdirs.user_cache_path("llm-cb-bench"))
LLM_CB = Path(sys.executable).with_name("llm-cb")

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM won't start without one; the others pass it on

# Every guard is on, with room enough that none refuses.
_MONEY = (
    "daily_limit_usd",
    "monthly_limit_usd",
    "total_limit_usd",
    "max_spend_per_minute_usd",
    "max_spend_per_hour_usd",
)
ALL_GUARDS = dict.fromkeys(_MONEY, 1_000_000)


@dataclass
class Gateway:
    name: str
    port: int
    process: psutil.Process
    seconds_to_start: float
    model: str = "gpt-4o-mini"
    prefix: str = ""

    def cpu_seconds(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self._family())

    def megabytes(self) -> float:
        """Resident memory of its largest process."""
        return max(each.memory_info().rss for each in self._family()) / 2**20

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def peer_python(name: str, requirement: str) -> Path:
    """Each peer gets an environment of its own."""
    folder = PEERS / name
    if not (folder / "installed").exists():
        print(f"Installing {requirement}", file=sys.stderr)
        subprocess.run(["uv", "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--compile-bytecode", "-p", folder, requirement], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def version_of(python: Path, distribution: str) -> str:
    script = f"from importlib.metadata import version; print(version({distribution!r}))"
    return subprocess.run([python, "-c", script], capture_output=True, text=True, check=True).stdout.strip()


def system_program(name: str) -> str:
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or sys.exit(f"Install {name}: apt install {name}")


@contextmanager
def started(name: str, command: list[Any], port: int, folder: Path, **fields: Any) -> Iterator[Gateway]:
    def listening() -> bool:
        assert process.poll() is None, log.read_text()[-2000:]
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    log, began = folder / f"{port}.log", time.perf_counter()
    with running(command, log, env=env, cwd=ROOT if name == "mock" else folder) as process:
        eventually(listening, 180)
        yield Gateway(name, port, psutil.Process(process.pid), time.perf_counter() - began, **fields)


def mock(folder: Path) -> Any:
    port = free_port()
    return started("mock", [sys.executable, "-m", "bench.provider", port], port, folder)


def our_config(upstream: int, **sections: Any) -> dict[str, Any]:
    providers = {name: {"base_url": f"http://127.0.0.1:{upstream}"} for name in BUILT_IN}
    return {"limits": ALL_GUARDS, "routing": {"providers": providers}, **sections}


def llm_cb(folder: Path, upstream: int, ledger: Path | None = None, admin_port: int = 0, **sections: Any) -> Any:
    port = free_port()
    config = folder / f"{port}.yaml"
    config.write_text(yaml.safe_dump(our_config(upstream, **sections)))
    options = ["--config", config, "--ledger", ledger or folder / f"{port}.jsonl", "--admin-port", admin_port]
    return started("llm-cb", [LLM_CB, "serve", "--port", port, *options], port, folder)


def nginx(folder: Path, upstream: int) -> Any:
    port = free_port()
    temp_paths = " ".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; keepalive_requests 1000000; client_max_body_size 0; client_body_buffer_size 1m; {temp_paths}
            upstream mock {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 1000000; }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://mock; proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection "";
                }}
            }}
        }}""")
    return started("nginx", [system_program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], port, folder)


def tensorzero(folder: Path, upstream: int) -> Any:
    python, config = peer_python("tensorzero", "tensorzero"), folder / "tensorzero.toml"
    config.write_text(f"""
        [gateway]
        disable_pseudonymous_usage_analytics = true
        observability.enabled = false
        [models.mock]
        routing = ["mock"]
        [models.mock.providers.mock]
        type = "openai"
        model_name = "gpt-4o-mini"
        api_base = "http://127.0.0.1:{upstream}/v1"
        api_key_location = "none"
    """)
    script = f"""if True:
        import time, tensorzero
        gateway = tensorzero._start_http_gateway(
            config_file={str(config)!r}, clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
        )
        open("tensorzero.url", "w").write(gateway.base_url + "\\n")
        time.sleep(86400)"""
    return _tensorzero([python, "-c", script], folder, f"TensorZero {version_of(python, 'tensorzero')}")


@contextmanager
def _tensorzero(command: list[Any], folder: Path, name: str) -> Iterator[Gateway]:
    """It chooses its own port."""
    address, began = folder / "tensorzero.url", time.perf_counter()
    address.write_text("")
    with running(command, folder / "tensorzero.log", env={"HOME": str(folder)}, cwd=folder) as process:
        port = urlsplit(eventually(address.read_text, 60)).port or 0
        seconds = time.perf_counter() - began
        yield Gateway(name, port, psutil.Process(process.pid), seconds, "tensorzero::model_name::mock", "/openai")


def litellm(folder: Path, upstream: int) -> Any:
    python, port = peer_python("litellm", "litellm[proxy]"), free_port()
    target = {"model": "openai/gpt-4o-mini", "api_base": f"http://127.0.0.1:{upstream}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": target}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(yaml.safe_dump(config))
    command = [python.with_name("litellm"), "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", port]
    return started(f"LiteLLM {version_of(python, 'litellm')}", command, port, folder)
