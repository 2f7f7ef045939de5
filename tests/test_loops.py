"""Runaways that must stop and work that must go on: through the proxy, with its defaults, on a fake clock."""

import asyncio
import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from llm_circuit_breaker import BreakerTripped, Tier
from tests.support.background import eventually
from tests.support.conversations import TextStep, ToolStep, history_request, step
from tests.support.provider import Raw, error
from tests.support.proxy import MODEL, PROTOCOLS, request_for
from tests.support.replies import Answer

CHEAP = Answer(input_tokens=1000, output_tokens=100)  # $0.0045
DIME = Answer(input_tokens=30_000, output_tokens=667)
FAILING = ("bash", {"command": "make test"}, "error: secret-linker-message")


class Agent:
    def __init__(self, proxy, clock, protocol, name, task="Fix the build."):
        self.proxy, self.clock, self.protocol, self.task = proxy, clock, protocol, task
        self.headers = {"x-llm-cb-conversation": name} if name else {}
        self.history = []
        self.prefix = ""

    def send(self, pause=2):
        self.clock.advance(pause)
        path, body = history_request(self.protocol, self.task, self.history)
        self.reply = self.proxy.http.post(self.prefix + path, json=body, headers=self.headers)
        return self.reply.status_code

    def work(self, steps, pause=2, keep=None):
        """How many steps it took before it was stopped; None if it never was."""
        if not self.history:
            assert self.send() == 200
        for number, each in enumerate(steps, 1):
            self.history = [*self.history, each][-(keep or 10**6) :]
            if self.send(pause) != 200:
                assert self.reply.status_code == 402
                assert "circuit_breaker_active" in self.reply.text
                return number
        return None


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def proxy(start_proxy, provider, clock):
    provider.answer = CHEAP
    return start_proxy(defaults=True, clock=clock)


@pytest.fixture(params=["named", None])
def agent(request, proxy, clock, protocol):
    return Agent(proxy, clock, protocol, request.param)


def repeated(count=20):
    return (step(*FAILING) for _ in range(count))


class TestRunaways:
    def test_the_same_call_with_the_same_result(self, agent):
        assert agent.work(repeated()) == 7

    def test_clocks_durations_and_ids_in_the_result(self, agent):
        def result(n):
            return (
                f"Chunk ID: {n * 7919:06x}\nWall time: 0.{n:04} seconds\n2027-01-15T08:00:{n:02}Z failed\n"
                f"Process Group PGID: {14000 + n}\n" + json.dumps({"wall_time_seconds": n / 1e6, "pid": n})
            )

        assert agent.work(step("bash", {"command": "make"}, result(n)) for n in range(20)) == 7

    def test_injected_reminders(self, agent):
        steps = (
            step("bash", {}, f"no\n<system-reminder>turn {n}</system-reminder>", reminder=f"Say something ({n}).")
            for n in range(20)
        )
        assert agent.work(steps) == 7

    @pytest.mark.parametrize("length", [2, 3, 6])
    def test_a_cycle_with_changing_prose(self, agent, length):
        steps = (step("read", {"path": n % length}, f"file {n % length}", prose=f"Attempt {n}.") for n in range(60))
        assert agent.work(steps) <= 5 * length

    def test_a_parallel_batch_in_any_order(self, agent):
        batch, shuffler = [("read", {"path": name}, f"text of {name}") for name in "abc"], random.Random(1)
        assert agent.work(ToolStep(shuffler.sample(batch, 3)) for _ in range(20)) == 7

    def test_compacting_and_reading_the_same_files(self, proxy, clock, protocol):
        agent = Agent(proxy, clock, protocol, "named")
        for round_number in range(1, 10):
            agent.task, agent.history = f"Summary {round_number} of the work so far.", []
            if agent.work(step("read", {"path": n}, f"file {n}") for n in range(5)):
                break
            agent.history.append(TextStep("I have read them.", "Summarise the conversation."))
            assert agent.send() == 200
        assert round_number <= 5

    def test_two_agents_thanking_each_other(self, agent):
        assert agent.work(TextStep("Thank you!", "No, thank you!") for _ in range(20)) == 7

    @pytest.mark.parametrize("round_", [["continue"], ["Thank you!", "No, thank you!"]])
    def test_a_history_in_which_every_turn_is_a_users(self, proxy, round_):
        replies = [
            proxy.ask(messages=[{"role": "user", "content": text} for text in ["Go", *round_ * n]]) for n in range(12)
        ]
        assert "made no progress" in replies[-1].text

    def test_a_nudge_between_the_repeats(self, agent):
        rounds = ([step(*FAILING), TextStep(f"That failed ({n}).", "continue")] for n in range(20))
        assert agent.work(itertools.chain.from_iterable(rounds)) <= 2 * 8

    def test_two_steps_in_each_request(self, agent):
        assert agent.send() == 200
        for _ in range(8):
            agent.history += [step(*FAILING), step("read", {"path": "log"}, "the same log")]
            if agent.send() == 402:
                break
        assert agent.reply.status_code == 402

    @pytest.mark.parametrize("protocol", ["messages", "chat", "responses"])
    def test_a_history_trimmed_to_its_last_steps(self, agent):
        assert agent.work(repeated(), keep=3) == 7

    def test_an_empty_answer_resent_amid_other_traffic(self, agent, provider):
        other = Agent(agent.proxy, agent.clock, agent.protocol, None, "Another task.")
        statuses = []
        for number in range(5):
            provider.answer = CHEAP
            assert other.work([step("read", {"path": number}, "text")]) is None
            provider.answer = Answer("", output_tokens=0, usage=number % 2)
            statuses.append(agent.send(0.1))
        assert statuses == [200, 200, 200, 200, 402]
        assert "max_consecutive_identical_prompts" in agent.reply.text

    def test_a_fast_costly_poll(self, agent, provider):
        provider.answer = DIME
        assert agent.work((step("wait_for_job", {"id": 1}, "still running") for _ in range(99)), pause=5)
        assert 2 <= provider.bill < 3
        assert "max_stale_spend_usd" in agent.reply.text

    def test_a_slow_drip_meets_the_budgets_across_restarts(self, start_proxy, provider, clock, protocol):
        provider.answer = Answer(input_tokens=140_000, output_tokens=667)  # $0.43
        limits = {"daily_limit_usd": 5, "monthly_limit_usd": 12, "timezone": "UTC"}
        clock.advance(16 * 3600)
        days = []
        for _ in range(4):
            proxy, before = start_proxy(defaults=True, limits=limits, clock=clock), provider.bill
            for _ in range(48):
                proxy.ask(protocol, "word " * 72_000, cap=1000)
                clock.advance(1800)
            proxy.close()
            days.append(round(provider.bill - before, 2))
        assert days == [4.73, 4.73, 2.15, 0]

    def test_a_new_filler_word_each_time_is_left_to_velocity(self, agent, provider):
        provider.answer = DIME
        assert agent.work((step("bash", {"command": f"make # {n}"}, "error") for n in range(99)), pause=1) == 50
        assert "max_spend_per_minute_usd" in agent.reply.text


