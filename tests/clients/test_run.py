"""`llm-cb run` with the real agents: each stops within its budget, whatever its own settings say."""

import itertools
import json
import shlex

import pytest

from tests.clients.harness import KEY, MOCK_PRICES, MODELS, Client, installed, shell_call
from tests.support.proxy import MODEL, ledger_lines, ledger_total
from tests.support.replies import Answer
from tests.support.runs import Runs

pytestmark = pytest.mark.clients

NODE_SCRIPT = """
const OpenAI = require(process.argv[1]);
(async () => {
  const client = new OpenAI();
  for (let n = 0; n < 50; n++) {
    await client.chat.completions.create({model: process.argv[2], messages: [{role: "user", content: `${n}`}]});
  }
})();
"""


@pytest.fixture
def runs(tmp_path, provider, ledger):
    runs = Runs(tmp_path, provider, ledger)
    runs.configure(defaults=True, pricing_matrix=MOCK_PRICES)
    return runs


@pytest.fixture
def gateway(new_provider):
    return new_provider()


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def endless_work(name):
    """Always a new step, at $0.03, so that only the budget can end it."""
    steps = itertools.count()
    return lambda seen: Answer("", tool_calls=[shell_call(name, f"echo step {next(steps)}")])


def assert_guarded(result, gateway, provider, ledger, path):
    assert result.returncode == 0, result.output
    assert {call.request.path for call in gateway.calls} == {path}
    assert all(any(KEY in value for value in call.headers.values()) for call in gateway.calls)
    assert provider.seen == []
    assert len(ledger_lines(ledger)) == len(gateway.calls)


@pytest.mark.parametrize("name", MODELS)
def test_each_agent_stops_within_its_budget(name, tmp_path, runs, provider, ledger):
    client, arguments = Client(name, tmp_path), ["--model", MODELS[name]]
    if name == "aider":  # it has no tools, so it is given many messages
        write(client.project / "tasks", "".join(f"/ask Question {n}\n" for n in range(3)))
        provider.answer = Answer(output_tokens=16_000)
        arguments += ["--load", "tasks", "--no-stream"]
    else:
        provider.answer = endless_work(name)
    command = client.command("Work.", *arguments, model=None)
    if name == "claude":  # its thinking budget would need $0.48 of every call
        client.env["MAX_THINKING_TOKENS"] = "0"

    result = client.run(runs.argv(command, "--budget", 0.75), timeout=170)

    print(name, len(provider.calls), provider.bill)
    assert result.returncode == 3, result.output
    assert len(provider.calls) >= 3
    assert ledger_total(ledger) == pytest.approx(provider.bill)
    assert provider.bill <= 0.75
    assert "Stopped  llm-cb budget" in result.stderr


def test_nodes_sdk_stops_within_its_budget(tmp_path, runs, provider):
    runs.configure(defaults=True)
    command = ["node", "-e", NODE_SCRIPT, installed() / "node_modules/openai", MODEL]

    result = Client("codex", tmp_path).run(runs.argv(command, "--budget", 0.25))

    assert result.returncode == 3, result.output
    assert 0.15 < provider.bill <= 0.25


@pytest.mark.parametrize("place", ["home/.claude/settings.json", "project/.claude/settings.local.json", "--settings"])
def test_claude_codes_settings_name_the_upstream(place, tmp_path, runs, gateway, provider, ledger):
    client = Client("claude", tmp_path)
    settings = {"env": {"ANTHROPIC_BASE_URL": f"{gateway.url}/team", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: blue"}}
    arguments = [place, json.dumps(settings)] if place == "--settings" else []
    if not arguments:
        write(client.home.parent / place, settings)

    result = client.run(runs.argv(client.command("Hi.", *arguments)), env={"HTTP_PROXY": provider.url})

    assert_guarded(result, gateway, provider, ledger, "/team/v1/messages")
    assert gateway.calls[0].headers["x-team"] == "blue"


@pytest.mark.parametrize("name", ["team", "team.eu"])
def test_codexs_own_provider_is_the_upstream(name, tmp_path, runs, gateway, provider, ledger):
    client = Client("codex", tmp_path)
    team = f'{{name = "Team", base_url = "{gateway.url}/llm", env_key = "OPENAI_API_KEY"}}'
    write(client.home / ".codex/work.config.toml", f'model_provider = "{name}"\nmodel_providers."{name}" = {team}')

    result = client.run(runs.argv(client.command("Hi.", "--profile", "work")))

    assert_guarded(result, gateway, provider, ledger, "/llm/responses")


@pytest.mark.parametrize("place", [".env", "--env-file", "--set-env", "--openai-api-base", ".aider.conf.yml"])
def test_aiders_settings_name_the_upstream(place, tmp_path, runs, gateway, provider, ledger):
    client, url = Client("aider", tmp_path), f"{gateway.url}/team/v1"
    del client.env["OPENAI_API_KEY"]
    entries = [f"OPENAI_API_KEY={KEY}", f"OPENAI_BASE_URL={url}"]
    files, arguments = {
        ".env": ({".env": "\n".join(entries)}, []),
        "--env-file": ({"team.env": "\n".join(entries)}, [place, "team.env"]),
        "--set-env": ({}, [place, entries[0], place, entries[1]]),
        "--openai-api-base": ({".env": entries[0]}, [place, url]),
        ".aider.conf.yml": ({place: {"set-env": entries}}, []),
    }[place]
    for name, content in files.items():
        write(client.project / name, content)

    result = client.run(runs.argv(client.command("Hi.", *arguments)))

    assert_guarded(result, gateway, provider, ledger, "/team/v1/chat/completions")


@pytest.mark.parametrize("maker", ["anthropic", "deepseek", "openrouter", "gemini", "groq", "mistral", "xai"])
def test_aider_reaches_each_provider_through_the_proxy(maker, tmp_path, runs, provider, ledger):
    client = Client("aider", tmp_path)
    command = client.command("Hi.", model=f"{maker}/{MODEL}")

    result = client.run(runs.argv(command), env={f"{maker.upper()}_API_KEY": KEY}, timeout=40)

    assert [line["tier"] for line in ledger_lines(ledger)] == [f"{maker}:{MODEL}"], result.output


def test_a_shell_script_of_agents_shares_one_budget(tmp_path, runs, gateway, provider, ledger):
    clients = [Client(name, tmp_path) for name in ("claude", "codex", "gemini")]
    write(clients[0].home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": gateway.url}})
    script = " && ".join(shlex.join([each.name, *each.command("Hi.")[1:]]) for each in clients)

    result = clients[0].run(runs.argv(["sh", "-c", script], "--name", "three"))

    assert result.returncode == 0, result.output
    assert (len(gateway.calls), len(provider.calls)) == (1, 2)
    assert [line["run"] for line in ledger_lines(ledger)] == ["three"] * 3
