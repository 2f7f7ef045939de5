"""Rich output in which users' text stays text."""

from rich.console import Console
from rich.text import Text

from ..engine.notices import WARN_AT


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def meter(console: Console, share: float, width: int, colour: str | None = None) -> Text:
    """A bar. Unless it is given a colour, it changes colour as it nears its limit."""
    full, empty = ("#", "-") if console.options.ascii_only else ("█", "░")
    filled = round(min(max(share, 0), 1) * width)
    colour = colour or ("red" if share >= 1 else "yellow" if share >= WARN_AT else "green")
    return Text.assemble((full * filled, colour), (empty * (width - filled), "dim"))
