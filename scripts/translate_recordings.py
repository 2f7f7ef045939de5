"""Counts how recorded requests fare on their way to Chat: translated, or skipped and why.

    uv run python -m scripts.translate_recordings provider-replies.jsonl.gz

Each line of the file has `protocol`, `path` and `request`. Exits 1 if a translation is not valid Chat.
"""

import gzip
import json
import sys
from collections import Counter

from llm_circuit_breaker.wire.routes import route_of
from llm_circuit_breaker.wire.translate import Origin, Untranslatable, translation_for
from tests.support.strict import chat_faults


def outcome_of(row: dict) -> tuple[str, str]:
    route = route_of("POST", row["path"].partition("?")[0])
    if not route.can_fail_over:
        return "not a conversation", ""
    try:
        translation = translation_for(Origin(route.protocol, row["path"]), json.dumps(row["request"]).encode(), "m")
    except Untranslatable as error:
        return "skipped", str(error)
    if faults := chat_faults(translation.request):
        return "INVALID", f"{row.get('source')}: {faults[0]}"
    if translation.left_out:
        return "translated, with a note", f"left out {', '.join(translation.left_out)}"
    return "translated", ""


def main(path: str) -> int:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        results = [(row["protocol"], *outcome_of(row)) for row in map(json.loads, lines)]
    for outcome, count in Counter(outcome for _, outcome, _ in results).most_common():
        protocols = Counter(protocol for protocol, each, _ in results if each == outcome)
        print(f"{count:4} {outcome} ({', '.join(f'{name} {n}' for name, n in sorted(protocols.items()))})")
        for why, n in Counter(why for _, each, why in results if each == outcome and why).most_common():
            print(f"     {n:4} {why}")
    print(f"{len(results):4} in all")
    return int(any(outcome == "INVALID" for _, outcome, _ in results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
