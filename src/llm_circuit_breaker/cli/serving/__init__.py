"""The parts of `llm-cb serve`: its banner, its log, and the watch on its config."""
