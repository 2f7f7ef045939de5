"""The real agents carry one task from the paid provider to a local server and back, with no change on their side."""

import json

import pytest

from tests.clients.harness import Client, shell_call
from tests.support.chat_server import chat_stream, delta, fallback_to, tool_delta
from tests.support.provider import error
from tests.support.replies import Answer
from tests.support.strict import chat_faults, history_faults

pytestmark = pytest.mark.clients

DAY = 86_400
AGENTS = [
    ("claude", None),
    ("claude", "claude-sonnet-4-5"),  # with a thinking budget
    ("codex", None),  # namespaces, and a shell behind a custom tool
    ("codex", "gpt-5.5"),
    ("gemini", "gemini-2.5-flash"),
]


def call_for(name, model, command):
    if (name, model) == ("codex", None):
        return "functions.exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)"
    return shell_call(name, command)


def as_a_small_model_writes(tool, arguments):
    """With thoughts in two forms, an id with dots, arguments as an object, and no word that it called a tool."""
    arguments = {"input": arguments} if isinstance(arguments, str) else arguments
    return chat_stream(
        delta(reasoning_content="Hmm."),
        delta(content="<think>The shell can do this.</think>\n"),
        tool_delta(tool.rpartition(".")[2], arguments, call_id="functions.shell:0"),
    )


@pytest.mark.parametrize(("name", "model"), AGENTS)
def test_a_task_goes_from_paid_to_local_and_back(name, model, tmp_path, provider, local, start_proxy, clock, ledger):
    faults = []

    def paid(seen):
        faults.extend(history_faults(seen.protocol, seen.json) if b"20002" in seen.body else [])
        if faults:
            return error(400, faults[0])
        if b"20002" in seen.body:
            return Answer("Both sums are done.")
        with ledger.open("a") as lines:  # meanwhile another agent spends the day's budget
            print(json.dumps({"ts": clock(), "tier": "other", "cost_usd": 50}), file=lines)
        return Answer("", tool_calls=[call_for(name, model, "expr 10000 + 1")])

    def small(seen):
        faults.extend(chat_faults(seen.json))
        clock.advance(DAY)
        return as_a_small_model_writes(*call_for(name, model, "expr 20000 + 2 | tee sum.txt"))

    provider.answer, local.answer = paid, small
    proxy = start_proxy(clock=clock, limits={"daily_limit_usd": 50}, fallback=[fallback_to(local)])
    client = Client(name, tmp_path)

    result = client.ask(proxy.url, "Do both sums.", model=model)

    assert (result.returncode, faults) == (0, []), result.output
    assert "Both sums are done." in result.stdout
    assert (client.project / "sum.txt").read_text() == "20002\n"
    assert [line["tier"] == "bench:small" for line in proxy.lines()[1:]] == [False, True, False]
    (asked,) = local.calls
    assert any(message["role"] == "tool" and "10001" in message["content"] for message in asked.json["messages"])
    assert b"billing-header" not in asked.body
    assert b"The shell can do this" not in provider.calls[-1].body


@pytest.mark.parametrize(("name", "model"), AGENTS)
def test_a_task_is_done_on_the_local_server_in_an_outage(name, model, tmp_path, provider, local, start_proxy):
    def small(seen):
        if b"20002" in seen.body:
            return chat_stream(delta(content="The sum "), delta(content="is done."))
        return as_a_small_model_writes(*call_for(name, model, "expr 20000 + 2"))

    provider.answer, local.answer = lambda _: error(529, "Overloaded"), small
    proxy = start_proxy(fallback=[fallback_to(local)])

    result = Client(name, tmp_path).ask(proxy.url, "Do the sum.", model=model)

    assert (result.returncode, len(provider.calls), len(local.calls)) == (0, 1, 2), result.output
    assert "The sum is done." in result.stdout


def test_claude_code_compacts_for_a_small_context_and_carries_on(tmp_path, local, start_proxy):
    def small(seen):
        match len(local.calls):
            case 1 | 2:
                return as_a_small_model_writes(*shell_call("claude", f"seq {len(local.calls)} 2000"))
            case 3:
                return error(400, type="exceed_context_size_error", n_prompt_tokens=33_000, n_ctx=32_768)
        return chat_stream(delta(content="Counted."))

    local.answer = small
    proxy = start_proxy(limits={"daily_limit_usd": 0}, fallback=[fallback_to(local)])

    result = Client("claude", tmp_path).ask(proxy.url, "Count twice.", model=None)

    assert (result.returncode, result.stdout.strip()) == (0, "Counted."), result.output
    assert len(local.calls[-1].body) < len(local.calls[2].body)


def test_codex_with_a_provider_of_its_own_compacts_on_the_local_server(tmp_path, local, start_proxy):
    full = Answer("", input_tokens=900_000, tool_calls=[shell_call("codex", "expr 1 + 1")])
    local.answer = lambda _: full if len(local.calls) == 1 else Answer("Added.")
    proxy = start_proxy(limits={"daily_limit_usd": 0}, fallback=[fallback_to(local)])
    own = f'{{name="cb",base_url="{proxy.url}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}'

    result = Client("codex", tmp_path).ask(
        proxy.url, "Add.", "-c", "model_provider=cb", "-c", f"model_providers.cb={own}"
    )

    assert (result.returncode, len(local.calls)) == (0, 3), result.output
    assert "compacted" in result.output
