"""The two loop rules: identical prompts, and steps that make no progress.

A request is judged when it arrives, and leaves notes only once it is answered, so failed attempts
count for nothing. Each answered step leaves its streak under its own key; the next request finds that
key in its history. Conversations therefore need no name, and reruns and branches stay apart.
"""

from functools import lru_cache
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from .limits import Limits
from .memory import MAX_AGE, Action, Counter, Memory, Streak
from .money import Nanos, dollars, to_nanos
from .names import digest
from .steps import Step, Trail
from .trips import Caller, Trip

COPY_GAP = 45  # seconds; copies further apart are a schedule, not a storm
POLL_PAUSE = 20
SLOW_POLL_PAUSE = 60
WINDOW_STEPS = 60
_STEPS_SEARCHED = 16
_MESSAGES_SEARCHED = 32
_PRINT_SIZE = 4

_scope_digest = lru_cache(maxsize=1024)(digest)


class _Move(Struct, frozen=True):
    """All that a conversation did since its last answered request."""

    steps: list[Step]  # newest first
    action: Action
    before: Streak | None


class Observation:
    """One request as the loop rules see it. `trip` is set if it must be stopped."""

    def __init__(self, memory: Memory, limits: Limits, caller: Caller, trail: Trail, now: float) -> None:
        self.trip: Trip | None = None
        self._limits, self._caller, self._trail, self._now = limits, caller, trail, now
        self._scope = _scope_digest(caller.scope)
        self._copy_key: int | None = None
        self._copies = self._reruns = 0
        self._continued: int | None = None
        self._streak: Streak | None = None
        self._unjudged: _Move | None = None
        self._charged = False

        watch_steps = limits.max_stale_steps is not None or limits.max_stale_spend_usd is not None
        if not watch_steps and limits.max_consecutive_identical_prompts is None:
            return
        # A counter under this key and a depth says how often an answer at that depth was taken up.
        self._place = self._scope ^ trail.opening
        move = self._newest_move(memory) if trail.depth > 1 or trail.continues is not None else None
        if move is not None and move.steps[0].depth != trail.depth:
            self._continued = self._place ^ move.steps[0].depth
        if limits.max_consecutive_identical_prompts is not None:
            self._count_copies(memory, limits.max_consecutive_identical_prompts, opens=move is None)
        if watch_steps and move is not None:
            self._unjudged = move
            if move.before is not None and self._limit_met(move.before.stale_steps + 1, move.before.stale_spend):
                self.finish()

    def finish(self) -> None:
        """Judge a step that could not trip even if it were stale. That is slow, and may wait until the call is out."""
        move, self._unjudged = self._unjudged, None
        if move is not None:
            self._judge(move)

    def notes(self, memory: Memory, cost: Nanos, now: float, *, whole: bool) -> Memory:
        """What to remember now that an answer has come. Retrying a broken one is no storm."""
        self.finish()
        notes = Memory()
        if self._copy_key is not None and whole:
            # Copies in flight together all saw the same count, so together they add one.
            known = memory.counters.get(self._copy_key)
            recent = known.count if known is not None and now - known.at <= COPY_GAP else 0
            notes.counters[self._copy_key] = Counter(now, self._scope, max(self._copies + 1, recent))
        if self._reruns:
            notes.counters[self._place] = Counter(now, self._scope, self._reruns)
        if self._continued is not None:
            rounds = _count(memory, self._continued)
            notes.counters[self._continued] = Counter(now, self._scope, rounds + 1)
        if self._streak is not None:
            spend = self._streak.stale_spend + (cost if self._charged else 0)
            notes.streaks[self._streak.key] = streak = replace(self._streak, at=now, stale_spend=spend)
            if self._caller.conversation is not None:
                notes.streaks[self._scope] = streak
        return notes

    @property
    def streak_key(self) -> int | None:
        return self._streak.key if self._streak else None

    def _count_copies(self, memory: Memory, limit: int, *, opens: bool) -> None:
        trail = self._trail
        # A prompt whose answer was taken up starts its count again: that is a task rerun, not a retry.
        # So do the later prompts of that rerun, the last of which is never taken up.
        rounds = _count(memory, self._place ^ trail.depth)
        self._reruns = rounds if opens else 0
        history = None if trail.continues is None else memory.contexts.get(trail.continues)
        grown = 0 if history is None else digest(history.tokens, history.action)  # the provider's copy of it
        self._copy_key = (
            self._scope ^ trail.prompt ^ grown ^ (rounds if opens else rounds + _count(memory, self._place))
        )
        known = memory.counters.get(self._copy_key)
        if known is not None and self._now - known.at <= COPY_GAP:
            self._copies = known.count
        if self._copies >= limit:
            reason = (
                f"{self._caller.scope} sent the same prompt again after {self._copies} answers in a row "
                "(max_consecutive_identical_prompts)"
            )
            self.trip = Trip("identical_prompts", self._caller.scope, self._now, reason, count=self._copies)

    def _newest_move(self, memory: Memory) -> _Move | None:
        steps = self._trail.steps()
        newest = next(steps, None)
        if newest is None:
            return None
        if newest.action is None:
            return self._move_on_kept_history(memory, newest)
        # Some clients add several steps between two requests; they count as one.
        unseen, actions = [newest], [newest.action]
        for step in islice(steps, _STEPS_SEARCHED):
            if before := self._recall(memory, step.key ^ self._scope):
                tools = tuple(dict.fromkeys(tool for action in actions for tool in action.tools))
                action = Action(digest([a.digest for a in actions]), tools, all(a.waits for a in actions))
                return _Move(unseen, action, before)
            earlier = range(max(step.depth - _MESSAGES_SEARCHED, 0), step.depth)
            if step.action is None or memory.counters.keys().isdisjoint(map(self._place.__xor__, earlier)):
                break
            unseen.append(step)
            actions.append(step.action)
        # No earlier step is known: a new conversation, or a named one that was compacted.
        action = replace(newest.action, digest=digest([newest.action.digest]))
        before = None if newest.unanswered else self._recall(memory, self._scope)
        if before is not None and before.key == newest.key ^ self._scope:
            self._streak = before
            return None
        return _Move([newest], action, before)

    def _move_on_kept_history(self, memory: Memory, step: Step) -> _Move | None:
        context = memory.contexts.get(self._trail.continues or 0)
        if context is None or context.action is None:
            return None
        before = None if context.streak_key is None else self._recall(memory, context.streak_key)
        step = replace(step, key=digest(context.streak_key, self._trail.prompt), depth=self._trail.depth)
        return _Move([step], context.action, before)

    def _recall(self, memory: Memory, key: int) -> Streak | None:
        streak = memory.streaks.get(key)
        return streak if streak is not None and self._now - streak.at < MAX_AGE else None

    def _judge(self, move: _Move) -> None:
        action = move.action
        before = move.before or Streak(self._now, self._scope)
        self._streak = streak = replace(before, key=move.steps[0].key ^ self._scope)
        if action.tools and all(tool in self._limits.exempt_tools for tool in action.tools):
            return
        outcome = digest([step.outcome for step in move.steps])
        step_print, answer_print = _print(digest(action.digest, outcome)), _print(outcome)
        repeats = before.steps.count(step_print)
        pause = self._now - before.at
        polling = action.waits or pause >= POLL_PAUSE
        if repeats < 2 or not polling:
            streak = replace(streak, steps=_appended(before.steps, step_print))
        if not action.tools:
            streak = replace(streak, answers=_appended(before.answers, answer_print))
        if repeats < 2:
            # Between stale tool calls, fresh prose that draws the same old nudge ("continue") changes nothing.
            # An agent without tools acts through its prose, so there it is progress.
            nudged = before.on_tools and not action.tools and before.answers.count(answer_print) >= 2
            self._streak = streak if nudged else replace(streak, stale_steps=0, stale_polls=0, stale_spend=0)
            return
        self._streak = streak = replace(
            streak, stale_steps=streak.stale_steps + (not polling), on_tools=bool(action.tools)
        )
        if pause >= SLOW_POLL_PAUSE:
            return
        self._charged = True
        if key := self._limit_met(streak.stale_steps, streak.stale_spend):
            times = repeats if key == "max_stale_steps" else max(repeats, streak.stale_polls + 2)
            self._stop(action, streak, times + 1, key)
        elif polling:
            self._streak = replace(streak, stale_polls=streak.stale_polls + 1)

    def _limit_met(self, stale_steps: int, stale_spend: Nanos) -> str | None:
        max_steps, max_spend = self._limits.max_stale_steps, self._limits.max_stale_spend_usd
        if max_steps is not None and stale_steps >= max_steps:
            return "max_stale_steps"
        return "max_stale_spend_usd" if max_spend is not None and stale_spend >= max(to_nanos(max_spend), 1) else None

    def _stop(self, action: Action, streak: Streak, times: int, key: str) -> None:
        tool = ", ".join(action.tools[:5]) or None
        what = f"called {tool} {times} times with the same result" if tool else f"had the same exchange {times} times"
        scope = self._caller.scope
        reason = f"{scope} made no progress: it {what}, and the stale steps cost {dollars(streak.stale_spend)} ({key})"
        self.trip = Trip("no_progress", scope, self._now, reason, streak.stale_spend, times, tool)


def _count(memory: Memory, key: int) -> int:
    counter = memory.counters.get(key)
    return 0 if counter is None else counter.count


def _print(hashed: int) -> bytes:
    return hashed.to_bytes(8)[:_PRINT_SIZE]


def _appended(prints: bytes, new: bytes) -> bytes:
    return (prints + new)[-WINDOW_STEPS * _PRINT_SIZE :]
