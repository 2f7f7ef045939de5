"""`llm-cb init`."""


def init() -> None:
    raise NotImplementedError
