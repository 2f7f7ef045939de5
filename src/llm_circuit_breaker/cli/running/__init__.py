"""The parts of `llm-cb run`. `session.py` puts them together."""
