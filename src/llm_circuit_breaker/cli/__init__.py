"""The `llm-cb` command, one module for each subcommand. Each imports its machinery only when it runs."""
