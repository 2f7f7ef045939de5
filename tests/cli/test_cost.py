import csv
import json
import os
import time

import pytest

from tests.support.ledgers import append_lines
from tests.support.proxy import run_cli

DAY = 86_400


@pytest.fixture
def now(monkeypatch):
    monkeypatch.setenv("TZ", f"NOON{time.gmtime().tm_hour - 12:+d}")  # the commands never meet a midnight
    return time.time()


@pytest.fixture
def spend(ledger, now):
    append_lines(
        ledger,
        (now - 9 * DAY, "paid:big", 4, {"model": "big", "run": "old"}),
        (now - DAY, "paid:big", 2, {"model": "big", "run": "night", "estimated": True}),
        (now, "paid:small", 0.5, {"model": "small", "run": "night", "input_tokens": 1200, "output_tokens": 34}),
        (now, "local", 0),
    )
    return ledger


def report(*arguments):
    return json.loads(run_cli("cost", "--json", *arguments).stdout)


def test_json_has_the_stated_keys(spend):
    assert report("--ledger", spend) == {
        "ledger": str(spend),
        "calls": 4,
        "today_usd": 0.5,
        "total_usd": 6.5,
        "by_tier": {
            "paid:big": {"calls": 2, "usd": 6},
            "paid:small": {"calls": 1, "usd": 0.5},
            "local": {"calls": 1, "usd": 0},
        },
    }


@pytest.mark.parametrize(
    ("since", "runs"),
    [
        ("today", {"night": 0.5}),
        ("yesterday", {"night": 2.5}),
        ("9d", {"night": 2.5}),
        ("10d", {"old": 4, "night": 2.5}),
        ("2001-02-03", {"old": 4, "night": 2.5}),
    ],
)
def test_since_and_by(spend, since, runs):
    found = report("--ledger", spend, "--by", "run", "--since", since)
    assert {name: row["usd"] for name, row in found["by_run"].items()} == runs | {"(none)": 0}
    assert found["total_usd"] == sum(runs.values())


def test_the_table(spend):
    lines = [" ".join(line.split()) for line in run_cli("cost", "--ledger", spend, "--by", "model").stdout.splitlines()]
    assert lines[2:5] == ["big 2 0 0 $6.00", "small 1 1,200 34 $0.50", "local 1 0 0 $0.00"]
    assert "Total 4 1,200 34 $6.50" in lines
    assert lines[-3:] == [
        "Today $0.50, in all $6.50.",
        "The cost of 1 of these calls is an estimate, as no usage was reported.",
        f"Ledger: {spend}",
    ]


def test_a_long_table_sums_its_tail(ledger, now):
    append_lines(ledger, *((now, f"tier{n}", 2 if n < 100 else 1) for n in range(130)))
    assert "30 more (see --csv) 30 $30.00" in " ".join(run_cli("cost", "--ledger", ledger).stdout.split())


def test_names_stay_text(ledger, now):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", 'a,"b"\n=1']
    append_lines(ledger, *((now, name, 1e-9) for name in [*formulas, "[red]x[/blue]:smile:", "\x1b[2Jx\x9b"]))
    table = run_cli("cost", "--ledger", ledger).stdout
    assert "[red]x[/blue]:smile:" in table
    assert "?[2Jx?" in table
    done = run_cli("cost", "--ledger", ledger, "--csv")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    safe = {"'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "?=1", "a;'=1", 'a,"b"?=1', "[red]x[/blue]:smile:", "?[2Jx?"}
    assert {row["tier"] for row in rows} == safe
    assert {row["usd"] for row in rows} == {"0.000000001"}
    assert done.stderr == f"Ledger: {ledger}\n"


def test_the_folders_ledger_is_preferred_and_the_other_named(tmp_path, now):
    empty = run_cli("cost").stdout
    assert "No calls yet" in empty
    usual = report()["ledger"]
    assert f"{usual} (no such file yet)" in empty
    append_lines(tmp_path / "llm_spend.jsonl", (now, "here", 1))
    assert f"--ledger {usual}" in run_cli("cost").stdout
    done = run_cli("cost", "--json")
    assert json.loads(done.stdout)["total_usd"] == 1
    assert usual in done.stderr


def test_a_damaged_line_is_named_and_the_rest_counts(spend):
    spend.write_text("{oops\n" + spend.read_text())
    done = run_cli("cost", "--ledger", spend)
    assert "line 1" in done.stderr
    assert "in all $6.50" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--since", "soon"], "--since"),
        (["--since", "99999999999d"], "--since"),
        (["--by", "colour"], "--by"),
        (["--json", "--csv"], "--csv"),
        (["--ledger", "."], "is a folder"),
    ],
)
def test_bad_arguments_get_one_message(arguments, named):
    done = run_cli("cost", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr
    assert "Traceback" not in done.stderr


def test_only_a_long_first_read_shows_progress(ledger, now):
    append_lines(ledger, *[(now, "t", 1, {"note": "x" * 2000})] * 9000)
    env = {**os.environ, "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    first, second = (run_cli("cost", "--json", "--ledger", ledger, env=env) for _ in range(2))
    assert "Reading the ledger" in first.stderr
    assert second.stderr == ""
    assert json.loads(first.stdout)["total_usd"] == json.loads(second.stdout)["total_usd"] == 9000


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ([], "LLM $0.50 today"),
        (["--daily-limit", 2], "LLM $0.50/$2.00 [##--------] 25%"),
        (["--daily-limit", 0.6, "--width", 6], "LLM $0.50/$0.60 [#####-] 83.3% WARN"),
        (["--total-limit", 5], "LLM $6.50/$5.00 [##########] 100% OVER"),
        (["--daily-limit", 0], "LLM $0.50/$0.00 [##########] 100% OVER"),
    ],
)
def test_statusline(spend, arguments, line):
    assert run_cli("statusline", "--ledger", spend, *arguments).stdout == line + "\n"


def test_statusline_as_json_and_with_a_bad_limit(spend):
    found = json.loads(run_cli("statusline", "--ledger", spend, "--daily-limit", 2, "--json").stdout)
    assert found.items() >= {"spent_usd": 0.5, "limit_usd": 2, "scope": "daily", "percent": 25, "state": "OK"}.items()
    assert "--daily-limit" in run_cli("statusline", "--ledger", spend, "--daily-limit", "nan").stderr
