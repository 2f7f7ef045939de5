import gzip
import json

import pytest

from tests.support.conversations import history_request, step
from tests.support.proxy import run_cli

LOOP = history_request("chat", "Répare", [step("bash", {"command": "make"}, "no") for _ in range(9)])[1]
HONEST = history_request("messages", "Go", [step("read", {"path": n}, "text") for n in range(9)])[1]
LINES = f"{json.dumps(HONEST)}\n{json.dumps(LOOP, ensure_ascii=False)}\n"


@pytest.mark.parametrize(
    ("name", "content", "place", "total"),
    [
        ("a.jsonl", LINES.encode(), "line 2", 2),
        ("a.jsonl", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"), "line 3", 2),
        ("a.jsonl", LINES.encode("utf-16"), "line 2", 2),
        ("a.jsonl.gz", gzip.compress(LINES.encode()), "line 2", 2),
        ("a.json", json.dumps([HONEST, LOOP], indent=2).encode(), "item 2", 2),
        ("a.json", json.dumps(LOOP, indent=2).encode(), "line 1", 1),
        ("a.json", json.dumps(LOOP["messages"]).encode(), "line 1", 1),
    ],
    ids=["lines", "windows", "utf-16", "gzip", "list", "one", "bare messages"],
)
def test_it_shows_where_each_would_stop(tmp_path, name, content, place, total):
    (tmp_path / name).write_bytes(content)
    stop, summary = run_cli("replay", name).stdout.splitlines()
    assert stop == f"{place}: stopped after message 15 of 19: bash gave the same result 7 times"
    assert summary.startswith(f"1 of {total} conversations")


def test_the_config_tunes_it(tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES, encoding="utf-8")
    (tmp_path / "c.yaml").write_text("limits: {max_stale_steps: 2}")
    (stop,) = json.loads(run_cli("replay", "a.jsonl", "--config", "c.yaml", "--json").stdout)["stopped"]
    assert stop == {"at": "line 2", "message": 9, "of": 19, "tool": "bash", "times": 4}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINES + "{oops\n", "line 3: not valid JSON"),
        ('{"log": []}', "expected `messages`"),
        ("", "is empty"),
        ("[" * 10**5, "nested"),
    ],
    ids=["syntax", "shape", "empty", "deep"],
)
def test_a_bad_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "a.json").write_text(content, encoding="utf-8")
    result = run_cli("replay", "a.json")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
