import json
import random

import pytest
from msgspec import Raw

from llm_circuit_breaker.core.limits import Limits
from llm_circuit_breaker.core.loops import Observation
from llm_circuit_breaker.core.masks import masked
from llm_circuit_breaker.core.memory import MAX_AGE, MAX_NOTES, Memory
from llm_circuit_breaker.core.steps import ToolCall, action_of
from llm_circuit_breaker.core.trips import Caller
from llm_circuit_breaker.engine.replay import replay
from llm_circuit_breaker.wire import chat
from llm_circuit_breaker.wire.history import trail_of
from tests.support.conversations import history_request, step
from tests.support.proxy import PROTOCOLS


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("at 2027-01-02T13:10:17.123Z", "at 2027-01-03T01:00:00.9Z"),
        ("Sat Jan  2 13:10:17 UTC", "Sat Jan  2 13:11:02 UTC"),
        ("[9:05 PM] no", "[10:15 PM] no"),
        ("[13:10] no", "[13:11] no"),
        ("T13:10:17 failed", "T13:10:18 failed"),
        ("2027-01-02T13_10_17_135Z-debug.log", "2027-01-02T13_10_19_002Z-debug.log"),
        (r'{"stdout": "FAIL\tpkg\t0.075s"}', r'{"stdout": "FAIL\tpkg\t0.081s"}'),
        (r'"error\nPID: 43445\n2027-01-02T13:10:17Z"', r'"error\nPID: 7\n2027-01-02T13:10:19Z"'),
        ("\x1b[2m755ms\x1b[0m", "\x1b[2m12ms\x1b[0m"),
        (r"\u001b[2m755ms", r"\u001b[2m12ms"),
        ("app[12048]: no", "app[931]: no"),
        ("[1] 38866", "[1] 38901"),
        ("==36396==ERROR", "==36400==ERROR"),
        ('{"workerPid": 1}', '{"workerPid": 2}'),
        ("The PID is 57890", "The PID is 57891"),
        ("thread 'main' (53179) panicked", "thread 'main' (53201) panicked"),
        ("real 0.17\nuser 0.01\nsys 0.02", "real 0.19\nuser 0.02\nsys 0.01"),
        ('{"wall_ms": 5, "duration_in_ms": 6, "seconds": 0.5}', '{"wall_ms": 7, "duration_in_ms": 8, "seconds": 0.7}'),
        ("20270102T131017", "20270102T131118"),
        ('{"at": 1798895864.55}', '{"at": 1798895870}'),
        ("ts=1798895864123", "ts=1798895999000"),
        ("1 failed in 0.12s", "1 failed in 13s"),
        ("real\t0m1.234s", "real\t1m12.004s"),
        ("took 15 ms", "took 1.5 seconds"),
        ("(320µs)", "(1.2ms)"),
        ("Elapsed: 0:00:05", "Elapsed: 0:01:15"),
        ('"duration_ms": 12', '"duration_ms": 1200'),
        ('\\"wall_time_seconds\\":9.8e-06', '\\"wall_time_seconds\\":0.25'),
        ("Chunk ID: 80649c", "Chunk ID: 216660"),
        ("Chunk ID: 1234ms", "Chunk ID: 216660"),
        ('"chunk_id":"fa061e"', '"chunk_id":"000001"'),
        ("pid=12 died", "pid=4567 died"),
        ("PID 12", "PID 4567"),
        ('"worker_pid": 12', '"worker_pid": 13'),
        ("Background PIDs: 12", "Background PIDs: 345"),
        ("Process 123 exited", "Process 4567 exited"),
        ("Process running with session ID 12", "Process running with session ID 9345"),
        ("line 1: 123 Segmentation fault", "line 1: 4567 Segmentation fault"),
        ("(node:12) Warning", "(node:345) Warning"),
        ("request_id: req_011Cb", "request_id: req_9zzQ1"),
        ("request_id: 5f3a-12s-77", "request_id: 0b1c-99a-78"),
        ("<Thing at 0x7f00aa01>", "<Thing at 0x7f00bb02>"),
        ("/tmp/tmpab12cd_e/x.py", "/tmp/tmpzz98yy7q/x.py"),
        ("no\n<system-reminder>a <b></system-reminder>", "no"),
    ],
)
def test_noise_is_masked(one, other):
    assert masked(one) == masked(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("12 failed", "11 failed"),
        ("12 skipped", "11 skipped"),
        ("3 steps left", "2 steps left"),
        ("progress 40%", "progress 41%"),
        ("page 2/9", "page 3/9"),
        ("a.py:12:30: error", "a.py:14:10: error"),
        ("at f (a.js:12:30)", "at f (a.js:14:10)"),
        ('{"id": 17}', '{"id": 18}'),
        ("order_id: 100234", "order_id: 100235"),
        ("rapid 5", "rapid 6"),
        ("files left to process 90", "files left to process 89"),
        ("300 seconds remaining", "290 seconds remaining"),
        ('{"order_id": 1700000001}', '{"order_id": 1700000002}'),
        ('{"chunk_id": 1}', '{"chunk_id": 2}'),
        ('{"thread_id": "0abc12"}', '{"thread_id": "1abc12"}'),
        ("  10:20  error  no-unused-vars", "  12:21  error  no-unused-vars"),
        ("flight on 2027-01-02", "flight on 2027-01-03"),
        ("v1.2.3", "v1.2.4"),
        ("120 MB of 900 MB", "130 MB of 900 MB"),
        ("commit 9fceb02", "commit 1a410ef"),
        ("retried 3 times 4 left", "retried 3 times 3 left"),
        ("left to process 120 files", "left to process 119 files"),
    ],
)
def test_progress_is_not(one, other):
    assert masked(one) != masked(other)