class TestHonestWork:
    def test_slow_polls(self, agent, provider):
        provider.answer = Answer(input_tokens=100_000, output_tokens=100)
        polls = [step("job_status", {"id": 1}, "still running") for _ in range(12)]
        assert agent.work([*polls, step("job_status", {"id": 1}, "done")], pause=300) is None

    def test_paging(self, agent):
        assert agent.work(step("next_page", {}, f"page {n}") for n in range(60)) is None

    def test_a_falling_count(self, agent):
        assert agent.work(step("bash", {"command": "fix"}, f"{n} failed in 2.{n}s") for n in range(30, 0, -1)) is None

    def test_different_edits_with_the_same_build_error(self, agent):
        rounds = ([step("edit", {"line": n}, "ok"), step(*FAILING)] for n in range(10))
        assert agent.work(itertools.chain.from_iterable(rounds)) is None

    def test_an_agent_that_writes_its_commands_as_prose(self, agent):
        rounds = ([TextStep(f"sed -i {n}d a.py", "exit 0"), TextStep("pytest", "1 failed")] for n in range(15))
        assert agent.work(itertools.chain.from_iterable(rounds)) is None

    def test_an_edit_and_the_same_build_in_each_request(self, agent):
        for number in range(12):
            assert agent.send() == 200
            agent.history += [step("edit", {"line": number}, "ok"), step(*FAILING)]

    def test_the_same_tools_over_many_paths(self, agent):
        steps = (step(tool, {"path": f"{n}.py"}, "ok") for n in range(20) for tool in ("read", "edit", "lint"))
        assert agent.work(steps) is None

    def test_polling_a_job_with_empty_input(self, agent):
        start = step("exec_command", {"cmd": "build"}, "Process running with session ID 7")
        polls = [step("write_stdin", {"session_id": 7, "chars": ""}, "running") for _ in range(20)]
        assert agent.work([start, *polls], pause=5) is None

    def test_rereading_once_after_compaction(self, agent):
        for task in ("Fix it.", "A summary."):
            agent.task, agent.history = task, []
            assert agent.work(step("read", {"path": n}, f"file {n}") for n in range(10)) is None

    def test_retries_after_overload(self, agent, provider):
        assert agent.work(repeated(5)) is None
        agent.history.append(step(*FAILING))
        provider.answer = lambda _: error(529)
        assert [agent.send(1) for _ in range(10)] == [529] * 10
        provider.answer = CHEAP
        assert agent.send() == 200

    def test_retries_after_an_error_in_the_stream(self, proxy, provider):
        provider.answer = Raw(
            [b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n', b'data: {"error":{"code":503}}\n\n']
        )
        assert [proxy.ask(stream=True).status_code for _ in range(10)] == [200] * 10

    def test_parallel_samples(self, agent, provider):
        assert agent.work(repeated(1)) is None
        agent.history.append(step(*FAILING))

        async def once_all_have_come(seen):
            await asyncio.to_thread(eventually, lambda: len(provider.calls) + agent.proxy.engine.waiting >= 18)
            return CHEAP

        provider.answer = once_all_have_come
        path, body = history_request(agent.protocol, agent.task, agent.history)
        with ThreadPoolExecutor(16) as threads:
            sends = [threads.submit(agent.proxy.http.post, path, json=body, headers=agent.headers) for _ in range(16)]
        assert [send.result().status_code for send in sends] == [200] * 16
        assert agent.send() == 200

    def test_one_task_rerun(self, agent):
        for rerun in range(8):
            agent.history = []
            agent.headers = dict.fromkeys(agent.headers, f"run {rerun}")
            assert agent.work(step("read", {"path": n}, f"file {n}") for n in range(3)) is None

    def test_one_task_rerun_to_the_letter(self, proxy, clock, protocol):
        for _ in range(8):
            steps = [step("read", {"path": n}, f"file {n}", ids=[f"call_{n}"]) for n in range(3)]
            assert Agent(proxy, clock, protocol, None).work(steps) is None

    def test_the_same_nudge_to_a_conversation_that_the_provider_keeps(self, proxy, provider):
        for part in range(8):
            provider.answer = Answer(f"Part {part}.", 1000, 100)
            assert proxy.ask("responses", "continue", cap=200, conversation="conv_1").status_code == 200

    @pytest.mark.parametrize("headers", [{}, {"session-id": "s"}])
    def test_prompts_made_of_many_user_messages_with_the_same_ending(self, proxy, headers):
        for number in range(12):
            messages = [{"role": "user", "content": text} for text in (f"Page {number}", *"abcde", "Sum it up.")]
            assert proxy.ask(messages=messages, headers=headers).status_code == 200

    def test_a_group_chat_that_gets_somewhere(self, proxy):
        messages = []
        for number in range(20):
            messages += [{"role": "user", "content": f"Idea {number}"}, {"role": "user", "content": "Go on."}]
            assert proxy.ask(messages=messages).status_code == 200

    def test_a_fixed_prompt_on_a_schedule(self, agent):
        assert [agent.send(pause) for pause in [3600] * 12 + [60] * 12] == [200] * 24

    def test_a_working_day(self, proxy, provider, clock):
        """Eight hours of one agent with subagents, and a cold 300,000-token prompt after each break."""
        chance, start, turns = random.Random(7), clock.now, itertools.count()

        def turn(conversation, tokens, cached):
            provider.answer = Answer(
                input_tokens=tokens, cache_read=cached, cache_write=tokens - cached, output_tokens=400
            )
            text = f"{next(turns)} " + "word" * tokens
            headers = {"x-claude-code-session-id": "main", "x-claude-code-agent-id": conversation}
            return proxy.ask("messages", text, cap=128_000, stream=True, headers=headers).status_code

        statuses = []
        with ThreadPoolExecutor(4) as threads:
            for hour in range(8):
                clock.now = start + hour * 3600
                statuses.append(turn("", 300_000, 0))
                while provider.bill < 35 / 8 * (hour + 1):
                    clock.advance(chance.uniform(3, 40))
                    statuses.append(turn("", 300_000, 298_000))
                    if chance.random() < 0.2:
                        statuses += threads.map(turn, "abcd", [20_000] * 4, [10_000] * 4)
        assert set(statuses) == {200}
        assert 35 <= provider.bill < 36


class TestWhatATripStops:
    def test_a_named_conversation_alone_until_its_reset(self, proxy, clock, protocol):
        first, second, honest = (Agent(proxy, clock, protocol, name) for name in ("first", "second", "honest"))
        assert first.work(repeated()) == second.work(repeated()) == 7
        assert honest.send() == proxy.ask().status_code == 200
        trip = proxy.status()["trips"][0]
        assert f"llm-cb reset {trip['id']}" in first.reply.text
        proxy.engine.reset(trip["id"])
        assert (first.send(), second.send()) == (200, 402)
        assert first.work(repeated()) == 6

    def test_the_run_of_an_unnamed_conversation(self, proxy, clock):
        agent = Agent(proxy, clock, "chat", None)
        agent.prefix = "/run/nightly"
        assert agent.work(repeated()) == 7
        assert proxy.ask(headers={"x-llm-cb-run": "nightly", "session-id": "s"}).status_code == 402
        assert proxy.ask(prefix="/run/other").status_code == proxy.ask().status_code == 200

    def test_every_unnamed_caller(self, proxy, clock):
        assert Agent(proxy, clock, "chat", None).work(repeated()) == 7
        assert (proxy.ask().status_code, proxy.ask(headers={"thread-id": "t"}).status_code) == (402, 200)

    def test_it_tells_who_looped_and_keeps_no_text(self, proxy, clock, protocol, tmp_path, caplog):
        agent = Agent(proxy, clock, protocol, "night-job", "A secret task.")
        agent.work(repeated())
        (notice,) = proxy.notices
        for told in (agent.reply.text, proxy.status()["lock_reason"], notice.message):
            assert all(fact in told for fact in ("conversation night-job", "bash", "7 times", "$0.018"))
        told = agent.reply.text + json.dumps(proxy.status()) + repr(notice) + caplog.text
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("spend.jsonl*"))
        assert b"night-job" in stored
        for private in ("secret", "make test"):
            assert private not in told.replace(str(tmp_path), "") and private.encode() not in stored

    def test_with_on_trip_local_the_loop_goes_on_for_free(self, start_proxy, provider, local, clock):
        proxy = start_proxy(defaults=True, limits={"on_trip": "local"}, local=local, clock=clock)
        agent = Agent(proxy, clock, "chat", "named")
        assert agent.work(repeated(10)) is None
        assert (len(provider.calls), len(local.calls)) == (7, 4)
        assert "tripped" in agent.reply.headers["x-llm-cb-reason"]

    def test_an_exempt_tool_never_trips(self, start_proxy, provider, clock):
        provider.answer = DIME
        proxy = start_proxy(defaults=True, limits={"exempt_tools": ["bash"]}, clock=clock)
        assert Agent(proxy, clock, "chat", None).work(repeated(30)) is None

    def test_a_process_without_the_rule_is_bound_only_by_stop(self, proxy, clock, new_breaker):
        assert Agent(proxy, clock, "chat", None).work(repeated()) == 7
        breaker = new_breaker([Tier("own", lambda *_: ("fine", 0.01))])
        assert breaker.complete("", "Hi").text == "fine"
        proxy.engine.stop()
        with pytest.raises(BreakerTripped, match="stopped by hand"):
            breaker.complete("", "Hi")


