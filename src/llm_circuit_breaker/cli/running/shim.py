"""Stands in for an agent on the PATH of a guarded script: asks the run how to start it, and becomes it.

It is run as a file without site-packages, so it imports only from the standard library.
"""

import json
import os
import signal
import socket
import sys
from typing import Any

RUN_VARIABLE = "LLM_CB_RUN"  # PORT:SECRET of the enclosing run


def ask(run: str, question: dict[str, Any]) -> dict[str, Any]:
    """The answer has `error`, or what was asked for."""
    port, _, secret = run.partition(":")
    try:
        with socket.create_connection(("127.0.0.1", int(port)), timeout=60) as connection:
            connection.sendall(json.dumps({"secret": secret, **question}).encode() + b"\n")
            return dict(json.loads(connection.makefile("rb").readline()))
    except (OSError, ValueError, OverflowError):
        return {"error": f"The `llm-cb run` that this is inside can't be reached. If it ended, unset {RUN_VARIABLE}."}


if __name__ == "__main__" and sys.platform != "win32":
    question = {"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "shim": True}
    answer = ask(os.environ[RUN_VARIABLE], question)
    if "error" in answer:
        print(f"llm-cb: {answer['error']}", file=sys.stderr)
        sys.exit(2)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent would inherit that
    os.execve(answer["argv"][0], answer["argv"], answer["env"])
