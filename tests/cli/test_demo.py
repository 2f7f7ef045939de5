import os
import re
import signal
import subprocess
import sys

import httpx2
import pytest

from tests.support.background import free_port
from tests.support.proxy import COMMAND, run_cli


def test_the_demo_tells_its_story_and_touches_nothing(tmp_path, provider):
    (tmp_path / "broken.yaml").write_text("limits: [")
    (scratch := tmp_path / "scratch").mkdir()
    before = set(tmp_path.rglob("*"))
    proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"), provider.url)
    done = run_cli("demo", env={**os.environ, **proxies, "LLM_CB_CONFIG": "broken.yaml", "TMPDIR": str(scratch)})
    assert (done.returncode, done.stderr) == (0, "")
    story = " ".join(done.stdout.split())
    assert re.search(
        r"simulated.*80% of a budget.*in place of.* local .*answering again.*HTTP 402 circuit_breaker_active.*progress",
        story,
    )
    assert 0.9 <= float(re.search(r"provider billed \$([\d.]+\d)", story)[1]) <= 1
    billed, booked = re.search(r"Simulated bill (\S+); llm-cb's ledger (\S+)\.", story).groups()
    assert billed == booked
    assert not provider.seen
    assert set(tmp_path.rglob("*")) == before


def test_the_demo_suits_a_terminal_without_unicode():
    done = run_cli("demo", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert "####" in done.stdout
    assert "?" not in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_the_dashboard_stays_open_on_the_demos_data():
    port = free_port()
    command = [*COMMAND, "demo", "--dashboard", "--admin-port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert f"http://127.0.0.1:{port}" in next(line for line in demo.stdout if line.startswith("Dashboard"))
            status = httpx2.get(f"http://127.0.0.1:{port}/api/status").json()
        finally:
            demo.send_signal(signal.SIGINT)
    assert (status["state"], status["trips"][0]["rule"]) == ("tripped", "no_progress")
    assert demo.returncode == 0
    assert not os.path.exists(status["ledger"])
