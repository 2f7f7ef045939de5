"""How each agent's settings are read and overridden. tests/clients checks the same against the real ones."""

import json
import random
import stat
from pathlib import Path

import pytest
from dotenv import dotenv_values

from llm_circuit_breaker.cli.agents import claude, codex, script
from llm_circuit_breaker.cli.agents.pointer import Pointer, agent_of, command_of
from llm_circuit_breaker.cli.agents.upstreams import Upstreams
from llm_circuit_breaker.cli.agents.variables import BASE_URLS
from llm_circuit_breaker.core.errors import ConfigError
from llm_circuit_breaker.engine.config import Config, validated
from llm_circuit_breaker.engine.price_list import listed_price
from llm_circuit_breaker.engine.providers import Providers

PROXY = "http://127.0.0.1:1"
A, B, C = (f"https://{name}.example/llm" for name in "abc")  # https is never probed


def write(path, content):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def with_url(url, **env):
    return {"env": {"ANTHROPIC_BASE_URL": url, **env}}


class Site:
    def __init__(self, folder, config=None):
        self.providers = Providers(validated(config or {}, Config, "test"))
        self.upstreams = Upstreams(PROXY, self.providers)
        self.pointer = Pointer(self.upstreams, folder)

    def point(self, *argv, **env):
        return self.pointer.point(command_of(list(argv), {"HOME": str(Path.home()), **env}, str(Path.cwd())))

    def provider(self, url):
        assert url.startswith(PROXY)
        return self.providers.by_name[url.split("/")[3]]

    def destination(self, url, path="/end"):
        """Where the proxy sends a call that a client makes under this base URL."""
        return self.provider(url).url("/" + (url + path).split("/", 4)[4]).removesuffix(path)

    def claude(self, *args, **env):
        command = self.point("claude", *args, **env)
        settings = json.loads(Path(command.option("--settings")).read_text())
        return self.destination(settings["env"]["ANTHROPIC_BASE_URL"], "/v1/messages"), settings, command

    def codex(self, *args, **env):
        overrides = (text.partition("=") for text, _ in self.point("codex", *args, **env).options("-c"))
        return {key: self.destination(json.loads(value)) for key, _, value in overrides if PROXY in value}

    def aider(self, *args, **env):
        command = self.point("aider", *args, **env)
        return dotenv_values(command.option("--env-file")), command


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(claude, "MANAGED_FOLDER", tmp_path / "managed")
    monkeypatch.setattr(codex, "SYSTEM_FOLDER", tmp_path / "managed")
    return Site(tmp_path)


@pytest.mark.parametrize(
    ("line", "agent", "args"),
    [
        ("/opt/bin/claude -p codex", "claude", "-p codex"),
        ("npx -y @anthropic-ai/claude-code@latest -p hi", "claude", "-p hi"),
        ("npm exec -- @openai/codex exec", "codex", "exec"),
        ("uvx --python 3.12 --from aider-chat aider --yes", "aider", "--yes"),
        ("python3 -m aider --yes", "aider", "--yes"),
        ("env A=1 timeout 1h codex.cmd exec", "codex", "exec"),
        ("python3 evaluate.py claude", None, "evaluate.py claude"),
        ("echo claude", None, "claude"),
        ("npx promptfoo --provider gemini", None, "promptfoo --provider gemini"),
    ],
)
def test_agents_are_recognised_behind_launchers(line, agent, args):
    command = command_of(line.split(), {}, ".")

    assert (agent_of(command), command.args) == (agent, args.split())


@pytest.mark.parametrize(
    ("text", "warned"),
    [
        ("cd x\nnpx -y @openai/codex exec hi", True),
        ('~/.local/bin/claude -p "hi"', True),
        ("codex exec hi > ./logs/codex.txt", False),
        ("# /usr/bin/codex exec", False),
    ],
)
def test_a_script_that_starts_an_agent_off_the_path_is_reported(text, warned):
    write("task.sh", text)

    assert (script.warning(command_of(["sh", "task.sh"], {}, str(Path.cwd()))) is not None) == warned


