"""`llm-cb run` from the outside: its budget, its receipt, and where calls and keys go."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.background import eventually
from tests.support.proxy import MODEL, ledger_lines, ledger_total, run_cli
from tests.support.replies import Answer
from tests.support.runs import Runs, python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses scripts with a #! line")

UNTIL_REFUSED = python("all(ask(OPENAI) == 200 for _ in range(20))")
ONE_CALL = python("assert ask(OPENAI) == 200")

SDK_SCRIPT = f"""
import anthropic, openai
claude, gpt = anthropic.Anthropic(api_key="a"), openai.OpenAI(api_key="b")
for n in range(10):
    request = dict(model="{MODEL}", max_tokens=2000, messages=[dict(role="user", content=str(n))])
    print(claude.messages.create(**request).content[0].text)
    print(gpt.chat.completions.create(**request).choices[0].message.content)
"""

# It finds its address as Codex does: in its arguments alone.
FAKE_CODEX = """
urls = [json.loads(arg.partition("=")[2]) for arg in sys.argv if arg.startswith("openai_base_url=")]
print(sys.argv[-1], ask(urls[-1]))
"""


@pytest.fixture
def runs(tmp_path, provider, ledger):
    return Runs(tmp_path, provider, ledger)


def test_the_official_sdks_stop_within_the_budget(runs, provider, ledger):
    result = runs.run([sys.executable, "-c", SDK_SCRIPT], "--budget", 0.15, "--name", "nightly")

    assert result.returncode == 3
    assert result.stdout == "Hello there.\n" * 4
    assert provider.bill == pytest.approx(0.12) == ledger_total(ledger)
    assert {line["run"] for line in ledger_lines(ledger)} == {"nightly"}
    receipt = result.stderr[result.stderr.index("llm-cb: run nightly") :]
    assert "$0.12 of the $0.15 budget" in receipt
    assert "4, and 1 refused" in receipt
    assert f"anthropic:{MODEL}: 2 calls, $0.06" in receipt and f"openai:{MODEL}: 2 calls, $0.06" in receipt
    assert "Stopped  llm-cb budget: $0.12 of the $0.15 budget of run nightly is spent" in receipt
    assert str(ledger) in receipt


def test_the_command_keeps_its_input_output_arguments_and_code(runs):
    result = runs.run([*python("print(input(), sys.argv[1:]); sys.exit(7)"), "--budget", "--", "a b"], input="typed\n")

    assert (result.returncode, result.stdout) == (7, "typed ['--budget', '--', 'a b']\n")
    assert "No call came through" in result.stderr
    assert list(runs.temporary.iterdir()) == []


def test_a_reused_name_gets_its_whole_budget_again(runs, provider):
    results = [runs.run(UNTIL_REFUSED, "--budget", 0.08, "--name", "cron") for _ in range(2)]

    assert provider.bill == pytest.approx(0.12)
    assert all("$0.06 of the $0.08 budget of run cron" in result.stderr for result in results)


@pytest.mark.parametrize("limit", ["run_limit_usd", "daily_limit_usd"])
def test_a_budget_loosens_no_limit_of_the_config(runs, provider, limit):
    runs.configure(limits={limit: 0.08})

    assert runs.run(UNTIL_REFUSED, "--budget", 5).returncode == 3
    assert provider.bill == pytest.approx(0.06)


def test_a_spent_run_goes_on_with_the_local_model_at_ollama_host(runs, local, provider):
    runs.config_path.write_text(f"routing: {{providers: {{openai: {{base_url: '{provider.url}'}}}}}}")

    result = runs.run(ONE_CALL, "--budget", 0, "--local", "small", env={"OLLAMA_HOST": local.url.partition("//")[2]})

    assert (result.returncode, len(local.calls), provider.calls) == (0, 1, [])
    assert f"ollama:small: 1 call, $0.00 (openai:{MODEL}: budget" in result.stderr


@pytest.mark.parametrize(
    ("options", "named"),
    [(["--budget", "-1"], "--budget"), (["--budget", "nan"], "--budget"), (["--name", "a\x1b[2J"], "--name")],
)
def test_bad_options_start_nothing(runs, options, named):
    result = runs.run(python("print('started')"), *options)

    assert (result.returncode, result.stdout) == (2, "")
    assert named in result.stderr and "Traceback" not in result.stderr


def test_a_command_that_cannot_start_gets_the_shells_codes(runs, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")

    missing, plain = runs.run(["no-such-agent"]), runs.run(["./notes.txt"])

    assert (missing.returncode, missing.stderr) == (127, "llm-cb: no-such-agent: command not found\n")
    assert (plain.returncode, plain.stderr) == (126, "llm-cb: ./notes.txt: Permission denied\n")


def test_a_call_in_flight_when_the_command_dies_is_booked(runs, provider, ledger):
    provider.answer = Answer(delay=60)
    process = runs.start(
        python("import threading; threading.Thread(target=ask, args=[OPENAI]).start(); input(); os._exit(1)")
    )
    eventually(lambda: provider.calls, 60)

    _, receipt = process.communicate("\n", 60)

    assert [(line["estimated"], line["cost_usd"] > 0) for line in ledger_lines(ledger)] == [(True, True)]
    assert "1 (1 at an estimate)" in receipt


@pytest.mark.parametrize("path", ["/v1", "/llm", "/v1/account/gateway/openai", "/api/paas/v4", ""])
def test_the_users_base_url_gets_the_call_and_the_key(runs, provider, new_provider, ledger, path):
    gateway = new_provider()

    result = runs.run(python("ask(OPENAI, key='sk-or-gateway')"), env={"OPENAI_BASE_URL": gateway.url + path})

    assert result.returncode == 0
    assert [(call.path, call.headers["authorization"]) for call in gateway.calls] == [
        (f"{path}/chat/completions", "Bearer sk-or-gateway")
    ]
    assert provider.seen == []
    assert ledger_total(ledger) == pytest.approx(0.03)


def test_another_llm_cb_is_gone_around(runs, start_proxy, provider, ledger):
    other = start_proxy()

    runs.run(ONE_CALL, "--name", "mine", env={"OPENAI_BASE_URL": f"{other.url}/run/theirs/v1"})

    assert [line["run"] for line in ledger_lines(ledger)] == ["mine"]
    assert len(provider.calls) == 1


def test_a_forward_proxy_does_not_swallow_the_calls(runs, new_provider, provider):
    forward = new_provider()

    assert runs.run(ONE_CALL, env={"http_proxy": forward.url, "NO_PROXY": "intranet"}).returncode == 0
    assert (forward.seen, len(provider.calls)) == ([], 1)


def test_the_port_needs_a_token_of_its_own_if_the_config_asks_for_one(runs):
    runs.configure(admin_token_env="TOKEN")
    code = "print('lasting' in OPENAI, ask(OPENAI), ask(OPENAI.partition('/token/')[0] + '/v1'))"

    assert runs.run(python(code), env={"TOKEN": "lasting"}).stdout == "False 200 401\n"


def test_an_agent_that_a_script_starts_is_guarded(runs, new_provider, ledger):
    gateway = new_provider()
    runs.install("codex", FAKE_CODEX)
    Path("elsewhere").mkdir()
    Path("elsewhere/config.toml").write_text(f'openai_base_url = "{gateway.url}/v1"')

    result = runs.run(["/bin/sh", "-c", "CODEX_HOME=elsewhere codex exec 'a b'; codex exec c"], "--budget", 0.05)

    assert (result.returncode, result.stdout) == (3, "a b 200\nc 402\n")
    assert len(gateway.calls) == len(ledger_lines(ledger)) == 1


def test_an_agent_that_a_script_sets_up_to_bypass_us_is_not_started(runs):
    runs.install("claude", "print('started')")

    result = runs.run(["/bin/sh", "-c", "CLAUDE_CODE_USE_BEDROCK=1 claude -p hi"])

    assert (result.returncode, result.stdout) == (2, "")
    assert "CLAUDE_CODE_USE_BEDROCK" in result.stderr


def test_a_wrapper_that_calls_the_next_program_of_its_name_ends(runs, tmp_path):
    real = tmp_path / "real"
    real.mkdir()
    runs.install("codex", FAKE_CODEX).rename(real / "codex")
    runs.install(
        "codex",
        "import shutil\n"
        "others = [each for each in os.environ['PATH'].split(':') if each != os.path.dirname(__file__)]\n"
        "os.execv(shutil.which('codex', path=':'.join(others)), sys.argv)",
    )

    assert runs.run(["codex", "hi"], env={"PATH": f"{runs.programs}{os.pathsep}{real}"}).stdout == "hi 200\n"


@pytest.mark.parametrize(("outer", "inner"), [(0.08, 5), (5, 0.08)])
def test_a_run_inside_a_run_keeps_both_budgets_and_books_once(runs, provider, ledger, outer, inner):
    result = runs.run(runs.argv(UNTIL_REFUSED, "--budget", inner), "--budget", outer, "--name", "outer")

    assert result.returncode == 3
    assert provider.bill == pytest.approx(0.06)
    assert [line["run"] for line in ledger_lines(ledger)] == ["outer", "outer"]


def test_an_agents_own_gateway_is_reached_through_both_runs(runs, new_provider, ledger):
    gateway = new_provider()
    runs.install("codex", FAKE_CODEX)
    codex = ["codex", "-c", f'openai_base_url="{gateway.url}/team/v1"', "hi"]

    result = runs.run(runs.argv(codex, "--name", "inner"), "--name", "outer")

    assert [call.path for call in gateway.calls] == ["/team/v1/chat/completions"]
    assert [line["run"] for line in ledger_lines(ledger)] == ["outer"]
    assert result.stderr.count("Cost     $0.03") == 2


def test_a_manual_stop_binds_a_run(runs, provider, ledger):
    run_cli("stop", "--ledger", ledger)

    result = runs.run(UNTIL_REFUSED)

    assert (result.returncode, provider.calls) == (3, [])
    assert "stopped by hand" in result.stderr
