"""Writes docs/commands.md from the commands themselves. A test checks that the page is current."""

from enum import Enum
from pathlib import Path
from typing import Any

import typer

from llm_circuit_breaker.cli.main import app

PAGE = Path(__file__).parent.parent / "docs/commands.md"

_INTRO = """# Commands

Every command names the ledger that it used. A bad config or argument ends in one message and exit code 2.
`status`, `reset` and `stop` act on the store, with or without a running proxy. `cost` and `statusline` prefer
`./llm_spend.jsonl`, the library's default ledger, where it exists.
"""


def reference() -> str:
    group: Any = typer.main.get_command(app)
    sections = [_INTRO]
    for name, command in group.commands.items():
        rows = "".join(f"| `{_spelled(each)}` | {_explained(each)} |\n" for each in command.params)
        table = f"\n| | |\n|---|---|\n{rows}" if rows else ""
        sections.append(f"## `llm-cb {name}`\n\n{command.help}\n{table}")
    return "\n".join(sections)


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
    return f"{parameter.opts[0]}{value}".replace("|", "\\|")


def _explained(parameter: Any) -> str:
    choices = [choice.value for choice in type(parameter.default)] if isinstance(parameter.default, Enum) else []
    listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
    default = (
        ""
        if parameter.default in (None, False)
        else f" Default: `{getattr(parameter.default, 'value', parameter.default)}`."
    )
    return f"{parameter.help or ''}{listed}{default}"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
