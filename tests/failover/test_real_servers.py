"""A real Ollama and a real llama-server, with a model of 135M parameters. This proves plumbing, not quality."""

import re

import httpx2
import pytest

from tests.support.background import eventually, free_port
from tests.support.proxy import PROTOCOLS
from tests.support.servers import SMALL_MODEL, answers, program, running

pytestmark = pytest.mark.integration

CONTEXTS = {"ollama": 8192, "llama": 2048}  # the model's own, and the one that llama-server is given
OVERFLOW = {
    "messages": r"prompt is too long: (?P<tokens>\d+) tokens > (?P<limit>\d+) maximum",
    "gemini": r"input token count \((?P<tokens>\d+)\) exceeds the maximum number of tokens allowed \((?P<limit>\d+)\)",
    "chat": r"length is (?P<limit>\d+) tokens, and the prompt has (?P<tokens>\d+).*context_length_exceeded",
}


@pytest.fixture(scope="module")
def llama_url(ollama_url, tmp_path_factory):
    modelfile = httpx2.post(f"{ollama_url}/api/show", json={"model": SMALL_MODEL}).json()["modelfile"]
    weights, port = re.search(r"^FROM (.+)", modelfile, re.MULTILINE)[1], free_port()
    options = ["--port", port, "--ctx-size", CONTEXTS["llama"], "--parallel", 1, "--threads", 1, "--temp", 0]
    with running([program("llama-server"), "--model", weights, *options], tmp_path_factory.mktemp("llama") / "log"):
        eventually(lambda: answers(f"http://127.0.0.1:{port}/health"), 90)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def proxy(server, request, start_proxy):
    tier = {
        "provider": server,
        "model": SMALL_MODEL,
        "base_url": request.getfixturevalue(f"{server}_url"),
        "local": True,
    }
    return start_proxy(fallback=[tier], limits={"daily_limit_usd": 0})


@pytest.mark.parametrize("server", CONTEXTS)
def test_each_protocol_gets_an_answer(server, proxy):
    for protocol in PROTOCOLS:
        for stream in (False, True):
            reply = proxy.ask(protocol, "Say hello.", cap=8, stream=stream)
            assert (reply.status_code, "hello" in reply.text.lower(), "broke off" in reply.text) == (200, True, False)
    booked = [
        (line["tier"], line["cost_usd"], line["output_tokens"] > 0, "estimated" in line) for line in proxy.lines()
    ]
    assert booked == [(f"{server}:{SMALL_MODEL}", 0, True, False)] * 8


@pytest.mark.parametrize("server", CONTEXTS)
def test_a_prompt_beyond_the_context_gets_the_protocols_own_error(server, proxy):
    for protocol in PROTOCOLS:
        for stream in (False, True):
            reply = proxy.ask(protocol, "word " * 9000, cap=8, stream=stream)
            found = re.search(OVERFLOW.get(protocol, OVERFLOW["chat"]), reply.text)
            assert (reply.status_code, int(found["limit"])) == (400, CONTEXTS[server])
            assert 9000 <= int(found["tokens"]) < 14_000


@pytest.mark.parametrize("server", CONTEXTS)
def test_a_template_without_tools_is_skipped_rather_than_left_to_drop_them(server, proxy):
    reply = proxy.ask("messages", cap=8, tools=[{"name": "weather"}])
    assert (reply.status_code, "doesn't support tools" in reply.text) == (402, True)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("server", ["ollama"])
def test_a_prompt_of_6000_tokens_reaches_the_model_whole(server, proxy):
    proxy.http.timeout = 540
    usage = proxy.ask("messages", "word " * 6000, cap=1).json()["usage"]
    assert 6000 <= usage["input_tokens"] < 6100  # Ollama's own default would leave 4,096
