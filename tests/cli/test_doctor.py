"""`llm-cb doctor` finds each fault, says how to fix it, and calls no paid provider."""

import json
import os
from pathlib import Path

import pytest
import yaml

from tests.support.background import free_port
from tests.support.proxy import run_cli, settings
from tests.support.servers import SMALL_MODEL


@pytest.fixture
def doctor(tmp_path, provider, ledger):
    def check(local_url=None, *, env=None, port=None, ledger=ledger, **options):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(settings(provider.url, local_url, defaults=True, **options)))
        ports = ["--port", port or free_port(), "--admin-port", free_port()]
        own = {"HOME": os.environ["HOME"], **(env or {})}
        result = run_cli("doctor", "--config", path, "--ledger", ledger, *ports, env=own)
        assert result.stderr == ""
        assert result.returncode == ("FAIL" in result.stdout)
        return " ".join(result.stdout.split())

    return check


def port_of(url):
    return int(url.rpartition(":")[2])


def test_a_sound_set_up_has_no_finding(doctor, local, provider, start_proxy, ledger):
    url = start_proxy().url
    env = {"ANTHROPIC_BASE_URL": url, "ENABLE_TOOL_SEARCH": "true", "OPENROUTER_API_KEY": "secret"}
    fallback = [{"provider": "openrouter", "model": "big"}, {"provider": "ollama", "model": "small"}]

    report = doctor(local.url, env=env, port=port_of(url), fallback=fallback)

    assert "Failures: 0. Warnings: 0." in report
    assert "32,768 tokens, and takes tools" in report and "llm-cb is running" in report and str(ledger) in report
    assert provider.seen == [] and "secret" not in report


def test_a_bad_config_is_named(doctor):
    assert "Did you mean `daily_limit_usd`?" in doctor(limits={"daily_limit": 1})


def test_what_is_down_or_taken_fails(doctor, provider, tmp_path):
    (tmp_path / "file").touch()

    report = doctor(
        f"http://127.0.0.1:{free_port()}",
        port=port_of(provider.url),
        ledger=tmp_path / "file/spend.jsonl",
        store_url=f"redis://:hunter2@127.0.0.1:{free_port()}",
    )

    for text in (
        "FAIL Ledger",
        "FAIL Store",
        "`ollama serve`",
        "taken by another program",
        "OPENAI_BASE_URL is not set",
    ):
        assert text in report
    assert "hunter2" not in report


def test_a_shell_that_would_miss_the_proxy_fails(doctor):
    port = free_port()
    settings_file = Path.home() / ".claude/settings.json"
    settings_file.parent.mkdir()
    settings_file.write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": "https://gateway.example"}}))
    env = {"ANTHROPIC_BASE_URL": f"http://localhost:{port}", "CLAUDE_CODE_USE_BEDROCK": "1", "HTTP_PROXY": "corp:3128"}

    report = doctor(env=env, port=port)

    for text in (
        "nothing listens",
        "unset CLAUDE_CODE_USE_BEDROCK",
        f"{settings_file} beats",
        "NO_PROXY",
        "TOOL_SEARCH",
    ):
        assert text in report


@pytest.mark.integration
def test_a_real_ollama_is_judged_by_its_models(doctor, ollama_url):
    report = doctor(ollama_url, fallback=[{"provider": "ollama", "model": name} for name in (SMALL_MODEL, "absent")])

    assert "has a context of 8,192 tokens, and takes no tools" in report
    assert "too little context" in report and "`ollama pull absent`" in report
