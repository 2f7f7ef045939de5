"""`llm-cb demo`."""

from typing import Annotated

import typer


def demo(
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Then keep the dashboard open on its data.")] = False,
    admin_port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port. Default: a free one.")] = 0,
) -> None:
    """Watch a simulated agent spend a budget and then loop. Needs no key, network or config."""
    from .screen import Screen

    screen = Screen()
    screen.opening()  # before the slow imports

    from ...server.service import run_loop
    from .story import play

    run_loop(play(screen, admin_port if dashboard else None))
