"""Who is calling, as far as a request's headers say."""

from collections.abc import Mapping

from ..core.names import clean_name

RUN_HEADER = "x-llm-cb-run"
CONVERSATION_HEADER = "x-llm-cb-conversation"

# The most specific first. Claude Code's subagents share their parent's session and run beside it.
_CONVERSATION_HEADERS = (
    CONVERSATION_HEADER,
    "x-claude-code-session-id",
    "thread-id",
    "session-id",
    "x-session-id",
)
_AGENT_HEADER = "x-claude-code-agent-id"
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


def conversation_in(headers: Mapping[str, str]) -> str | None:
    for header in _CONVERSATION_HEADERS:
        if name := headers.get(header):
            agent = headers.get(_AGENT_HEADER)
            return clean_name(f"{name}/{agent}" if agent else name)
    return None


def key_in(headers: Mapping[str, str]) -> str:
    for header in KEY_HEADERS:
        if value := headers.get(header):
            return value.rpartition(" ")[2]
    return ""
