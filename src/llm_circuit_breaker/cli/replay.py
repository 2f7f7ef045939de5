"""`llm-cb replay`."""

import json
from argparse import ArgumentParser
from pathlib import Path

from .options import add_options, chosen_config


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="JSON or JSON Lines with `messages`; may be gzipped.")
    add_options(parser, "--config", "--json")


def replay(file: Path, config: Path | None, as_json: bool) -> None:
    """Show where the loop rule would have stopped saved conversations."""
    from ..engine.replay import replay_file

    verdicts = list(replay_file(file, chosen_config(config).limits))
    stops = [
        {"at": each.place, "message": each.stopped_after, "of": each.length, "tool": trip.tool, "times": trip.count}
        for each in verdicts
        if (trip := each.trip) is not None
    ]
    requests = sum(each.requests for each in verdicts)
    if as_json:
        print(json.dumps({"conversations": len(verdicts), "requests": requests, "stopped": stops}, indent=2))
        return
    for stop in stops:
        what = f"{stop['tool']} gave the same result" if stop["tool"] else "the same exchange came"
        print(f"{stop['at']}: stopped after message {stop['message']} of {stop['of']}: {what} {stop['times']} times")
    print(f"{len(stops):,} of {len(verdicts):,} conversations would have been stopped ({requests:,} requests).")
