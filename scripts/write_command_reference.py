"""Writes docs/commands.md from the commands themselves. A test checks that the page is current."""

from argparse import Action
from pathlib import Path

from llm_circuit_breaker.cli.main import build_parsers

PAGE = Path(__file__).parent.parent / "docs/commands.md"

_INTRO = """# Commands

Every command names the ledger that it used. A bad config or argument ends in one message and exit code 2.
`status`, `reset` and `stop` act on the store, with or without a running proxy. `cost` and `statusline` prefer
`./llm_spend.jsonl`, the library's default ledger, where it exists.
"""


def reference() -> str:
    sections = [_INTRO]
    for name, command in build_parsers()[1].items():
        arguments = [each for each in command._actions if each.dest != "help"]
        rows = "".join(f"| `{_spelled(each)}` | {(each.help or '') % vars(each)} |\n" for each in arguments)
        sections.append(f"## `llm-cb {name}`\n\n{command.description}\n\n| | |\n|---|---|\n{rows}")
    return "\n".join(sections)


def _spelled(argument: Action) -> str:
    value = "\\|".join(argument.choices or ()) or argument.metavar or argument.dest.upper()
    if not argument.option_strings:
        return f"[{value}]" if argument.nargs == "?" else str(value)
    return argument.option_strings[0] + ("" if argument.nargs == 0 else f" {value}")


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
