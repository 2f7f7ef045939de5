"""The entry point. A user's mistake ends in one message, not a traceback.

It uses argparse because Typer loads pydantic, which would add 10 MB to an idle proxy and slow every command.
"""

import logging
import os
import sys
from argparse import ArgumentParser

from ..core.errors import LLMCircuitBreakerError
from . import cost, demo, doctor, init, prices, replay, reset, run, serve, status, statusline, stop

# Each has `arguments(parser)`, and a function of its own name that may return an exit code.
COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (serve, run, demo, status, cost, reset, stop, init, doctor, prices, replay, statusline)
}


def build_parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    """The program's parser, and each command's."""
    parser = ArgumentParser("llm-cb", description="A spend circuit breaker for LLM agents.", allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="Show the version.")
    commands = parser.add_subparsers(title="commands", dest="subcommand", metavar="COMMAND")
    for name, module in COMMANDS.items():
        purpose = getattr(module, name).__doc__
        module.arguments(commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False))
    return parser, commands.choices


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a name that the terminal can't show is no reason to fail
    logging.basicConfig(format="llm-cb: %(message)s")
    try:
        code = _dispatch()
        sys.stdout.flush()
    except LLMCircuitBreakerError as error:
        print(f"llm-cb: {error}", file=sys.stderr)
        code = 2
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # as under `| head`; the flush at exit must not meet it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 1
    sys.exit(code)


def _dispatch() -> int:
    parser, _ = build_parsers()
    options = vars(parser.parse_args())
    name = options.pop("subcommand")
    if options.pop("version"):
        from importlib.metadata import version

        print(f"llm-cb {version('llm-cb')}")
        return 0
    if name is None:
        parser.print_help()
        return 2
    return getattr(COMMANDS[name], name)(**options) or 0
