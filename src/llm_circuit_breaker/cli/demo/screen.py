"""What the demo shows, and at what pace."""

import asyncio
import time

from rich.text import Text

from ...core.money import Nanos, dollars, to_usd
from ..terminal import meter, new_console

_WIDEST = 88
_BEAT = 0.22  # seconds


class Screen:
    def __init__(self) -> None:
        self._console = new_console()
        self._console.width = min(self._console.width, _WIDEST)
        self._due = time.monotonic()

    def opening(self) -> None:
        self._console.print("llm-cb demo", style="bold")
        self._console.print(
            "The agents, the models and the money are simulated; the proxy and its rules are real. "
            "No key, no network, and your own ledger is untouched.",
            style="dim",
        )

    async def act(self, title: str) -> None:
        self._console.print(f"\n{title}\n", style="bold")
        await self._pause(3)

    async def call(self, action: str, result: str, model: str, cost: Nanos, spent: Nanos, budget: Nanos) -> None:
        line = Text.assemble(
            f"  {action:<23}",
            (f"{result:<16}", "dim"),
            (f"{model:<18}", "" if cost else "cyan"),
            (f"${to_usd(cost):.2f}  ", "") if cost else ("local  ", "cyan"),
            meter(self._console, spent / budget, 8),
            f" ${to_usd(spent):.2f}",
        )
        self._console.print(line, no_wrap=True, overflow="crop")
        await self._pause(1)

    async def notice(self, message: str) -> None:
        self._indented(Text(message, "yellow"))
        await self._pause(2)

    async def refusal(self, status: int, kind: str, message: str) -> None:
        self._console.print()
        self._indented(Text.assemble((f" HTTP {status} ", "bold white on red"), (f" {kind}", "bold red")))
        self._indented(Text(message, "red"))
        await self._pause(3)

    async def verdict(self, text: str) -> None:
        self._console.print()
        self._indented(Text(text, "green"))
        await self._pause(3)

    def closing(self, billed: Nanos, booked: Nanos) -> None:
        self._console.print(f"\nSimulated bill {dollars(billed)}; llm-cb's ledger {dollars(booked)}.\n")
        for command, purpose in (
            ("llm-cb run --budget 2 -- claude", "guard one command"),
            ("llm-cb serve", "guard everything, with a dashboard"),
            ("llm-cb demo --dashboard", "see this story on the dashboard"),
        ):
            self._indented(Text.assemble((f"{command:<34}", "bold"), (purpose, "dim")))

    def dashboard(self, url: str) -> None:
        self._console.print(Text.assemble("\nDashboard  ", (url, "bold"), ("  (Ctrl-C to end)", "dim")), soft_wrap=True)

    def _indented(self, text: Text) -> None:
        for line in text.wrap(self._console, self._console.width - 2):
            line.rstrip()
            self._console.print(Text("  ") + line)

    async def _pause(self, beats: int) -> None:
        """Keeps to a timetable, so a slow machine waits less, and a pipe not at all."""
        self._due += beats * _BEAT
        if self._console.is_terminal:
            await asyncio.sleep(self._due - time.monotonic())
