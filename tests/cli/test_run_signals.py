"""`llm-cb run` leaves signals, job control and the terminal to the command."""

import os
import select
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.background import eventually
from tests.support.proxy import ledger_lines
from tests.support.runs import Runs, python
from tests.support.servers import program

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

OBEYS_LINES = """
import select, signal

def next_line():
    # Python would put off a signal that came just before a blocking read.
    while not select.select([0], [], [], 0.05)[0]:
        pass
    return input()

signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
print("ready", flush=True)
while (line := next_line()) != "quit":
    if line == "suspend":
        os.kill(os.getpid(), signal.SIGSTOP)
    else:
        print("status", ask(OPENAI, model=line), flush=True)
print("last words")
"""


@pytest.fixture
def runs(tmp_path, provider, ledger):
    return Runs(tmp_path, provider, ledger)


class Terminal:
    """An interactive shell, which does the job control."""

    def __init__(self, env):
        self._keyboard, device = os.openpty()
        take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-c", take_terminal, program("bash"), "--norc", "--noediting", "-i"]
        self.shell = psutil.Popen(command, stdin=device, env=env | {"PS1": "prompt>"})
        os.close(device)
        self.screen, self._read_to = "", 0
        self.expect("prompt>")

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, text):
        while (place := self.screen.find(text, self._read_to)) < 0:
            assert select.select([self._keyboard], [], [], 60)[0], self.screen
            self.screen += os.read(self._keyboard, 65536).decode()
        self._read_to = place + len(text)

    def close(self):
        for process in (*self.shell.children(recursive=True), self.shell):
            process.kill()
        self.shell.wait()
        os.close(self._keyboard)


@pytest.fixture
def terminal(runs, cleanup, tmp_path):
    terminal = Terminal(runs.env)
    cleanup.callback(terminal.close)
    terminal.type(shlex.join(runs.argv([runs.install("agent", OBEYS_LINES)])) + "\n")
    terminal.expect("ready")
    return terminal


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_reaches_the_command_and_the_proxy_outlives_it(runs, ledger, name):
    handler = f"signal.signal(signal.{name}, lambda *_: os._exit(ask(OPENAI) - 190))"
    process = runs.start(
        python(f"import signal, time; {handler}; print(flush=True); [time.sleep(0.1) for _ in range(600)]")
    )
    process.stdout.readline()

    process.send_signal(signal.Signals[name])

    _, receipt = process.communicate(timeout=60)
    assert (process.returncode, len(ledger_lines(ledger))) == (10, 1)
    assert "Cost     $0.03" in receipt


def test_a_killed_command_is_reported_as_a_shell_would(runs):
    result = runs.run(python("os.kill(os.getpid(), 9)"))

    assert result.returncode == 137
    assert "was killed by SIGKILL" in result.stderr


def test_nohup_and_extra_descriptors_are_inherited(runs):
    code = "import signal; print(signal.getsignal(signal.SIGHUP).name, os.read(5, 99))"
    command = ["/bin/sh", "-c", 'trap "" HUP; exec "$@" 5<&0', "sh", *runs.argv(python(code))]

    assert subprocess.run(command, env=runs.env, input=b"five", capture_output=True).stdout == b"SIG_IGN b'five'\n"


def test_ctrl_c_arrives_once_and_warnings_wait_for_the_receipt(terminal):
    terminal.type("\x03")
    terminal.expect("interrupted")
    terminal.type("unheard-of-model\n")
    terminal.expect("status 200")
    terminal.type("quit\n")
    terminal.expect("prompt>")

    during, _, after = terminal.screen.partition("ready")[2].partition("last words")
    assert during.replace("^C", "").split() == ["interrupted", "unheard-of-model", "status", "200", "quit"]
    assert "No price is known for the model 'unheard-of-model'" in after


@pytest.mark.parametrize("keys", ["\x1a", "suspend\n"], ids=["ctrl-z", "the command stops itself"])
def test_a_stopped_command_gives_the_shell_back_and_fg_resumes(terminal, keys):
    for _ in range(2):
        terminal.type(keys)
        terminal.expect("Stopped")
        terminal.expect("prompt>")
        terminal.type("fg\n")
        eventually(lambda: all(each.status() != "stopped" for each in terminal.shell.children(recursive=True)))
        terminal.type("test-model\n")
        terminal.expect("status 200")
    terminal.type("quit\n")
    terminal.expect("Cost     $0.06")
