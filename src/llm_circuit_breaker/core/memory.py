"""What is remembered about conversations: hashes and counts, bounded in number and age."""

from typing import TypeVar

from msgspec import Struct

from .money import Nanos

MAX_NOTES = 4096  # of each kind, after pruning
MAX_AGE = 24 * 3600


class Note(Struct, frozen=True, array_like=True, gc=False):
    at: float
    scope: int  # a hash of what a trip would stop, so that a reset can forget its notes


class Action(Struct, frozen=True, array_like=True, gc=False):
    """What a model did in one turn."""

    digest: int
    tools: tuple[str, ...] = ()  # none in a text turn
    waits: bool = False


class Streak(Note, frozen=True):
    """A conversation's recent steps, as they stood after one of them was answered."""

    key: int = 0
    steps: bytes = b""  # four bytes a step, oldest first
    answers: bytes = b""  # the same for what the user said in text turns
    stale_steps: int = 0
    stale_polls: int = 0
    stale_spend: Nanos = 0
    on_tools: bool = False  # the latest stale step was a tool call


class Counter(Note, frozen=True):
    count: int = 0


class Context(Note, frozen=True):
    """A reply whose history the provider keeps."""

    tokens: int = 0
    action: Action | None = None
    streak_key: int | None = None


_NoteT = TypeVar("_NoteT", bound=Note)


class Memory(Struct, array_like=True):
    streaks: dict[int, Streak] = {}
    counters: dict[int, Counter] = {}
    contexts: dict[int, Context] = {}

    def update(self, other: "Memory") -> None:
        if other.streaks:
            _refresh(self.streaks, other.streaks)
        if other.counters:
            _refresh(self.counters, other.counters)
        if other.contexts:
            _refresh(self.contexts, other.contexts)

    def forget(self, scope: int | None) -> None:
        """Drop what counts against `scope`, or against anyone."""
        self.streaks = {key: note for key, note in self.streaks.items() if scope not in (None, note.scope)}
        self.counters = {key: note for key, note in self.counters.items() if scope not in (None, note.scope)}

    def prune(self, now: float) -> None:
        self.streaks = _newest(self.streaks, now)
        self.counters = _newest(self.counters, now)
        self.contexts = _newest(self.contexts, now)


def _refresh(notes: dict[int, _NoteT], newer: dict[int, _NoteT]) -> None:
    """Keeps the notes in the order in which they were written."""
    for key, note in newer.items():
        notes.pop(key, None)
        notes[key] = note


def _newest(notes: dict[int, _NoteT], now: float) -> dict[int, _NoteT]:
    oldest = now - MAX_AGE
    return {key: note for key, note in list(notes.items())[-MAX_NOTES:] if note.at > oldest}
