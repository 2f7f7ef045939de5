"""`llm-cb prices`."""


def prices() -> None:
    raise NotImplementedError
