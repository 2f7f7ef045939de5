"""Runs the command as if we weren't there: same terminal, same process group, same signals."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from contextlib import AbstractContextManager, suppress

from ..agents.command import Command

NOT_EXECUTABLE = 126
NOT_FOUND = 127


class NotStarted(Exception):
    def __init__(self, program: str, error: OSError) -> None:
        missing = isinstance(error, FileNotFoundError)
        super().__init__(f"{program}: {'command not found' if missing else error.strerror}")
        self.code = NOT_FOUND if missing else NOT_EXECUTABLE


async def run_to_end(command: Command, not_while_stopped: AbstractContextManager[object]) -> int:
    """The exit code, or minus the signal that killed it. Job control stops us only inside the context manager."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # the console tells the command too
        return await asyncio.to_thread(_start(command).wait)

    def forward(signum: int) -> None:
        # The terminal sends its keys to the whole group, and a second Ctrl-C means "quit" to most agents.
        from_keyboard = signum in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP) and _terminal_group() == os.getpgrp()
        if child.returncode is None and not from_keyboard and signum != signal.SIGTTIN:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signum)

    def wait() -> int:
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # The shell watches us, not the command. `fg` wakes both.
            if os.WSTOPSIG(status) != signal.SIGTTOU and _terminal_group() is not None:
                with not_while_stopped:
                    os.kill(os.getpid(), signal.SIGSTOP)
        child.returncode = os.waitstatus_to_exitcode(status)
        return child.returncode

    for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "TSTP", "TTIN"):
        signum = signal.Signals[f"SIG{name}"]
        if signal.getsignal(signum) is not signal.SIG_IGN:  # as under nohup, which the command must inherit
            asyncio.get_running_loop().add_signal_handler(signum, forward, signum)
    child = _start(command)
    return await asyncio.to_thread(wait)


def _start(command: Command) -> "subprocess.Popen[bytes]":
    program = command.argv[0]
    found = shutil.which(program, path=command.env.get("PATH"))  # also finds Windows' .cmd files
    try:
        # Ours are closed on exec, and those that we were given, as by `<(…)`, are meant for the command.
        return subprocess.Popen(command.argv, executable=found, env=command.env, close_fds=False)
    except OSError as error:
        raise NotStarted(program, error) from None


def _terminal_group() -> int | None:
    """The foreground process group, if we have a terminal."""
    if sys.platform != "win32":
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    return None
