"""`llm-cb demo`."""

from argparse import ArgumentParser

from ..options import port_number


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dashboard", action="store_true", help="Then keep the dashboard open on its data.")
    parser.add_argument(
        "--admin-port", type=port_number, default=0, metavar="PORT", help="The dashboard's port. Default: a free one."
    )


def demo(dashboard: bool, admin_port: int) -> None:
    """Watch a simulated agent spend a budget and then loop. Needs no key, network or config."""
    from .screen import Screen

    screen = Screen()
    screen.opening()  # before the slow imports

    from ...server.service import run_loop
    from .story import play

    run_loop(play(screen, admin_port if dashboard else None))
