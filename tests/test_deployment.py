"""The Compose set-up, as far as it can be checked without a Docker engine."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from llm_circuit_breaker.engine.config_file import load_config
from llm_circuit_breaker.engine.providers import Providers
from tests.support.background import eventually, free_port
from tests.support.proxy import COMMAND
from tests.support.redis_servers import RedisServer
from tests.support.servers import answers, program, running

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parent.parent


@pytest.fixture
def services():
    command = [program("docker-compose"), "config", "--format", "json", "--no-env-resolution"]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout)["services"]


def test_only_the_proxy_is_published_and_only_on_loopback(services):
    published = {name: [(p["host_ip"], p["target"]) for p in each.get("ports", [])] for name, each in services.items()}
    assert published == {"proxy-engine": [("127.0.0.1", 8530), ("127.0.0.1", 8531)], "state-db": []}
    for service in services.values():
        assert ("volume", "/data") in [(volume["type"], volume["target"]) for volume in service["volumes"]]


def test_a_config_that_knows_nothing_of_compose_reaches_redis_and_the_hosts_ollama(services, tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_CB_DEFAULTS", services["proxy-engine"]["environment"]["LLM_CB_DEFAULTS"])
    path = tmp_path / "killswitch.yaml"
    path.write_text("routing: {providers: {openai: {base_url: 'http://127.0.0.1:1'}}}")
    config = load_config(path)
    ollama = Providers(config).by_name["ollama"]
    assert (config.store_url, config.trusted_network) == ("redis://state-db:6379", True)
    assert ("host.docker.internal" in ollama.origin, ollama.local) == (True, True)


def test_the_services_start_pass_the_health_check_and_reset(services, tmp_path, cleanup):
    redis = cleanup.enter_context(closing(RedisServer(tmp_path, *services["state-db"]["command"][1:])))
    settings, admin_port = services["proxy-engine"]["environment"], free_port()
    env = os.environ | {
        "XDG_DATA_HOME": str(tmp_path / "data"),
        "LLM_CB_CONFIG": f"{ROOT}{settings['LLM_CB_CONFIG']}",
        "LLM_CB_DEFAULTS": settings["LLM_CB_DEFAULTS"].replace("redis://state-db:6379", redis.url),
    }
    check = json.loads(re.search(r"HEALTHCHECK.*?CMD (\[.*?\])\n", (ROOT / "Dockerfile").read_text(), re.DOTALL)[1])
    check = [sys.executable, check[1], check[2].replace("8531", str(admin_port))]
    assert subprocess.run(check, capture_output=True).returncode == 1

    admin = f"http://127.0.0.1:{admin_port}"
    with running([*COMMAND, "serve", "--port", 0, "--admin-port", admin_port], tmp_path / "log", env=env):
        eventually(lambda: answers(f"{admin}/healthz"), 60)
        assert subprocess.run(check).returncode == 0
        subprocess.run([*COMMAND, "stop"], env=env, check=True, capture_output=True)
        redis.kill()
        redis.start()
        status = eventually(lambda: (found := httpx2.get(f"{admin}/api/status").json())["store_healthy"] and found)
        assert (status["locked"], status["store"]) == (True, redis.url)
        assert httpx2.post(f"{admin}/api/reset").json()["status"] == "reset"
        assert not httpx2.get(f"{admin}/api/status").json()["locked"]