@pytest.mark.parametrize(
    "unit", ["1", "1:", "1.", "id", "time ", "<system-reminder>", "<", "0x", "1m", "\\", "\x1b[", "real 1.1 ", "_ms"]
)
def test_repetitive_text_is_masked_without_hanging(unit):
    assert masked(unit * 300_000 + "!").endswith(b"!")


@pytest.mark.parametrize(
    ("name", "arguments", "waits"),
    [
        ("wait_agent", {}, True),
        ("mcp__ci__pollBuild", {}, True),
        ("TaskOutput", {"id": 1}, True),
        ("write_stdin", {"chars": ""}, True),
        ("write_stdin", {"chars": "y\n"}, False),
        ("Bash", {"command": "sleep 5 && cat log"}, True),
        ("Bash", {"command": "python -c 'time.sleep(5)'"}, False),
        ("exec", "await tools.write_stdin({session_id: 1})", True),
        ("add_to_waitlist", {}, False),
        ("git_status", {}, False),
    ],
)
def test_wait_type_tools(name, arguments, waits):
    assert action_of([ToolCall("id", name, arguments)], "").waits is waits


def raw_history(steps):
    return [Raw(json.dumps(message).encode()) for message in history_request("chat", "Go", steps)[1]["messages"]]


def observe(memory, caller, trail, now):
    memory.update(Observation(memory, Limits(), caller, trail, now).notes(memory, 0, now, whole=True))


@pytest.mark.parametrize("seed", range(20))
def test_a_step_whose_judging_is_put_off_could_not_have_tripped(seed):
    chance, memory, steps, now, trips = random.Random(seed), Memory(), [], 0, 0
    limits = Limits(max_stale_steps=chance.choice([None, 1, 2, 5]), max_stale_spend_usd=chance.choice([0, 1]))
    for _ in range(80):
        steps.append(step(chance.choice(["run", "wait"]), {}, "same" if chance.random() < 0.9 else f"{now}"))
        now += chance.choice([1, 1, 1, 30, 90])
        observation = Observation(memory, limits, Caller(), trail_of(raw_history(steps), chat.turn_of, now), now)
        on_arrival = observation.trip
        memory.update(observation.notes(memory, 300_000_000, now, whole=True))
        assert observation.trip == on_arrival
        trips += on_arrival is not None
    assert trips


def test_the_messages_parsed_do_not_grow_with_the_history():
    def parsed(length):
        history = raw_history([step("read", {"path": n}, "text") for n in range(length)])
        memory, seen = Memory(), []
        for end in (-2, None):
            seen.clear()
            trail = trail_of(history[:end], lambda message: seen.append(message) or chat.turn_of(message), 0)
            observe(memory, Caller(), trail, 0)
        return len(seen)

    assert parsed(3000) == parsed(5) < 10


def test_memory_is_bounded_in_number_and_age():
    memory, history = Memory(), raw_history([step("read", {}, "text")])
    for number in range(100_000):
        observe(memory, Caller(f"{number}"), trail_of(history, chat.turn_of, number), number / 100)
        if number % 4096 == 0:
            memory.prune(number / 100)
            assert max(len(memory.streaks), len(memory.counters)) <= MAX_NOTES
    memory.prune(1000 + MAX_AGE)
    assert memory == Memory()


@pytest.mark.parametrize("seed", range(40))
def test_the_detector_agrees_with_the_rule_as_written(seed):
    """Five steps in a row, each of which had already come twice among the last sixty."""
    chance = random.Random(seed)
    kinds = [chance.randrange(chance.choice([4, 12, 40, 400])) for _ in range(150)]
    stale = [kinds[max(n - 60, 0) : n].count(kind) >= 2 for n, kind in enumerate(kinds)]
    expected = next((n + 1 for n in range(4, len(kinds)) if all(stale[n - 4 : n + 1])), None)
    steps = [step("tool", {"n": kind // 2}, f"result {kind % 2}") for kind in kinds]

    def history(count):
        body = history_request(PROTOCOLS[seed % 4], "Go", steps[:count])[1]
        return next(value for value in body.values() if type(value) is list)

    assert replay(history(None), Limits()).stopped_after == (expected and len(history(expected)))
