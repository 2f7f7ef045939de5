"""The entry point. A user's mistake ends in one message, not a traceback."""

import logging
import sys
from typing import Annotated

import typer

from ..core.errors import LLMCircuitBreakerError
from . import cost, demo, doctor, init, prices, replay, reset, run, serve, status, statusline, stop

app = typer.Typer(
    name="llm-cb",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve.serve)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(demo.demo)
app.command()(status.status)
app.command()(cost.cost)
app.command()(reset.reset)
app.command()(stop.stop)
app.command()(init.init)
app.command()(doctor.doctor)
app.command()(prices.prices)
app.command()(replay.replay)
app.command()(statusline.statusline)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"llm-cb {version('llm-cb')}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A spend circuit breaker for LLM agents."""
    logging.basicConfig(format="llm-cb: %(message)s")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a name that the terminal can't show is no reason to fail
    try:
        app(prog_name="llm-cb")
    except LLMCircuitBreakerError as error:
        print(f"llm-cb: {error}", file=sys.stderr)
        sys.exit(2)
