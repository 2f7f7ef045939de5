"""`llm-cb demo`."""


def demo() -> None:
    """Watch a simulated agent spend a budget and then loop. Needs no key, network or config."""
