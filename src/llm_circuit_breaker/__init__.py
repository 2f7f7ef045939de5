"""llm-cb: a spend circuit breaker for LLM agents. The map of the code is in docs/architecture.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .library import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """The library loads on first use, so that the commands and the proxy don't pay for it."""
        library = import_module(".library", __name__)
        if name != "__all__" and name not in library.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(library, name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
