"""Runs saved conversations through the no-progress rule, as if each turn had been a request."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Raw, Struct

from ..core.errors import ConfigError
from ..core.limits import Limits
from ..core.loops import Observation
from ..core.memory import Memory
from ..core.trips import Caller, Trip
from ..wire import chat, gemini, messages, responses
from ..wire.history import TurnReader, trail_of
from ..wire.values import Json, as_dict, as_strict_json, dicts

MAX_FILE_BYTES = 1 << 30

_HISTORY_KEYS = ("messages", "input", "contents")
_NEXT_VALUE = re.compile(r"\S")


class Verdict(Struct, frozen=True):
    place: str  # in the file
    length: int
    requests: int
    stopped_after: int | None = None  # this many messages
    trip: Trip | None = None


def replay_file(path: Path, limits: Limits) -> Iterator[Verdict]:
    for place, history in _conversations(path):
        yield replay(history, limits, place)


def replay(history: list[Json], limits: Limits, place: str = "") -> Verdict:
    """A log has no times or costs, so every turn follows at once and is free."""
    read, memory, caller = _reader_for(history), Memory(), Caller(place)
    raw = [Raw(as_strict_json(message)) for message in history]
    spoken = [(index, turn.by_model) for index, turn in enumerate(map(read, history)) if turn is not None]
    following = [*spoken[1:], (len(history), True)]
    ends = [end for (_, by_model), (end, answered) in zip(spoken, following, strict=False) if answered and not by_model]
    for end in ends:
        observation = Observation(memory, limits, caller, trail_of(raw[:end], read, prompt=end), 0)
        if observation.trip is not None:
            return Verdict(place, len(history), len(ends), end, observation.trip)
        memory.update(observation.notes(memory, 0, 0, whole=True))
    return Verdict(place, len(history), len(ends))


def _reader_for(history: list[Json]) -> TurnReader:
    for message in history:
        if "parts" in message:
            return gemini.turn_of
        if str(message.get("type")).endswith("_call"):
            return responses.turn_of
        if any(block.get("type") == "tool_use" for block in dicts(message.get("content"))):
            return messages.turn_of
    return chat.turn_of


def _conversations(path: Path) -> Iterator[tuple[str, list[Json]]]:
    for line, value in _values(path):
        several = isinstance(value, list) and any(key in as_dict(value[0]) for key in _HISTORY_KEYS if value)
        for number, item in enumerate(value if several and isinstance(value, list) else [value], 1):
            place = f"item {number}" if several else f"line {line}"
            history = (
                next((item[key] for key in _HISTORY_KEYS if key in item), None) if isinstance(item, dict) else item
            )
            if not isinstance(history, list) or not all(
                "role" in as_dict(each) or "type" in as_dict(each) for each in history
            ):
                raise ConfigError(f"{path}, {place}: expected `messages`, a list of objects that each have a `role`")
            yield place, history


def _values(path: Path) -> Iterator[tuple[int, object]]:
    """JSON values one after another, which covers both JSON and JSON Lines, each with its line."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over 1 GB. Split it.")
        text = content.decode(json.detect_encoding(content))
    except (OSError, EOFError) as error:
        raise ConfigError(f"{path} can't be read: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    decoder, start, end, line = json.JSONDecoder(parse_constant=lambda _: None), 0, 0, 1
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ConfigError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise ConfigError(f"{path}, line {line}: nested too deeply, or a number is too long") from None
        yield line, value
    if not end:
        raise ConfigError(f"{path} is empty")