@pytest.mark.parametrize(("commands", "stopped_at"), [(["make"] * 12, 7), ([f"edit {n}" for n in range(12)], None)])
def test_history_that_the_provider_keeps(proxy, provider, commands, stopped_at):
    path, body = request_for("responses")
    for turn, command in enumerate(commands):
        provider.answer = Answer("", 100, 10, tool_calls=[("bash", {"command": command})])
        reply = proxy.http.post(path, json=body)
        if reply.status_code == 402:
            assert turn == stopped_at
            return
        result = {"type": "function_call_output", "call_id": reply.json()["output"][0]["call_id"], "output": "same"}
        body |= {"previous_response_id": reply.json()["id"], "input": [result]}
    assert stopped_at is None


def test_the_library_stops_a_text_loop_and_a_retry_storm(new_breaker):
    tier = Tier("own", lambda *_: ("Thanks!", 0.001))
    breaker = new_breaker([tier], max_stale_steps=5, max_consecutive_identical_prompts=4)
    history = [{"role": "user", "content": "Hello"}]
    with pytest.raises(BreakerTripped, match=r"conversation chat .* 7 times"):
        for _ in range(9):
            said = breaker.complete(messages=history, conversation="chat").text
            history += [{"role": "assistant", "content": said}, {"role": "user", "content": "Thank you!"}]
    assert [breaker.complete("", "Same").text for _ in range(4)] == ["Thanks!"] * 4
    with pytest.raises(BreakerTripped, match="same prompt"):
        breaker.complete("", "Same")
    breaker.reset()
    assert breaker.complete("", "Same").text == "Thanks!"


def test_a_guarded_sdk_client_stops_a_tool_loop(new_breaker, provider):
    breaker = new_breaker([], max_stale_steps=5)
    client = openai.OpenAI(base_url=provider.url, api_key="key", http_client=breaker.http_client())
    with pytest.raises(openai.APIStatusError, match="bash 7 times"):
        for count in range(9):
            steps = [step(*FAILING, ids=[f"call_{n}"]) for n in range(count)]
            client.chat.completions.create(model=MODEL, messages=history_request("chat", "Go", steps)[1]["messages"])
