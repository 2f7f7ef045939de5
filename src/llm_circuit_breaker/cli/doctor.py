"""`llm-cb doctor`."""


def doctor() -> None:
    raise NotImplementedError
