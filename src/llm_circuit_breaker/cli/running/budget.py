"""The budget of one run."""

from ...core.admission import Budget, Rules
from ...core.book import Book
from ...core.limits import Limits
from ...core.money import Nanos


class RunRules(Rules):
    """Adds a budget that starts now, whatever earlier runs of this name spent. Every limit of the config stays."""

    def __init__(self, limits: Limits, run: str, budget: Nanos, spent_before: Nanos, now: float) -> None:
        super().__init__(limits)
        self._name, self._budget, self._spent_before, self._since = run, budget, spent_before, now

    def budgets(self, book: Book, run: str | None, now: float) -> list[Budget]:
        name, spent = self._name, book.spent_by_run(self._name)
        self._spent_before = min(self._spent_before, spent)  # `reset --spend` may have cleared it
        spent -= self._spent_before
        own = Budget(
            f"budget of run {name}", "--budget", self._budget, spent, book.held_by_run(name), self._since, name
        )
        return [own, *super().budgets(book, run, now)]
