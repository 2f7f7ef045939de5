"""Money, limits, loop detection and verdicts. No I/O: time is an argument."""
