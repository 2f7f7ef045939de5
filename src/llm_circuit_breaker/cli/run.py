"""`llm-cb run`."""


def run() -> None:
    raise NotImplementedError