def test_any_base_url_is_reached_exactly(site):
    choose = random.Random(6)
    for _ in range(300):
        segments = choose.choices(
            ["v1", "api", "v1beta", "openai", "run", "a%20b", "v4", "beta"], k=choose.randrange(4)
        )
        url = "/".join([choose.choice(["https://gw.example:8443", "https://api.groq.com"]), *segments])
        path = choose.choice(["/chat/completions", "/v1/messages?beta=true", "/v1beta/models/m:generateContent"])
        name = choose.choice(list(BASE_URLS))

        ours = site.point("true", **{name: url}).env[name]

        assert site.destination(ours, path) == url
        assert site.point("true", **{name: ours}).env[name] == ours


def test_every_usual_variable_leads_to_its_own_provider(site):
    env = site.point("true").env

    for name, variable in BASE_URLS.items():
        assert (site.provider(env[name]).name if name in env else None) == (
            None if variable.path is None else variable.provider
        )


@pytest.mark.parametrize(
    ("url", "name", "local"),
    [
        ("https://api.deepseek.com/anthropic", "deepseek", False),
        ("https://openrouter.ai/api", "openrouter", False),
        ("http://127.0.0.1:11434", "ollama", True),
        ("https://localhost:4000", "localhost:4000", False),
    ],
)
def test_a_base_url_is_priced_by_its_host(site, url, name, local):
    provider = site.provider(site.point("true", ANTHROPIC_BASE_URL=url).env["ANTHROPIC_BASE_URL"])

    assert (provider.name, provider.local) == (name, local)


def test_a_host_that_only_the_price_list_knows_gets_its_prices(site):
    provider = site.provider(site.point("true", OPENAI_BASE_URL="https://api.cerebras.ai/v1").env["OPENAI_BASE_URL"])

    assert listed_price(provider, "gpt-oss-120b", None, 1.8e9) not in (
        None,
        listed_price(None, "gpt-oss-120b", None, 1.8e9),
    )


