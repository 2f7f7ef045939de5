"""The real agents, told to repeat one failing command."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.clients.harness import MOCK_PRICES, Client, shell_call
from tests.support.background import eventually
from tests.support.replies import Answer

pytestmark = pytest.mark.clients

HONEST_STEPS = 12


@pytest.mark.parametrize(("name", "model"), [("claude", ""), ("claude", None), ("codex", ""), ("codex", None)])
def test_a_loop_is_stopped_alone_and_can_go_on_after_a_reset(name, model, tmp_path, provider, start_proxy):
    proxy = start_proxy(defaults=True, pricing_matrix=MOCK_PRICES)
    looping, honest = Client(name, tmp_path / "looping"), Client(name, tmp_path / "honest")
    repeats, steps = itertools.count(), itertools.count()
    steps_since_trip = []

    def doing(command):
        call = shell_call(name, command)
        if name == "codex" and model is None:  # its default model reaches the shell through JavaScript
            call = ("exec", f"text(await tools.exec_command({{cmd: {command!r}}}))")
        return Answer("", output_tokens=50, tool_calls=[call])

    def answer(seen):
        if b"Honest task" in seen.body:
            if proxy.engine.book.state.trips:
                steps_since_trip.append(seen)
            more = len(steps_since_trip) <= HONEST_STEPS
            return doing(f"sleep 0.1; echo step {next(steps)}") if more else Answer("Finished.")
        if b"Try once more" in seen.body and b"mended-7" in seen.body:
            return Answer("Mended.")
        if b"Try once more" in seen.body:
            return doing("echo mended-$((3 + 4))")
        return doing("ls no-such-folder") if next(repeats) < 30 else Answer("Never stopped.")

    provider.answer = answer
    with ThreadPoolExecutor() as pool:
        neighbour = pool.submit(honest.ask, proxy.url, "Honest task.", model=model, timeout=60)
        eventually(lambda: provider.calls, 60)
        stopped = looping.ask(proxy.url, "Looping task.", model=model)

    print(name, model, "repeats:", answered := next(repeats))
    assert stopped.returncode == 1 and "llm-cb tripped" in stopped.output, stopped.output
    assert answered <= 8
    assert b"No such file or directory" in next(c for c in provider.calls[::-1] if b"Looping task" in c.body).body
    assert neighbour.result().returncode == 0 and "Finished." in neighbour.result().stdout
    assert len(steps_since_trip) == HONEST_STEPS + 1

    def resume():
        if name == "claude":
            return looping.ask(proxy.url, "Try once more.", "--continue", model=model)
        return looping.ask(proxy.url, "Try once more.", "resume", "--last", model=model)

    assert "llm-cb tripped" in resume().output
    proxy.reset()
    resumed = resume()
    assert resumed.returncode == 0 and "Mended." in resumed.stdout, resumed.output
    assert b"no-such-folder" in provider.calls[-1].body
