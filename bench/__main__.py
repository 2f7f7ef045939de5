"""`uv run python -m bench [PART ...]`, on a machine that is doing nothing else."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from .everything_else import in_the_library, on_long_ledgers, through_the_proxy
from .side_by_side import compare

PARTS: dict[str, Callable[[Path, float], None]] = {
    "peers": compare,
    "proxy": through_the_proxy,
    "library": in_the_library,
    "ledgers": lambda folder, _: on_long_ledgers(folder),
}

parser = argparse.ArgumentParser("python -m bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--seconds", type=float, default=4, help="the length of each measurement")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
for part in arguments.parts or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[part](Path(scratch), arguments.seconds)
