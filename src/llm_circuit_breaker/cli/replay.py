"""`llm-cb replay`."""


def replay() -> None:
    raise NotImplementedError
