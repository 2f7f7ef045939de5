"""`llm-cb cost` for people."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.progress import Progress
from rich.table import Table

from ..core.money import dollars
from ..core.names import clean_name
from ..store.summary import Grouping, Summary, Sums, total_of
from .terminal import meter, new_console

_LONG_READ = 16 << 20  # bytes
_MOST_ROWS = 100
_ROOM_FOR_ONE, _ROOM_FOR_BOTH = 76, 100  # the width that tokens and shares need


@contextmanager
def reading_progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on stderr that appears only for a long read, and only on a terminal."""
    bar = Progress(console=new_console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("Reading the ledger")

    def show(done: int, total: int) -> None:
        if total >= _LONG_READ and bar.console.is_terminal:
            bar.update(task, completed=done, total=total)
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def print_table(summary: Summary, by: Grouping, since: str, now: float) -> None:
    console, days = new_console(), summary.grouped("day", since)
    total = total_of(days.values())
    period = f"since {since}" if since else "in all"
    if not total.calls:
        console.print(f"No calls {period if since else 'yet'}: $0.00 spent.")
        return
    rows = _rows(summary.grouped(by, since), by)
    with_tokens = console.width >= _ROOM_FOR_ONE and total.input_tokens + total.output_tokens > 0
    with_shares = console.width >= (_ROOM_FOR_BOTH if with_tokens else _ROOM_FOR_ONE)

    def figures(sums: Sums) -> list[str]:
        tokens = [f"{sums.input_tokens:,}", f"{sums.output_tokens:,}"] if with_tokens else []
        return [f"{sums.calls:,}", *tokens, dollars(sums.cost)]

    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, show_footer=True)
    table.add_column(by.title(), "Total", overflow="fold")
    headings = ["Calls", *(["Tokens in", "Tokens out"] if with_tokens else []), "Cost"]
    for heading, footer in zip(headings, figures(total), strict=True):
        table.add_column(heading, footer, justify="right", no_wrap=True)
    if with_shares:
        table.add_column("Share", no_wrap=True)
    for name, sums in rows:
        share = sums.cost / (total.cost or 1)
        bars = [meter(console, share, 10, "cyan").append(f" {share:4.0%}")] if with_shares else []
        table.add_row(clean_name(name), *figures(sums), *bars)
    console.print(table)
    today = days.get(summary.day_of(now), Sums())
    console.print(f"\nToday {dollars(today.cost)}, {period} {dollars(total.cost)}.", style="bold")
    if total.estimated:
        console.print(f"The cost of {total.estimated:,} of these calls is an estimate, as no usage was reported.")


def _rows(groups: dict[str, Sums], by: Grouping) -> list[tuple[str, Sums]]:
    """The dearest rows or the latest days, with the rest as one."""
    rows = list(groups.items())
    if len(rows) <= _MOST_ROWS:
        return rows
    rest = rows[:-_MOST_ROWS] if by == "day" else rows[_MOST_ROWS:]
    others = (f"{len(rest):,} more (see --csv)", total_of(sums for _, sums in rest))
    return [others, *rows[-_MOST_ROWS:]] if by == "day" else [*rows[:_MOST_ROWS], others]
