"""A request's tools as plain Chat functions, and the way back from a function's name to the caller's tool."""

import re
from typing import Literal

from msgspec import Struct

from ...core.names import digest
from ..values import Json, as_dict, as_text
from .reading import MALFORMED, Untranslatable, label, string

Kind = Literal["function", "custom", "tool_search"]

_LONGEST_NAME = 64
# Agents offer these on every turn, and can work without them.
_OPTIONAL = re.compile(r"web_?search|web_?fetch|google_?search|url_?context|image_generation|advisor", re.IGNORECASE)
_FREE_TEXT = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as raw text."}},
    "required": ["input"],
}


class Tool(Struct, frozen=True):
    name: str
    namespace: str = ""
    kind: Kind = "function"


def free_text(arguments: Json) -> str:
    """The input of a custom tool, also where a model chose its own name for the argument."""
    values = [arguments.get("input"), arguments.get(MALFORMED), *arguments.values()]
    return next((value for value in values if isinstance(value, str)), "")


def safe_name(name: str) -> str:
    """As every provider takes it."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return safe if len(safe) <= _LONGEST_NAME else f"{safe[: _LONGEST_NAME - 17]}_{digest(name):016x}"


class Toolbox:
    def __init__(self) -> None:
        self.left_out: list[str] = []
        self._names: dict[Tool, str] = {}
        self._tools: dict[str, Tool] = {}
        self._offered: dict[str, Json] = {}
        self._choice: str | Json | None = None

    def name_of(self, tool: Tool) -> str:
        """A tool keeps its own name unless another has it, since prompts refer to it."""
        if tool not in self._names:
            if not tool.name:
                raise Untranslatable("a tool has no name")
            names = (tool.name, f"{tool.namespace}__{tool.name}", f"{tool.name}_{digest(tool):016x}")
            name = next(name for name in map(safe_name, names) if name not in self._tools)
            self._names[tool], self._tools[name] = name, tool
        return self._names[tool]

    def called(self, name: str) -> Tool:
        """A name that was never offered goes to the caller, who tells the model so."""
        spelled_out = (
            tool for tool in self._names if name in (f"{tool.namespace}.{tool.name}", f"{tool.namespace}__{tool.name}")
        )
        return self._tools.get(name) or next(spelled_out, None) or Tool(safe_name(name))

    def offer(self, tool: Tool, definition: Json, schema: object = None, preface: str = "") -> None:
        description = f"{preface}\n{string(definition.get('description'), 'tool description')}".strip()
        if tool.kind == "custom":
            schema, form = _FREE_TEXT, as_dict(definition.get("format"))
            if grammar := as_text(as_dict(form.get("grammar", form)).get("definition")):
                description += f"\n\n`input` must match this grammar:\n{grammar}"
        if schema is not None and not isinstance(schema, dict):
            raise Untranslatable("a tool's schema is not an object")
        name, parameters = self.name_of(tool), {"type": "object", "properties": {}} | (schema or {})
        function = {"name": name, "description": description, "parameters": parameters}
        self._offered[name] = function | ({"strict": True} if definition.get("strict") is True else {})

    def withdraw(self, tool: Tool) -> None:
        self._offered.pop(self.name_of(tool), None)

    def provider_side(self, kind: object) -> None:
        """A tool that only the provider has."""
        if not _OPTIONAL.search(as_text(kind)):
            raise Untranslatable(f"it needs the provider's `{label(kind)}` tool")
        self.left_out.append(label(kind))

    def choose(self, mode: object, among: list[Tool] | None = None) -> None:
        """Once all tools are offered. `mode` is auto, none or required, and `among` narrows the tools."""
        if mode not in ("auto", "none", "required"):
            raise Untranslatable(f"it must use the provider's `{label(mode)}` tool")
        self._choice = str(mode)
        if among:
            names = [self.name_of(tool) for tool in among]
            if not self._offered.keys() >= set(names):
                raise Untranslatable("it must use a tool that only the provider has")
            if mode == "required" and len(names) == 1:
                self._choice = {"type": "function", "function": {"name": names[0]}}
            else:
                self._offered = {name: self._offered[name] for name in names}

    def fields(self) -> Json:
        if not self._offered:
            if self.left_out and self._choice != "none":  # with no other tool, that one is the point of the request
                raise Untranslatable(f"it needs the provider's `{self.left_out[0]}` tool")
            return {}
        tools = [{"type": "function", "function": function} for function in self._offered.values()]
        return {"tools": tools} | ({"tool_choice": self._choice} if self._choice else {})
