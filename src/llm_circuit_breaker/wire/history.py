"""From a request's messages to the steps that the loop rules judge, reading only the ends of the history."""

from array import array
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Protocol

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from ..core.masks import without_reminders
from ..core.memory import Action
from ..core.names import digest
from ..core.steps import Step, ToolCall, Trail, action_of
from .values import Json, as_dict, as_text, dicts, encode, parse

_OPENING_MESSAGES = 8
_TURNS_IN_ONE_ANSWER = 3  # each user's turn beyond these is a step of its own
_MAX_OPENERS = 2048
_RANDOM_ID_LENGTH = 16
_INCIDENTAL = frozenset({"cache_control", "id", "tool_use_id", "call_id"})


class Messages(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Raw: ...


class Turn(Struct):
    """One message, in any protocol. System messages are not turns."""

    by_model: bool
    text: str = ""
    calls: list[ToolCall] = []
    results: list[str] = []


TurnReader = Callable[[Json], Turn | None]

# The first messages come again on every turn, and may be long: whether the model wrote each, and a hash of its words.
_openers: dict[tuple[TurnReader, int], tuple[bool, int | None]] = {}


def trail_of(messages: Messages, read: TurnReader, prompt: int, continues: int | None = None) -> Trail:
    opening = _opening(messages, read)
    steps = partial(_steps, messages, read, opening, kept=continues is not None)
    return Trail(prompt, opening, len(messages), steps, continues)


def text_of(content: object) -> str:
    """A string, or blocks. A block that isn't text stands for itself by hash: a new screenshot is news."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return "" if content is None else encode(content).decode()
    return "\n".join(as_text(block["text"]) if "text" in block else _token(block) for block in dicts(content))


def arguments_of(arguments: object) -> object:
    """Arguments as a value, so that spacing and the order of keys don't matter."""
    return (parse(arguments) or arguments) if isinstance(arguments, str) else arguments


def _token(block: Json) -> str:
    essence = {key: value for key, value in block.items() if key not in _INCIDENTAL}
    return f"<x{xxh3_64_intdigest(encode(essence)):x}>"


def _turn(message: Raw, read: TurnReader) -> Turn | None:
    return read(as_dict(parse(message)))


def _opening(messages: Messages, read: TurnReader) -> int:
    """What the user said before the model first spoke."""
    said: list[int] = []
    for index in range(min(len(messages), _OPENING_MESSAGES)):
        message = messages[index]
        key = (read, xxh3_64_intdigest(message))
        if (known := _openers.get(key)) is None:
            if len(_openers) > _MAX_OPENERS:
                _openers.clear()
            turn = _turn(message, read)
            words = None if turn is None else xxh3_64_intdigest(without_reminders(turn.text))
            known = _openers[key] = (turn is not None and turn.by_model, words)
        if known[0] or len(said) == _TURNS_IN_ONE_ANSWER:
            break
        if known[1] is not None:
            said.append(known[1])
    return xxh3_64_intdigest(array("Q", said))


def _steps(messages: Messages, read: TurnReader, opening: int, *, kept: bool) -> Iterator[Step]:
    answers: list[Turn] = []
    places: list[int] = []
    spoken: list[Turn] = []
    depth = 0
    backwards = ((index, _turn(messages[index], read)) for index in reversed(range(len(messages))))
    for index, turn in chain(backwards, [(-1, Turn(by_model=False))]):
        if turn is None:
            continue
        if turn.by_model:
            if answers:  # a model turn at the very end is a prefill, with no outcome yet
                spoken.insert(0, turn)
                depth = index
            continue
        if spoken:
            yield _step(spoken, answers, opening, depth)
            answers, places, spoken = [], [], []
        if index >= 0:
            answers.append(turn)
            places.append(index)
        if len(answers) > _TURNS_IN_ONE_ANSWER and not any(
            each.results for each in answers[: _TURNS_IN_ONE_ANSWER + 1]
        ):
            place, text = places.pop(0), answers.pop(0).text
            yield Step(digest(opening, place), Action(0), [text], place - 1, unanswered=True)
    if kept and answers:
        yield Step(0, None, _results(answers), 0)


def _step(spoken: list[Turn], answers: list[Turn], opening: int, depth: int) -> Step:
    action = action_in(spoken)
    call_id = next((call.id for turn in spoken for call in turn.calls), "")
    # A random id names a step wherever it moves in a trimmed history. A counter needs its conversation
    # beside it, and a step without an id its place too.
    place = () if len(call_id) >= _RANDOM_ID_LENGTH else (opening,) if call_id else (opening, depth)
    return Step(digest(call_id, action.digest, place), action, _results(answers), depth)


def action_in(spoken: list[Turn]) -> Action:
    return action_of([call for turn in spoken for call in turn.calls], "\n".join(turn.text for turn in spoken))


def _results(answers: list[Turn]) -> list[str]:
    """Text beside tool results is a reminder or a nudge, not what came of the calls."""
    results = [result for turn in answers for result in turn.results]
    return results or ["\n".join(turn.text for turn in reversed(answers))]
