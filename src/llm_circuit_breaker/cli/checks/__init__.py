"""The checks of `llm-cb doctor`. None contacts a paid provider."""