@pytest.mark.parametrize("had", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_our_variable_never_hides_its_twin(site, had):
    env = site.point("true", **{had: A}).env

    assert [site.destination(env[name]) for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE")] == [A, A]


def test_a_scripts_env_file_keeps_its_gateway(site):
    write("app/.env", f"export OPENAI_BASE_URL='{A}'\nOPENAI_API_KEY=theirs")

    assert site.destination(site.point("python", "app/main.py").env["OPENAI_BASE_URL"]) == A
    with pytest.raises(ConfigError, match="Export OPENAI_BASE_URL"):
        site.point("python", "app/main.py", OPENAI_API_KEY="another")


def test_a_word_that_can_be_no_file_is_just_an_argument(site):
    word = "x" * 5000 + "/y.py"

    assert site.point("python", "-c", word).args == ["-c", word]


def test_an_env_file_never_gets_claude_codes_login(site):
    write(".env", f"ANTHROPIC_BASE_URL={A}")
    in_script = site.point("sh", "task.sh")

    assert site.claude()[0] == "https://api.anthropic.com"
    assert site.claude(**site.pointer.as_the_user_had_it(in_script).env)[0] == "https://api.anthropic.com"


def test_a_gateways_key_is_not_taken_around_the_llm_cb_that_knew_the_gateway(site, start_proxy):
    with pytest.raises(ConfigError, match="Pass that config with --config"):
        site.point("true", ANTHROPIC_BASE_URL=start_proxy().url)


def test_claude_codes_strongest_setting_becomes_the_upstream(site):
    assert site.claude(ANTHROPIC_BASE_URL=C)[0] == C
    for number, path in enumerate(
        ["~/.claude.json", "~/.claude/settings.json", ".claude/settings.json", ".claude/settings.local.json"]
    ):
        write(path, with_url(f"{A}/{number}"))
        assert site.claude(ANTHROPIC_BASE_URL=C)[0] == f"{A}/{number}"
    assert site.claude("--setting-sources", "user")[0] == f"{A}/1"
    assert site.claude(f"--settings={json.dumps(with_url(B))}")[0] == B


def test_claude_codes_own_settings_are_carried_over_in_private(site):
    write("mine.json", {"model": "opus", "env": {"SECRET": "s3"}})

    _, settings, command = site.claude("-p", "--settings", "mine.json", "--", "--settings")

    assert (settings["model"], settings["env"]["SECRET"], settings["env"]["ENABLE_TOOL_SEARCH"]) == (
        "opus",
        "s3",
        "true",
    )
    assert command.args[2:] == ["-p", "--", "--settings"]
    assert stat.S_IMODE(Path(command.args[1]).stat().st_mode) == 0o600


def test_the_resume_command_of_an_ended_run_still_works(site):
    command = site.claude("--settings", "llm-cb-run-ended/gone.json", "--resume", "7")[2]

    assert command.args[2:] == ["--resume", "7"]


@pytest.mark.parametrize("env", [{"ENABLE_TOOL_SEARCH": "false"}, {"ANTHROPIC_BASE_URL": A}])
def test_tool_search_is_forced_on_neither_the_user_nor_another_vendor(site, env):
    assert "ENABLE_TOOL_SEARCH" not in site.claude(**env)[1]["env"]


def test_codex_keeps_each_providers_address(site):
    assert site.codex("exec", "hi", OPENAI_BASE_URL=A) == {"openai_base_url": "https://api.openai.com/v1"}
    write("~/.codex/config.toml", f'openai_base_url = "{A}"\n[model_providers.team]\nbase_url = "{B}"')
    write("~/.codex/work.config.toml", f'model_providers.team.base_url = "{C}"')

    assert site.codex() == {"openai_base_url": A, "model_providers.team.base_url": B}
    assert site.codex("-p", "work", "exec", f"-copenai_base_url={B}") == {
        "openai_base_url": B,
        "model_providers.team.base_url": C,
    }


def test_codex_with_an_api_key_may_also_be_logged_in(site):
    write("~/.codex/auth.json", {"tokens": {"access_token": "x"}})

    assert site.codex("exec", "hi", CODEX_API_KEY="k") == {"openai_base_url": "https://api.openai.com/v1"}


def test_aiders_env_files_are_kept_and_beaten(site):
    write("~/.env", f"ANTHROPIC_BASE_URL={A}\nOPENAI_API_BASE={A}")
    write("team.env", f"OPENAI_API_BASE={B}\nOTHER=kept")

    values, _ = site.aider("--env-file", "team.env", OPENAI_API_BASE=C)

    assert [site.destination(values[name]) for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL")] == [A, B]
    assert values["OTHER"] == "kept"


@pytest.mark.parametrize(
    ("argv", "files", "env", "why"),
    [
        ("claude", {}, {"CLAUDE_CODE_USE_VERTEX": "1"}, "CLAUDE_CODE_USE_VERTEX"),
        ("claude", {"~/.claude/settings.json": {"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}}, {}, "USE_BEDROCK"),
        ("claude", {"managed/managed-settings.json": with_url(A)}, {}, "managed settings"),
        ("claude --bg hi", {}, {}, "--bg"),
        ("claude --settings absent.json", {}, {}, "can't be read"),
        ("claude --settings {broken", {}, {}, "not a JSON object"),
        ("codex exec hi", {"~/.codex/auth.json": {"auth_mode": "chatgpt"}}, {}, "logged in with ChatGPT"),
        ("codex", {"~/.codex/auth.json": {"tokens": {"a": 1}}}, {"CODEX_API_KEY": "k"}, "logged in with ChatGPT"),
        ("codex -c model_provider=amazon-bedrock", {}, {}, "amazon-bedrock"),
        ("codex", {"~/.codex/config.toml": "model = "}, {}, "config.toml"),
        ("codex cloud exec", {}, {}, "cloud"),
        ("aider --model bedrock/claude", {}, {}, "bedrock/claude"),
        ("aider", {".aider.conf.yml": "weak-model: vertex_ai/gemini"}, {}, "vertex_ai"),
        ("aider", {".aider.model.settings.yml": f"- extra_params: {{api_base: '{A}'}}"}, {}, "api_base"),
        ("gemini", {"~/.gemini/settings.json": {"security": {"auth": {"selectedType": "vertex-ai"}}}}, {}, "API key"),
        ("gemini", {}, {"GEMINI_API_KEY": "k"}, "selectedType"),
        ("python job.py", {}, {"GOOGLE_GENAI_USE_VERTEXAI": "True"}, "GOOGLE_GENAI_USE_VERTEXAI"),
        ("env CLAUDE_CODE_USE_BEDROCK=1 python job.py", {}, {}, "CLAUDE_CODE_USE_BEDROCK"),
        ("python job.py", {}, {"OPENAI_BASE_URL": "gateway.example"}, "OPENAI_BASE_URL"),
    ],
)
def test_what_would_get_past_the_proxy_is_refused(site, argv, files, env, why):
    for path, content in files.items():
        write(path, content)

    with pytest.raises(ConfigError, match=why):
        site.point(*argv.split(), **env)
