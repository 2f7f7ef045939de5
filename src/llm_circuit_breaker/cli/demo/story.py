"""The demo's script, played through the real proxy and engine on a ledger of its own."""

import asyncio
import logging
import signal
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from ...core.limits import Limits
from ...core.money import dollars, to_nanos
from ...engine.config import Config, FallbackTier, Notifications, PricingMatrix, ProviderSettings, Routing
from ...engine.engine import Engine
from ...engine.notices import Notice
from ...engine.providers import BUILT_IN
from ...server.service import Service
from ...store.problems import log
from .screen import Screen
from .simulation import LOCAL_MODEL, PAID_MODEL, PRICE, Agent, Clock, Models, Step

_FIRST_BUDGET, _RAISED_BUDGET = 1.0, 3.0
_FEATURE = [
    Step("read", "src/invoice.py", "212 lines"),
    Step("read", "src/tax.py", "96 lines", 250, 130),
    Step("edit", "src/invoice.py", "+84 -12", 3600, 190),
    Step("edit", "src/export.py", "+131", 3900, 230),
    Step("bash", "pytest", "2 failed", 300),
    Step("edit", "src/tax.py", "+9 -3", 2100, 210),
    Step("bash", "pytest", "58 passed", 300, 130),
    Step("edit", "docs/export.md", "+40", 1800, 190),
    Step("edit", "tests/test_csv.py", "+146", 3950, 170),
    Step("bash", "pytest", "64 passed", 300, 120),
    Step("edit", "CHANGELOG.md", "+3", 350, 170),
    Step("bash", "git commit", "5 files changed", 150, 200),
]
_UPGRADE = [
    Step("edit", "package.json", "+1 -1", 1400, 420),
    *[Step("bash", "npm install", "ERESOLVE", 900, 14)] * 12,
]
_SIMULATED_SECONDS = sum(step.seconds for step in (*_FEATURE, *_UPGRADE))


async def play(screen: Screen, admin_port: int | None) -> None:
    """With an `admin_port`, the dashboard stays open until Ctrl-C."""
    log.setLevel(logging.ERROR)  # the screen shows each notice in its place
    models, clock = Models(), Clock(_SIMULATED_SECONDS)
    with TemporaryDirectory(prefix="llm-cb-demo-") as folder:
        async with models.listening() as url, aiohttp.ClientSession() as session:
            engine = Engine(_config(url, _FIRST_BUDGET), Path(folder, "demo.jsonl"), clock=clock)
            async with Service(engine, admin_port=admin_port) as service:
                stage = _Stage(screen, engine, models, clock)
                await screen.act(f"1. An agent builds a feature. Today's budget is ${_FIRST_BUDGET:.2f}.")
                await stage.work(Agent(session, service.url, "invoice-export"), _FEATURE)
                await screen.verdict(
                    f"The provider billed {dollars(models.bill)}, and the local model finished the job."
                )

                service.configure(_config(url, _RAISED_BUDGET))
                await screen.act(f"2. You raise the budget to ${_RAISED_BUDGET:.2f}. The next agent gets stuck.")
                before = models.bill
                await stage.work(Agent(session, service.url, "upgrade-deps"), _UPGRADE)
                await screen.verdict(f"That run cost {dollars(models.bill - before)}. It stays stopped until a reset.")

                screen.closing(models.bill, engine.book.spent())
                if admin_port is not None:
                    engine.problems.report("demo", "This is the demo: every call and every dollar here is simulated.")
                    await _stay_open(screen, service.admin_url)


class _Stage:
    def __init__(self, screen: Screen, engine: Engine, models: Models, clock: Clock) -> None:
        self._screen, self._engine, self._models, self._clock = screen, engine, models, clock
        self._notices: list[Notice] = []
        engine.on_notice.append(self._notices.append)

    async def work(self, agent: Agent, steps: list[Step]) -> None:
        book = self._engine.book
        for step in steps:
            self._models.step, before = step, book.spent()
            self._clock.behind -= step.seconds
            answer = await agent.take_turn(step.result)
            if answer.error:
                await self._screen.refusal(answer.status, answer.error["type"], answer.error["message"])
                return
            await self._tell("tier_changed", "tier_restored")
            budget = to_nanos(self._engine.config.limits.daily_limit_usd or 0)
            action, model = f"{step.tool} {step.target}", answer.tier.partition(":")[2]
            await self._screen.call(action, step.result, model, book.spent() - before, book.spent(), budget)
            await self._tell("budget_warning")
            self._notices.clear()

    async def _tell(self, *kinds: str) -> None:
        for notice in self._notices:
            if notice.kind in kinds:
                await self._screen.notice(notice.message)


async def _stay_open(screen: Screen, url: str) -> None:
    stopping = asyncio.Event()
    with suppress(NotImplementedError):  # Windows
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, stopping.set)
    screen.dashboard(url)
    await stopping.wait()


def _config(models_url: str, budget: float) -> Config:
    around_noon = f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"  # so that no midnight reopens the budget mid-story
    return Config(
        Limits(daily_limit_usd=budget, timezone=around_noon),
        fallback=(FallbackTier("ollama", LOCAL_MODEL),),
        routing=Routing(providers={name: ProviderSettings(models_url) for name in BUILT_IN}),
        pricing_matrix=PricingMatrix(models={PAID_MODEL: PRICE}),
        notifications=Notifications(system_bell=False),
    )
